"""The whole story on the embedded AWS. Every figure that it reports is read back from there."""

import io
import json
import os
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any

from redriver.config.file import parse_config
from redriver.core.records import Entry
from redriver.handlers import drain_handler
from redriver.local.aws import EmbeddedAws
from redriver.local.demo_shop import CONFIG, INTERFACES, ORDERS, Shop
from redriver.local.provision import provision
from redriver.services import lookup, objects
from redriver.services.config_store import ConfigStore
from redriver.services.replay import replay_ids
from redriver.wiring import Application

MAX_RUNS = 8


@dataclass(frozen=True, slots=True)
class Fate:
    order: str
    trouble: str
    deliveries: int
    outcome: str
    detail: str


@dataclass(frozen=True, slots=True)
class DemoResult:
    orders: list[Fate]
    alert: str
    checks: dict[str, bool]

    @property
    def balanced(self) -> bool:
        return all(self.checks.values())


class _LambdaContext:
    aws_request_id = "demo"

    def get_remaining_time_in_millis(self) -> int:
        return 30_000


def run_demo(tell: Callable[[str], None]) -> DemoResult:
    with EmbeddedAws() as aws, aws.activated():
        for name in [name for name in os.environ if name.startswith("REDRIVER_")]:
            del os.environ[name]
        os.environ.update(provision())
        application = Application(os.environ)
        config = parse_config(CONFIG.encode(), "the demo's configuration")
        ConfigStore(application.bucket).push(config.text, config.settings, application.clock.now())
        inbox = _subscribe(aws)
        shop = Shop(aws.client("sqs"))
        shop.place_orders()
        tell(f"Sent {len(shop.sent)} orders to a flaky consumer, on an embedded AWS at {aws.endpoint_url}.")
        _run_until_settled(shop, application, tell)

        shop.knows_currency = True
        mendable = [each for each in _stored(application, "parked") if each.step.error_type == "MappingError"]
        with application.start_run() as run:
            report = replay_ids(run, [each.id for each in mendable])
        tell(f"The mapping is mended, and an operator replays what it had parked: {report.replayed} sent.")
        _run_until_settled(shop, application, tell)
        return read_back(shop, application, _first_alert(aws, inbox))


def read_back(shop: Shop, application: Application, alert: str) -> DemoResult:
    stack = application.stack
    kept = [each for state in lookup.STORED_STATES for each in _stored(application, state)]
    bodies = [objects.load_arrival(stack.bucket, each).message.body.decode() for each in kept]
    kept_orders = [json.loads(body)["order"] for body in bodies]
    fates = []
    for _, order, trouble in ORDERS:
        outcome, detail = "processed" if order in shop.processed else "LOST", ""
        if order in kept_orders:
            entry = kept[kept_orders.index(order)]
            outcome, detail = entry.state, entry.step.reason
        fates.append(Fate(order, trouble, shop.deliveries[order], outcome, detail))

    books = sum((lookup.counts(stack, interface) for interface in INTERFACES), Counter[str]())
    sums = f"{len(shop.processed)} processed + {books['parked']} parked + {books['discarded']} discarded"
    invoices = [order for order in shop.processed if order.startswith("F-")]
    checks = {
        f"{len(shop.sent)} sent = {sums}, each order once": sorted(shop.processed + kept_orders)
        == sorted(shop.sent)
        and len(kept) == books["parked"] + books["discarded"],
        f"the consumer failed {shop.failures} times, and the ledger took in {books['failures']} failures": (
            shop.failures == books["failures"]
        ),
        "every body, delivered or parked, is the one that was sent": not shop.altered
        and bodies == [shop.sent[order] for order in kept_orders],
        "the FIFO group came back in order": invoices == sorted(invoices),
        "no message is left on a queue": shop.messages_on_queues() == 0,
        "an alert was published": bool(alert),
    }
    return DemoResult(fates, alert, checks)


def _run_until_settled(shop: Shop, application: Application, tell: Callable[[str], None]) -> None:
    for _ in range(MAX_RUNS):
        shop.consume()
        if not shop.messages_on_queues() and not _stored(application, "held"):
            return
        # The handler prints its logs and metrics, as it does for CloudWatch.
        with redirect_stdout(io.StringIO()):
            totals = drain_handler({}, _LambdaContext())
        tell("  drain: " + ", ".join(f"{name} {count}" for name, count in totals.items() if count))


def _stored(application: Application, state: str) -> list[Entry]:
    return [each for each in lookup.listed(application.stack, state) if isinstance(each, Entry)]


def _subscribe(aws: EmbeddedAws) -> str:
    sqs = aws.client("sqs")
    url: str = sqs.create_queue(QueueName="operator-inbox")["QueueUrl"]
    arn = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["QueueArn"])["Attributes"]["QueueArn"]
    aws.client("sns").subscribe(TopicArn=os.environ["REDRIVER_TOPIC_ARN"], Protocol="sqs", Endpoint=arn)
    return url


def _first_alert(aws: EmbeddedAws, inbox: str) -> str:
    messages: list[Any] = aws.client("sqs").receive_message(QueueUrl=inbox).get("Messages", [])
    mails = (json.loads(message["Body"]) for message in messages)
    return next((f"Subject: {mail['Subject']}\n\n{mail['Message']}" for mail in mails), "")
