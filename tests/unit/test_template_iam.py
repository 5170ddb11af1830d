"""The limits of each role. That the roles allow enough is shown by tests/deploy."""

from fnmatch import fnmatchcase

import pytest

from tests.deploy.resolved import ResolvedStack

BUCKET = "arn:aws:s3:::<Bucket>"
TABLE = "arn:aws:dynamodb:us-east-1:123456789012:table/<Table>"
QUEUES = "arn:aws:sqs:us-east-1:123456789012:"
KEY = "arn:aws:kms:us-east-1:123456789012:key/queues"
FUNCTIONS = "arn:aws:lambda:us-east-1:123456789012:function:"
SECRETS = "arn:aws:secretsmanager:us-east-1:123456789012:secret:"


@pytest.fixture(scope="module")
def stack() -> ResolvedStack:
    return ResolvedStack(
        QueueArns=f"{QUEUES}orders-*,{QUEUES}billing",
        KmsKeyArns=KEY,
        SecretArns=f"{SECRETS}mq/*",
        FunctionArns=f"{FUNCTIONS}stock",
        PayloadBucketArns="arn:aws:s3:::big,arn:aws:s3:::huge",
        EventSourceQueueArn=f"{QUEUES}quotes-retry",
    )


def listed(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value


def statements(stack: ResolvedStack, holder: str) -> list[dict]:
    """Of a managed policy, or of a role with the policies attached to it."""
    attached = [stack[arn.strip("<>")] for arn in stack[holder].get("ManagedPolicyArns", [])]
    attached += [
        each for each in stack.of_type("AWS::IAM::Policy").values() if f"<{holder}>" in each["Roles"]
    ]
    policies = stack[holder].get("Policies", [stack[holder]]) + attached
    return [each for policy in policies for each in policy["PolicyDocument"]["Statement"]]


def allows(policy: list[dict], action: str, resource: str) -> bool:
    effects = {
        statement["Effect"]
        for statement in policy
        if any(fnmatchcase(action, pattern) for pattern in listed(statement["Action"]))
        and any(fnmatchcase(resource, pattern) for pattern in listed(statement["Resource"]))
    }
    return effects == {"Allow"}


@pytest.mark.parametrize(
    ("role", "action", "allowed", "refused"),
    [
        ("DrainRole", "sqs:SendMessage", f"{QUEUES}orders-eu", f"{QUEUES}payroll"),
        ("DrainRole", "sqs:ChangeMessageVisibility", f"{QUEUES}billing", f"{QUEUES}billing-2"),
        ("DrainRole", "sqs:ReceiveMessage", "<DefaultRetryQueue.Arn>", "<DefaultSourceQueue.Arn>"),
        ("DrainRole", "s3:PutObject", f"{BUCKET}/discarded/a", f"{BUCKET}/config/a"),
        ("DrainRole", "s3:GetObject", f"{BUCKET}/config/a", f"{BUCKET}/parked/a"),
        ("DrainRole", "s3:GetObject", "arn:aws:s3:::big/a", "arn:aws:s3:::bigger/a"),
        ("DrainRole", "s3:GetObject", "arn:aws:s3:::huge/a", "arn:aws:s3:::huger/a"),
        ("DrainRole", "s3:DeleteObject", f"{BUCKET}/held/a", "arn:aws:s3:::big/a"),
        ("DrainRole", "s3:DeleteObject", f"{BUCKET}/held/a", f"{BUCKET}/parked/a"),
        ("DrainRole", "dynamodb:Query", f"{TABLE}/index/due", f"{TABLE}/index/listing"),
        ("DrainRole", "kms:GenerateDataKey", KEY, f"{KEY}-2"),
        ("DrainRole", "kms:GenerateDataKey", "<AlertKey.Arn>", f"{KEY}-2"),
        ("DrainRole", "secretsmanager:GetSecretValue", f"{SECRETS}mq/rabbit-a1B2c3", f"{SECRETS}db-a1B2c3"),
        ("DrainRole", "sqs:DeleteMessage", f"{QUEUES}quotes-retry", f"{QUEUES}quotes"),
        ("DrainRole", "lambda:InvokeFunction", "<WorkerFunction.Arn>", "<DrainFunction.Arn>"),
        ("DrainRole", "lambda:InvokeFunction", f"{FUNCTIONS}stock", f"{FUNCTIONS}payroll"),
        ("DrainRole", "logs:PutLogEvents", "<DrainLogGroup.Arn>", "<ArchiveLogGroup.Arn>"),
        ("ReceiptsRole", "sqs:DeleteMessage", "<ReceiptsQueue.Arn>", f"{QUEUES}billing"),
        ("ReceiptsRole", "s3:PutObject", f"{BUCKET}/receipts/malformed/a", f"{BUCKET}/config/a"),
        ("ReceiptsRole", "dynamodb:Query", TABLE, f"{TABLE}/index/due"),
        ("SweepRole", "sqs:ReceiveMessage", "<ReceiptsQueue.Arn>", "<DefaultRetryQueue.Arn>"),
        ("SweepRole", "s3:GetObject", f"{BUCKET}/config/a", f"{BUCKET}/copies/a"),
        ("SweepRole", "dynamodb:Query", f"{TABLE}/index/due", f"{TABLE}/index/listing"),
        ("SweepRole", "secretsmanager:GetSecretValue", f"{SECRETS}mq/rabbit-a1B2c3", f"{SECRETS}db-a1B2c3"),
        ("SweepRole", "kms:GenerateDataKey", "<AlertKey.Arn>", KEY),
        ("SdkPolicy", "sqs:SendMessage", "<ReceiptsQueue.Arn>", f"{QUEUES}payroll"),
        ("SdkPolicy", "sqs:SendMessage", f"{QUEUES}orders-retry", f"{QUEUES}billing-2"),
        ("SdkPolicy", "s3:PutObject", f"{BUCKET}/copies/orders/a", f"{BUCKET}/config/a"),
        ("ArchiveRole", "s3:PutObject", f"{BUCKET}/archive/a", f"{BUCKET}/config/a"),
        ("ArchiveRole", "s3:PutObject", f"{BUCKET}/archive/a", f"{BUCKET}/copies/a"),
        ("ArchiveRole", "s3:PutObject", f"{BUCKET}/aws/lambda/a", f"{BUCKET}/parked/a"),
        ("ArchiveRole", "dynamodb:GetRecords", "<Table.StreamArn>", f"{TABLE}-2/stream/a"),
    ],
)
def test_a_grant_stops_where_the_job_does(stack, role, action, allowed, refused):
    assert allows(statements(stack, role), action, allowed)
    assert not allows(statements(stack, role), action, refused)


def test_users_of_the_sdk_can_read_no_message(stack):
    actions = {action for each in statements(stack, "SdkPolicy") for action in listed(each["Action"])}
    assert {action for action in actions if not action.startswith("kms:")} == {
        "s3:PutObject",
        "sqs:GetQueueAttributes",
        "sqs:GetQueueUrl",
        "sqs:SendMessage",
    }


def test_no_policy_has_an_avoidable_wildcard(stack):
    grants = {
        (action, resource)
        for holder in stack.of_type("AWS::IAM::Role") | stack.of_type("AWS::IAM::ManagedPolicy")
        for statement in statements(stack, holder)
        for action in listed(statement["Action"])
        for resource in listed(statement["Resource"])
    }
    assert {action for action, resource in grants if resource == "*"} == {"dynamodb:ListStreams"}
    assert {action for action, _ in grants if "*" in action} == {"kms:GenerateDataKey*"}


def test_your_keys_serve_only_sqs_and_secrets_manager(stack):
    grants = {
        each["Condition"]["StringLike"]["kms:ViaService"]: listed(each["Action"])
        for each in statements(stack, "DrainRole")
        if each["Resource"] == [KEY]
    }
    assert grants == {
        "sqs.*.amazonaws.com": ["kms:Decrypt", "kms:GenerateDataKey"],
        "secretsmanager.*.amazonaws.com": ["kms:Decrypt"],
    }


def test_network_interfaces_are_granted_only_to_roles_in_the_vpc_and_never_to_their_code(stack):
    def on_ec2(stack: ResolvedStack) -> dict[str, list[dict]]:
        return {
            role: found
            for role in stack.of_type("AWS::IAM::Role")
            if (found := [each for each in statements(stack, role) if "ec2:" in str(each["Action"])])
        }

    assert on_ec2(stack) == {}
    in_vpc = ResolvedStack(SubnetIds="subnet-0a", SecurityGroupIds="sg-0b")
    functions = in_vpc.of_type("AWS::Lambda::Function").values()
    assert {f"<{role}.Arn>" for role in on_ec2(in_vpc)} == {
        each["Role"] for each in functions if "VpcConfig" in each
    }
    for allow, deny in on_ec2(in_vpc).values():
        assert allows([allow], "ec2:CreateNetworkInterface", "*")
        assert (deny["Effect"], deny["Action"]) == ("Deny", "ec2:*")
        assert deny["Condition"]["ArnLike"].keys() == {"lambda:SourceFunctionArn"}


@pytest.mark.parametrize("parameters", [{}, {"SecretArns": f"{SECRETS}mq/*"}, {"KmsKeyArns": KEY}])
def test_empty_parameters_leave_no_empty_grant(parameters):
    stack = ResolvedStack(**parameters)
    holders = stack.of_type("AWS::IAM::Role") | stack.of_type("AWS::IAM::ManagedPolicy")
    resources = [listed(each["Resource"]) for holder in holders for each in statements(stack, holder)]
    assert all(map(all, resources))


def test_alarms_can_publish_to_the_encrypted_topic(stack):
    def granted_to_alarms(policy: dict) -> set[str]:
        return {
            action
            for statement in policy["Statement"]
            if statement["Effect"] == "Allow"
            and statement["Principal"] == {"Service": "cloudwatch.amazonaws.com"}
            for action in listed(statement["Action"])
        }

    assert stack["AlertTopic"]["KmsMasterKeyId"] == "<AlertKey.Arn>"
    assert granted_to_alarms(stack["AlertKey"]["KeyPolicy"]) == {"kms:Decrypt", "kms:GenerateDataKey*"}
    assert granted_to_alarms(stack["AlertTopicPolicy"]["PolicyDocument"]) == {"sns:Publish"}
