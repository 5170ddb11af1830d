"""The limits of each role. That the roles allow enough is shown by tests/deploy."""

from fnmatch import fnmatchcase

import pytest

from tests.deploy.resolved import ResolvedStack

BUCKET = "arn:aws:s3:::<Bucket>"
TABLE = "arn:aws:dynamodb:us-east-1:123456789012:table/<Table>"
QUEUES = "arn:aws:sqs:us-east-1:123456789012:"
KEY = "arn:aws:kms:us-east-1:123456789012:key/queues"


@pytest.fixture(scope="module")
def stack() -> ResolvedStack:
    return ResolvedStack(QueueArns=f"{QUEUES}orders-*,{QUEUES}billing", KmsKeyArns=KEY)


def listed(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value


def statements(role: dict) -> list[dict]:
    return [each for policy in role["Policies"] for each in policy["PolicyDocument"]["Statement"]]


def allows(role: dict, action: str, resource: str) -> bool:
    effects = {
        statement["Effect"]
        for statement in statements(role)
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
        ("DrainRole", "s3:DeleteObject", f"{BUCKET}/held/a", f"{BUCKET}/parked/a"),
        ("DrainRole", "dynamodb:Query", f"{TABLE}/index/due", f"{TABLE}/index/listing"),
        ("DrainRole", "kms:GenerateDataKey", KEY, f"{KEY}-2"),
        ("DrainRole", "kms:GenerateDataKey", "<AlertKey.Arn>", f"{KEY}-2"),
        ("DrainRole", "logs:PutLogEvents", "<DrainLogGroup.Arn>", "<ArchiveLogGroup.Arn>"),
        ("ArchiveRole", "s3:PutObject", f"{BUCKET}/archive/a", f"{BUCKET}/config/a"),
        ("ArchiveRole", "s3:PutObject", f"{BUCKET}/aws/lambda/a", f"{BUCKET}/parked/a"),
        ("ArchiveRole", "dynamodb:GetRecords", "<Table.StreamArn>", f"{TABLE}-2/stream/a"),
    ],
)
def test_a_grant_stops_where_the_job_does(stack, role, action, allowed, refused):
    assert allows(stack[role], action, allowed)
    assert not allows(stack[role], action, refused)


def test_no_role_has_a_managed_policy_or_an_avoidable_wildcard(stack):
    roles = stack.of_type("AWS::IAM::Role").values()
    assert not any("ManagedPolicyArns" in role for role in roles)
    grants = {
        (action, resource)
        for role in roles
        for statement in statements(role)
        for action in listed(statement["Action"])
        for resource in listed(statement["Resource"])
    }
    assert {action for action, resource in grants if resource == "*"} == {"dynamodb:ListStreams"}
    assert {action for action, _ in grants if "*" in action} == {"kms:GenerateDataKey*"}


def test_queue_keys_serve_only_sqs(stack):
    (grant,) = [each for each in statements(stack["DrainRole"]) if each["Resource"] == [KEY]]
    assert grant["Condition"] == {"StringLike": {"kms:ViaService": "sqs.*.amazonaws.com"}}


def test_empty_parameters_leave_no_empty_grant():
    resources = [listed(each["Resource"]) for each in statements(ResolvedStack()["DrainRole"])]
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
