"""Whether the stack's role may use what the configuration names."""

from collections.abc import Sequence

from redriver.core import access_policies
from redriver.core.account import QueueFacts, account_in, region_in
from redriver.core.arn_patterns import is_granted
from redriver.core.findings import Check, Finding
from redriver.services.examination import Examination, Findings, attempt, needs_stack

TO_DRAIN = (
    "sqs:GetQueueAttributes",
    "sqs:ReceiveMessage",
    "sqs:DeleteMessage",
    "sqs:ChangeMessageVisibility",
)
TO_SEND = ("sqs:GetQueueAttributes", "sqs:SendMessage")
_FOR_QUEUES = ("kms:Decrypt", "kms:GenerateDataKey")


def queue_access(exam: Examination, queue: QueueFacts, actions: Sequence[str]) -> Findings:
    check = Check("permission", queue.name)
    if exam.deployment:
        granted = exam.deployment.listed("QueueArns")
        # The stack's own grants go one way only.
        own = exam.output("DefaultSourceQueueUrl" if actions == TO_SEND else "DefaultRetryQueueUrl") or ""
        if own.endswith(f"/{account_in(queue.arn)}/{queue.name}"):
            granted.append(queue.arn)
        if actions == TO_DRAIN:
            granted += exam.deployment.listed("EventSourceQueueArn")
        yield _grant(check, queue.arn, granted, "QueueArns")
        is_foreign = account_in(queue.arn) != account_in(exam.output("TopicArn") or queue.arn)
        if queue.policy or is_foreign:
            yield _own_policy(exam, Check("queue policy", queue.name), queue.policy, actions, is_foreign)
    else:
        yield needs_stack(Check("permission", "the stack's role"))
    if queue.key:
        yield from key_access(exam, queue.key, region_in(queue.arn), _FOR_QUEUES)


def key_access(exam: Examination, key: str, region: str, actions: Sequence[str]) -> Findings:
    check = Check("key", key)

    def look() -> Findings:
        is_arn = ":key/" in key
        if is_arn:
            yield _parameter(exam, check, key, "KmsKeyArns")
        found = exam.account.key(key, region)
        if found.state != "Enabled":
            yield check.problem(f"it is {found.state}", "cancel any deletion, and enable it")
        if not is_arn:
            yield _parameter(exam, check, found.arn, "KmsKeyArns")
        if exam.deployment:
            policy = exam.account.key_policy(found.arn)
            yield _own_policy(exam, Check("key policy", key), policy, actions, must_allow=True)

    if "alias/aws/" in key:
        return [check.ok("AWS manages it, so it needs no grant")]
    return attempt(check, look, "restore the key, or encrypt with another")


def secret_access(exam: Examination, name: str) -> Findings:
    check = Check("secret", name)

    def look() -> Findings:
        found = exam.account.secret(name)
        if found.deleted:
            yield check.problem("it is marked for deletion, and cannot be read", "restore it")
        yield _parameter(exam, check, found.arn, "SecretArns")
        if found.key:
            yield from key_access(exam, found.key, region_in(found.arn), ("kms:Decrypt",))

    return attempt(check, look, "create it, or correct its name in the configuration")


def function_access(exam: Examination, name: str) -> Findings:
    check = Check("function", name)

    def look() -> Findings:
        # IAM goes by the alias or version that the call names, and by none if it names none.
        unqualified = ":".join(exam.account.function(name).arn.split(":")[:7])
        qualifier = name.rpartition(":function:")[2].partition(":")[2]
        yield _parameter(exam, check, f"{unqualified}:{qualifier}".removesuffix(":"), "FunctionArns")

    return attempt(check, look, "deploy it, or correct deliver_to")


def bucket_access(exam: Examination, name: str, own_arn: str) -> Findings:
    arn = ":".join([*own_arn.split(":")[:2], f"s3:::{name}"])
    return [_parameter(exam, Check("payload bucket", name), arn, "PayloadBucketArns")]


def _parameter(exam: Examination, check: Check, arn: str, parameter: str) -> Finding:
    if exam.deployment is None:
        return needs_stack(Check("permission", "the stack's role"))
    return _grant(check, arn, exam.deployment.listed(parameter), parameter)


def _grant(check: Check, arn: str, granted: Sequence[str], parameter: str) -> Finding:
    if is_granted(arn, granted):
        return check.ok("the stack's role is granted it")
    return check.problem("the stack's role is not granted it", f"add {arn} to {parameter}, and deploy")


def _own_policy(
    exam: Examination, check: Check, policy: str | None, actions: Sequence[str], must_allow: bool
) -> Finding:
    """A key, or a queue in another account, is closed to the role unless its own policy opens it."""
    if exam.role_arn is None:
        return check.not_checked(
            "the stack's role is not known", "allow yourself lambda:GetFunctionConfiguration"
        )
    wish = f"allows {exam.role_arn} {', '.join(actions)}"
    match access_policies.answer(policy, exam.role_arn, actions):
        case "denied":
            return check.problem("it denies the stack's role", f"change it, so that it {wish}")
        case "not allowed" if must_allow:
            return check.problem("it does not let the stack's role in", f"add a statement that {wish}")
        case "unsure":
            return check.not_checked(
                "it has conditions, which doctor does not evaluate", f"see that it {wish}"
            )
    return check.ok("it does not bar the stack's role")
