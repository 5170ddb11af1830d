"""The ports in memory, for scenarios that are too large for the embedded AWS."""

import heapq
import threading
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import count

import yaml

from redriver.aws import Clients
from redriver.config.file import parse_config
from redriver.core.errors import ConflictError, NotFoundError
from redriver.core.flow import Verdict
from redriver.core.keys import shard_of
from redriver.core.message import STAMP, Arrival, Header, Message, Queue
from redriver.core.records import Entry, Group, Lane
from redriver.ports import BATCH_SIZE, Stored
from redriver.services import lookup
from redriver.services.drain import Limits, drain
from redriver.services.run import Stack
from redriver.stores.secrets import SecretsManager
from redriver.targets.http import HttpTarget


class MemoryLedger:
    def __init__(self):
        self._lock = threading.Lock()
        self._partitions = defaultdict(dict)
        self._due = defaultdict(dict)
        self._totals = Counter()
        self._revisions = count()

    def probe(self):
        pass

    def read(self, keys):
        with self._lock:
            return {key: stored for key in keys if (stored := self._get(key))}

    def commit(self, writes, totals, notes=()):
        with self._lock:
            if any(write.revision != getattr(self._get(write.key), "revision", None) for write in writes):
                raise ConflictError("another worker changed the ledger first")
            for key, record in [
                *((each.key, each.record) for each in writes),
                *((each.key, each) for each in notes),
            ]:
                self._put(key, record)
            self._totals.update(totals)

    def partition(self, name):
        with self._lock:
            return iter(sorted(self._partitions[name].items()))

    def due(self, lane, shard, *, until=None, page=100, latest_first=False):
        with self._lock:
            found = [(at, key) for key, at in self._due[lane, shard].items() if until is None or at <= until]
        return iter(sorted(found, reverse=latest_first))

    def totals(self, interface):
        with self._lock:
            return {total: amount for total, amount in self._totals.items() if total.interface == interface}

    def _get(self, key):
        return self._partitions.get(key.partition, {}).get(key)

    def _put(self, key, record):
        if (old := self._partitions[key.partition].pop(key, None)) and _is_due(old.record):
            del self._due[_lane(old.record)][key]
        if record:
            self._partitions[key.partition][key] = Stored(record, str(next(self._revisions)))
        if _is_due(record):
            self._due[_lane(record)][key] = record.due_at


def _is_due(record):
    return isinstance(record, Group) or (
        isinstance(record, Entry) and record.state == "held" and not record.group
    )


def _lane(record):
    return Lane(record.interface, record.priority), shard_of(record.id)


class MemoryBucket:
    def __init__(self):
        self._objects = {}

    def probe(self):
        pass

    def create(self, key, data):
        return self._objects.setdefault(key, data) is data

    def get(self, key):
        if key not in self._objects:
            raise NotFoundError(key)
        return self._objects[key]

    def delete(self, key):
        self._objects.pop(key, None)


class MemoryBroker:
    """Standard queues with native delays."""

    def __init__(self, clock):
        self._clock = clock
        self._lock = threading.Lock()
        self._queues = defaultdict(list)
        self._ids = count()

    def put(self, queue, message, visible_at=None):
        now = self._clock.now()
        with self._lock:
            heapq.heappush(self._queues[queue], (max(now, visible_at or 0), next(self._ids), message))

    def take(self, queue, most):
        now, taken = self._clock.now(), []
        with self._lock:
            waiting = self._queues[queue]
            while waiting and waiting[0][0] <= now and len(taken) < most:
                at, number, message = heapq.heappop(waiting)
                taken.append(Arrival("sqs", queue, str(number), message, now, enqueued_at=at, failed_at=at))
        return taken

    def describe(self, queue):
        return Queue(queue, max_delay_seconds=900)

    def depth(self, queue):
        return len(self._queues[queue.address])

    def receive(self, queue, wait_seconds):
        return self.take(queue.address, BATCH_SIZE)

    def send(self, queue, messages):
        for each in messages:
            headers = {**each.message.headers, STAMP: Header("String", each.stamp)}
            self.put(queue.address, replace(each.message, headers=headers), each.due_at)
        return {}

    def settle(self, done, given_back):
        for each in given_back:
            self.put(each.queue, each.message)

    def close(self):
        pass


class Answering:
    """A direct target whose verdict is `answer(body)`."""

    def __init__(self, answer):
        self._answer = answer

    def prepare(self):
        pass

    def deliver(self, failure, idempotency_key):
        return Verdict(self._answer(failure.arrival.message.body.decode()))

    def close(self):
        pass


class MemoryStack:
    """The real services on the ports above. HTTP targets are real, unless `open_target` is given."""

    def __init__(self, clock, open_target=None):
        self.clock = clock
        self.broker = MemoryBroker(clock)
        self.alerts = []
        self.stack = Stack(
            ledger=MemoryLedger(),
            bucket=MemoryBucket(),
            notifier=self,
            clock=clock,
            open_broker=lambda _: self.broker,
            open_target=open_target or (lambda target: HttpTarget(target, SecretsManager(Clients()), clock)),
        )

    def publish(self, alert):
        self.alerts.append(alert)

    def configure(self, **file):
        self.config = parse_config(yaml.safe_dump({"version": 1, **file}).encode(), "memory").configuration

    def fail(self, queue, bodies, **attributes):
        headers = {name: Header("String", value) for name, value in attributes.items()}
        for body in bodies:
            self.broker.put(queue, Message(body.encode(), headers))

    def drain(self, **limits):
        return drain(self.stack, lambda _: self.config, Limits(**limits))

    def counts(self, interface):
        return lookup.counts(self.stack, interface)
