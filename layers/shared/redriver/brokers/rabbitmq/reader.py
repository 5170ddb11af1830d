"""Taking batches from one queue.

Each batch has a consumer of its own, which is cancelled before the batch is handed over. So nothing is
prefetched that a caller does not get, and nothing returns to the queue at the cost of a delivery.
"""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pika.spec import BasicProperties

from redriver.brokers.rabbitmq.link import REPLY_SECONDS, Channel, ChannelPool, Link
from redriver.core.errors import BrokerError
from redriver.ports import BATCH_SIZE, Clock

BATCH_BYTES = 16 * 1024 * 1024
# A pause this long between deliveries ends a batch.
LINGER_SECONDS = 0.03
# The shortest wait for a message that the broker has said is there.
EXPECTED_SECONDS = 0.5


class ReadingChannel(Channel):
    def __init__(self, link: Link) -> None:
        super().__init__(link)
        self._prefetch = 0

    def depth(self, queue: str) -> int:
        declared = self.ask(lambda reply: self.raw.queue_declare(queue, passive=True, callback=reply))
        return int(declared.method.message_count)

    def take(
        self, queue: str, limit: int, wait_seconds: float, seen_at: Callable[[], float | None]
    ) -> list["Delivery | None"]:
        """None stands for a delivery that pika cannot decode. It stays unacknowledged."""
        taken: list[Delivery | None] = []
        consumer_tags: list[str] = []

        def add(delivery: Delivery | None) -> None:
            with self.changed:
                taken.append(delivery)
                self.changed.notify_all()

        def on_delivery(_: object, method: Any, properties: BasicProperties, body: bytes) -> None:
            add(Delivery(self, method.delivery_tag, method.redelivered, properties, body, seen_at()))

        def keep_undecodable(delivery_tag: int = 0, requeue: bool = True) -> None:
            seen_at()
            add(None)

        def consume(reply: Callable[[Any], None]) -> None:
            # pika itself rejects a delivery whose headers nest too deeply, and the broker then drops it.
            self.raw.basic_reject = keep_undecodable  # type: ignore[method-assign]
            consumer_tags.append(self.raw.basic_consume(queue, on_delivery, callback=reply))

        if self._prefetch != limit:
            self.ask(lambda reply: self.raw.basic_qos(prefetch_count=limit, callback=reply))
            self._prefetch = limit
        self.ask(consume)
        count = 0
        while count < limit and self.wait(lambda: len(taken) > count, wait_seconds):  # noqa: B023
            count, wait_seconds = len(taken), LINGER_SECONDS
        self.ask(lambda reply: self.raw.basic_cancel(consumer_tags[0], reply))
        # pika keeps the hook, and through it this list, which must not keep the bodies.
        batch, taken[:] = taken[:], []
        return batch

    def acknowledge(self, tags: Sequence[int]) -> None:
        # One by one: a multiple ack would cover other batches on this channel.
        self._for_each(self.raw.basic_ack, tags)

    def requeue(self, tags: Sequence[int]) -> None:
        self._for_each(lambda tag: self.raw.basic_nack(tag, requeue=True), tags)

    def _for_each(self, method: Callable[[int], object], tags: Sequence[int]) -> None:
        self.do(lambda: [method(tag) for tag in tags])


@dataclass(frozen=True, slots=True)
class Delivery:
    channel: ReadingChannel
    tag: int
    redelivered: bool
    properties: BasicProperties
    body: bytes
    enqueued_before: float | None


class Backlog:
    """RabbitMQ keeps no enqueue time. But when it counts N messages, the next N are already there."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._delivered = 0
        self._counted_through = 0
        self._counted_at = 0.0

    @property
    def is_used_up(self) -> bool:
        return self._delivered >= self._counted_through

    def count(self, depth: Callable[[], int]) -> None:
        # Read first: what other threads take during the call may be part of the broker's answer.
        delivered = self._delivered
        through = delivered + depth()
        with self._lock:
            if self.is_used_up:
                self._counted_through, self._counted_at = through, self._clock.now()

    def forget(self) -> None:
        with self._lock:
            self._counted_through = 0

    def next_seen_at(self) -> float | None:
        with self._lock:
            self._delivered += 1
            return self._counted_at if self._delivered <= self._counted_through else None


class QueueReader:
    def __init__(self, queue: str, channels: ChannelPool[ReadingChannel], clock: Clock) -> None:
        self._queue = queue
        self._channels = channels
        self._backlog = Backlog(clock)
        self._largest_bytes: int | None = None
        self._undecodable = 0

    def depth(self) -> int:
        with self._channels.borrowed(self._queue) as channel:
            return channel.depth(self._queue)

    def receive(self, wait_seconds: float) -> list[Delivery]:
        with self._channels.borrowed(self._queue) as channel:
            if self._backlog.is_used_up:
                self._backlog.count(lambda: channel.depth(self._queue))
            first_batch = self._largest_bytes is None
            batch = self._take(channel, self._batch_size(), wait_seconds)
            if batch and first_batch and (room := self._batch_size() - len(batch)) > 0:
                batch += self._take(channel, room, 0)
        if not batch:
            self._backlog.forget()
            self._report_undecodable()
        return batch

    def _batch_size(self) -> int:
        """Prefetch counts messages and not bytes, so the last batch's sizes stand in for the next one's."""
        if self._largest_bytes is None:
            return 1
        return max(1, min(BATCH_SIZE, BATCH_BYTES // max(self._largest_bytes, 1)))

    def _take(self, channel: ReadingChannel, limit: int, wait_seconds: float) -> list[Delivery]:
        give_up_at = time.monotonic() + REPLY_SECONDS
        while True:
            shortest = LINGER_SECONDS if self._backlog.is_used_up else EXPECTED_SECONDS
            taken = channel.take(self._queue, limit, max(wait_seconds, shortest), self._backlog.next_seen_at)
            batch = [each for each in taken if each]
            self._undecodable += len(taken) - len(batch)
            if batch:
                self._largest_bytes = max(len(each.body) for each in batch)
            # A batch of nothing but undecodable messages must not pass for an empty queue.
            if batch or not taken or time.monotonic() > give_up_at:
                return batch

    def _report_undecodable(self) -> None:
        count, self._undecodable = self._undecodable, 0
        if count:
            raise BrokerError(
                f"{count} message(s) have headers nested more than 32 deep, which cannot be read; "
                "they stay on the queue until you remove them"
            )
