"""With a redrive policy on the embedded AWS, a message that Redriver sent comes back when it fails again."""

import json

import pytest

from redriver.sdk import forward_failure
from tests.support.world import bodies, figures

VISIBILITY_SECONDS = 5


def set_up(world, fifo, **settings):
    """Content-based deduplication is on, and every round falls within its five minutes."""
    suffix, options = (".fifo", {"ContentBasedDeduplication": "true"}) if fifo else ("", {})
    retry = world.queue(f"orders-retry{suffix}", **options)
    policy = json.dumps({"deadLetterTargetArn": world.arn(retry), "maxReceiveCount": 1})
    world.queue(f"orders{suffix}", RedrivePolicy=policy, VisibilityTimeout=VISIBILITY_SECONDS, **options)
    world.orders(fifo, **settings)
    world.sqs.send_message(QueueUrl=world.url(world.source), MessageBody="order", MessageGroupId="customer")


def let_it_time_out(world, message):
    world.clock.advance(VISIBILITY_SECONDS + 1)
    # SQS moves a message when it is next asked for.
    assert world.receive() == []


def forward_it(world, message):
    forward_failure(message, ConnectionError(), retry_queue=world.retry, client=world.sqs)
    world.sqs.delete_message(QueueUrl=world.url(world.source), ReceiptHandle=message["ReceiptHandle"])


@pytest.mark.parametrize("fifo", [False, True], ids=["standard", "fifo"])
@pytest.mark.parametrize("path", ["at once", "after a wait", "by a replay"])
def test_each_later_failure_comes_back(world, fifo, path):
    settings = {"after a wait": {"backoff": "20s"}, "by a replay": {"otherwise": "park"}}.get(path, {})
    set_up(world, fifo, max_retries=4, **settings)
    for fail in (let_it_time_out, let_it_time_out, forward_it, forward_it):
        [message] = world.receive()
        assert message["Attributes"]["MessageGroupId"] == "customer"
        fail(world, message)
        assert figures(world.drain())["received"] == 1
        world.clock.advance(25)
        world.drain()
        world.replay_all()
    assert (bodies(world.take()), world.depth(world.retry)) == (["order"], 0)


@pytest.mark.parametrize("fifo", [False, True], ids=["standard", "fifo"])
def test_doctor_warns_of_a_retry_queue_that_would_drop_a_second_failure_as_a_duplicate(world, fifo):
    set_up(world, fifo)
    findings = json.loads(world.cli("doctor", "--json").stdout)["findings"]
    assert [each["status"] for each in findings if each["check"] == "deduplication"] == ["warning"] * fifo
