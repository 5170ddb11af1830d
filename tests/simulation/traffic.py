"""Producers, consumers and the direct receiver. They write down all that they see, for the checks."""

import base64
import io
import json
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from redriver.core.message import ERROR_TYPE, RETRY_COUNT, STAMP
from redriver.core.receipts import TRACKING_ID, Receipt
from tests.simulation.fake_sqs import ARN, MAX_BYTES
from tests.simulation.network import client_error
from tests.simulation.scenario import KINDS, Flow

NUMBER = "FailureNumber"
"""An attribute like any other to Redriver. It tells the checks which failure a redrive is of."""
RECEIPTS = "receipts"
BURSTS = 6
WAVE_SECONDS = 90
# The first error, how many deliveries fail after it, and the weight.
_FATES = [
    ("Timeout", 0, 76),
    ("Timeout", 1, 10),
    ("Timeout", 2, 3),
    ("Timeout", 9, 4),
    ("MappingError", 0, 4),
    ("Junk", 0, 2),
    ("Slow", 0, 1),
]
_PADDING = {0: 975, 10_000: 20, MAX_BYTES: 5}


@dataclass(slots=True, eq=False)
class Order:
    """One business message."""

    number: int
    flow: Flow
    body: str
    key: str
    failing: int
    is_lookalike: bool
    is_crowded: bool
    """It has so many attributes that the stamp does not fit."""
    failures: list["Failed"] = field(default_factory=list)
    repeats: int = 0
    """How often its source queue gave the consumer one delivery twice."""


class Delivery(NamedTuple):
    position: int
    at: float
    send_id: str
    stamp: str | None
    ends_at: float = 0
    succeeded: bool = True
    caller: object = None


@dataclass(slots=True, eq=False)
class Failed:
    """One arrival on a retry queue."""

    order: Order
    parent: "Failed | None"
    at: float
    attributes: dict
    group: str | None
    deliveries: list[Delivery] = field(default_factory=list)

    @property
    def number(self):
        return int(self.attributes[NUMBER]["StringValue"])

    def differs_from(self, body, attributes, group):
        ours, theirs = ({**each, STAMP: None} for each in (self.attributes, attributes))
        return (self.order.body, ours, self.group) != (body, theirs, group)

    def __str__(self):
        return f"failure {self.number} of message {self.order.number} on {self.order.flow.name}"


def _text(value, kind="String"):
    return {"DataType": kind, "StringValue": str(value)}


