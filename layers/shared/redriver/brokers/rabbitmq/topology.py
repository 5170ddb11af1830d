"""What the broker says, just before one batch is published, about the ways to a queue."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pika.exceptions import ChannelClosedByBroker
from pika.spec import ACCESS_REFUSED, NOT_FOUND, PRECONDITION_FAILED, RESOURCE_LOCKED

from redriver.brokers.rabbitmq.deaths import readable
from redriver.brokers.rabbitmq.link import Channel, Link
from redriver.brokers.rabbitmq.routes import fits_a_name, own_exchange
from redriver.core.errors import BrokerError


class LiveTopology:
    """One for each batch, since queues come and go. `denied` remembers where we may have no exchange."""

    def __init__(self, link: Link, denied: set[str]) -> None:
        self._link = link
        self._denied = denied
        self._bound: set[str] = set()
        self._queues: dict[str, bool] = {}

    def has_own_exchange(self, queue: str) -> bool:
        if queue not in self._bound and queue not in self._denied:
            (self._bound if self._bind(queue) else self._denied).add(queue)
        return queue in self._bound

    def may_be_queue(self, name: str) -> bool:
        if name not in self._queues:
            # To a declaration, the empty name means the channel's last queue.
            self._queues[name] = bool(name) and fits_a_name(name) and self._look_for(name)
        return self._queues[name]

    def _bind(self, queue: str) -> bool:
        exchange = own_exchange(queue)
        with self._channel(ACCESS_REFUSED, PRECONDITION_FAILED) as channel:
            raw = channel.raw
            # It goes when its queue does. Left unbound, it could pass messages to an alternate exchange.
            channel.ask(
                lambda reply: raw.exchange_declare(
                    exchange, "fanout", durable=True, auto_delete=True, callback=reply
                )
            )
            channel.ask(lambda reply: raw.queue_bind(queue, exchange, "", callback=reply))
            # A publish that is rolled back tests the right to write, with no real message in doubt.
            channel.ask(raw.tx_select)
            channel.do(lambda: raw.basic_publish(exchange, "", b""))
            channel.ask(raw.tx_rollback)
            return True
        return False

    def _look_for(self, name: str) -> bool:
        if readable(name) != name:
            # pika cannot ask about a name that is not UTF-8.
            return True
        with self._channel(NOT_FOUND, RESOURCE_LOCKED, ACCESS_REFUSED) as channel:
            channel.ask(lambda reply: channel.raw.queue_declare(name, passive=True, callback=reply))
            return True
        # A queue whose node is down is not found either, in other words.
        return not getattr(channel.failure, "reply_text", "").startswith("NOT_FOUND - no queue")

    @contextmanager
    def _channel(self, *expected: int) -> Iterator[Channel]:
        """The broker says no by closing the channel. An `expected` code ends the block quietly."""
        channel = Channel(self._link)
        try:
            yield channel
        except BrokerError:
            closed = channel.failure
            if not (isinstance(closed, ChannelClosedByBroker) and closed.reply_code in expected):
                raise
        else:
            with suppress(BrokerError):
                channel.do(channel.raw.close)
