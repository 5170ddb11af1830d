"""A stack with no parameters, from its first scheduled run to its adoption by another."""

import json

import pytest

from scripts.toolchain import ToolError
from tests.deploy.ministack import eventually


def test_the_schedule_redrives_one_message_and_parks_another_with_no_configuration(account):
    stack = account.deploy("plain")
    retry, source = stack.outputs["DefaultRetryQueueUrl"], stack.outputs["DefaultSourceQueueUrl"]
    account.send_failure(retry, "try me again")
    account.send_failure(retry, "bad mapping", "MappingError")

    eventually(lambda: account.depth(retry) == 0)

    (redriven,) = eventually(lambda: account.take(source))
    assert redriven["Body"] == "try me again"
    assert "RedriverStamp" in redriven["MessageAttributes"]
    (parked,) = stack.listed("parked")
    assert (parked["interface"], parked["error_type"]) == ("default", "MappingError")
    assert len(stack.keys("parked/")) == 1


def test_a_new_stack_adopts_the_data_of_a_deleted_one(account):
    # Hourly, so that only this test's own invocations run.
    first = account.deploy("first", ScheduleMinutes="60")
    account.send_failure(first.outputs["DefaultRetryQueueUrl"], "parked by the first", "MappingError")
    assert first.drain() == {"received": 1, "parked": 1}
    first.delete()

    second = account.deploy(
        "second",
        ScheduleMinutes="60",
        ExistingTableName=first.outputs["TableName"],
        ExistingTableStreamArn=first.outputs["TableStreamArn"],
        ExistingBucketName=first.outputs["BucketName"],
    )
    account.send_failure(second.outputs["DefaultRetryQueueUrl"], "parked by the second", "MappingError")
    assert second.drain() == {"received": 1, "parked": 1}

    assert json.loads(second.cli("replay", "--all", "--yes", "--json").stdout)["replayed"] == 2
    bodies = {message["Body"] for message in account.take(second.outputs["DefaultSourceQueueUrl"])}
    assert bodies == {"parked by the first", "parked by the second"}


def test_half_an_adoption_is_refused(account):
    with pytest.raises(ToolError, match="ExistingBucketName together"):
        account.deploy("half", ExistingTableName="old-table")


def test_subnets_without_security_groups_are_refused(account):
    with pytest.raises(ToolError, match="SecurityGroupIds together"):
        account.deploy("unguarded", SubnetIds="subnet-0a")