class Traffic:
    def __init__(self, kernel, faults, sqs, plan):
        self._kernel, self._faults, self._sqs, self._plan = kernel, faults, sqs, plan
        self._chance = faults.chance
        self._down_until = defaultdict(float)
        self._by_body = {}
        self.orders, self.failures, self.oddities = [], [], []
        self.delivered = 0
        sqs.create(RECEIPTS)
        for flow in plan.flows:
            sqs.create(flow.settings["retry_queue"])
            if not flow.is_direct:
                sqs.create(flow.settings["source_queue"], self._on_send)

    def schedule(self):
        """Returns when the last new message will have failed."""
        plan, start, bursts = self._plan, self._kernel.now, BURSTS * len(self._plan.waves)
        for burst in range(bursts):
            at = start + plan.waves[burst // BURSTS] + self._chance.uniform(0, WAVE_SECONDS)
            size = plan.messages * (burst + 1) // bursts - plan.messages * burst // bursts
            self._kernel.at(at, partial(self._burst, size))
        return start + plan.waves[-1] + WAVE_SECONDS

    def receive_call(self, request, caller):
        """The function behind a direct target. It goes on to its end even if its caller dies."""
        order, now = self._by_body.get(request["Payload"].decode()), self._kernel.now
        if order is None:
            self.oddities.append(("invented", f"the receiver got {request['Payload'][:60]}"))
            return {"Payload": io.BytesIO()}
        key = json.loads(base64.b64decode(request["ClientContext"]))["custom"]["idempotency_key"]
        seconds = self._chance.choice([0.02] * 30 + [0.2] * 9 + [3])
        is_refused = len(order.body) > MAX_BYTES
        succeeds = not is_refused and self._succeeds(order)
        self._deliver(order.failures[0], key, None, now + seconds, succeeds, caller)
        self._kernel.sleep(seconds, True)
        if is_refused:
            raise client_error("RequestTooLargeException")
        return {"Payload": io.BytesIO(b"{}")} | ({} if succeeds else {"FunctionError": "Unhandled"})

    def _burst(self, size):
        chance, flows = self._chance, self._plan.flows
        for flow in flows:
            if self._faults.strikes("consumer outage"):
                self._down_until[flow.name] = self._kernel.now + chance.uniform(20, 120)
        for flow, (error, failing, _), padding in zip(
            chance.choices(flows, [KINDS[each.name] for each in flows], k=size),
            chance.choices(_FATES, [weight for _, _, weight in _FATES], k=size),
            chance.choices(list(_PADDING), _PADDING.values(), k=size),
            strict=True,
        ):
            self._first_failure(flow, error, failing, padding)

    def _first_failure(self, flow, error, failing, padding):
        number, rarity = len(self.orders), self._chance.random()
        key = f"k{self._chance.randrange(5 + self._plan.messages // 40)}"
        # With neither stamp nor count, nothing tells equal bodies apart and nothing bounds their attempts.
        is_lookalike = rarity < 0.01 and flow.keeps_count and not flow.is_direct
        body = f'{{"n": {-1 if is_lookalike else number}, "key": "{key}", "text": "Zoë{" " * padding}"}}'
        order = Order(number, flow, body, key, failing, is_lookalike, rarity > 0.99)
        self.orders.append(order)
        self._by_body[body] = order
        attributes = {"Flow": _text(flow.name), "Raw": {"DataType": "Binary.crc", "BinaryValue": b"\0\xff"}}
        if "sla" in flow.settings:
            attributes[TRACKING_ID] = _text(f"order-{number}")
        if order.is_crowded:
            attributes |= {f"Extra{n}": _text("1.50", "Number.money") for n in range(7 - len(attributes))}
        self._fail(order, None, attributes, error)

    def _fail(self, order, parent, attributes, error="Timeout"):
        flow = order.flow
        attributes = attributes | {ERROR_TYPE: _text(error), NUMBER: _text(len(self.failures), "Number")}
        if not flow.keeps_stamp:
            attributes.pop(STAMP, None)
        if flow.keeps_count:
            before = int(attributes[RETRY_COUNT]["StringValue"]) if RETRY_COUNT in attributes else 0
            attributes[RETRY_COUNT] = _text(before + 1, "Number")
        failed = Failed(
            order, parent, self._kernel.now, attributes, order.key if flow.has_exact_order else None
        )
        self.failures.append(failed)
        order.failures.append(failed)
        entry = {"MessageBody": order.body, "MessageAttributes": attributes}
        if failed.group:
            entry |= {"MessageGroupId": failed.group, "MessageDeduplicationId": failed.number}
        if flow.has_redrive_policy:
            entry["System"] = {"DeadLetterQueueSourceArn": ARN + flow.settings["source_queue"]}
            if parent and not failed.group:
                entry["System"]["SentTimestamp"] = str(int(parent.deliveries[0].at * 1000))
        self._sqs.queues[flow.settings["retry_queue"]].send(entry)

    def _on_send(self, queue, entry):
        attributes = entry.get("MessageAttributes", {})
        number = int(attributes.get(NUMBER, _text(-1))["StringValue"])
        if not 0 <= number < len(self.failures):
            self.oddities.append(("invented", f"{queue.name} got {entry['MessageBody'][:60]}"))
            return
        failed = self.failures[number]
        if failed.differs_from(entry["MessageBody"], attributes, entry.get("MessageGroupId")):
            self.oddities.append(("altered", f"{failed} was changed on its way back"))
        if failed.order.flow.settings.get("source_queue") != queue.name:
            self.oddities.append(("invented", f"{failed} went to {queue.name}"))
        self._deliver(failed, entry["Id"], attributes.get(STAMP, {}).get("StringValue"))
        copies = 1 + (not queue.is_fifo and self._faults.strikes("duplicate delivery"))
        failed.order.repeats += copies - 1
        for _ in range(copies):
            queue.with_consumer += 1
            at = self._kernel.now + entry.get("DelaySeconds", 0) + self._chance.uniform(0.01, 2)
            self._kernel.at(at, partial(self._consume, queue, failed, attributes))

    def _deliver(self, failed, *what):
        self.delivered += 1
        failed.deliveries.append(Delivery(self.delivered, self._kernel.now, *what))

    def _consume(self, queue, failed, attributes):
        queue.with_consumer -= 1
        order = failed.order
        if not self._succeeds(order):
            self._fail(order, failed, attributes)
        elif TRACKING_ID in attributes:
            stamp = attributes.get(STAMP, {}).get("StringValue") if order.flow.keeps_stamp else None
            receipt = Receipt(
                order.flow.name, f"order-{order.number}", "processed", self._kernel.now, stamp=stamp
            )
            self._sqs.queues[RECEIPTS].send({"MessageBody": receipt.to_json()})

    def _succeeds(self, order):
        order.failing -= 1
        return order.failing < 0 and self._kernel.now >= self._down_until[order.flow.name]
