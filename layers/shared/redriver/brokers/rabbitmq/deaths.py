"""What the broker's `x-death` header says about a dead-lettered message."""

from collections.abc import Mapping
from dataclasses import dataclass

from redriver.core.dialects.detect import has_consumers_report
from redriver.core.message import Header

_BY_A_CONSUMER = ("rejected", "delivery_limit")
_SUMMARIES = ("x-first-death-", "x-last-death-")


@dataclass(frozen=True, slots=True)
class Death:
    queue: str
    reason: str
    count: str
    exchange: str
    routing_keys: tuple[str, ...]
    """The key, then those of CC. The broker leaves out those of BCC."""
    expiration: str
    time: str

    def facts(self) -> dict[str, str]:
        return {
            "DeadLetterReason": self.reason,
            "DeadLetterCount": self.count,
            "DeadLetterExchange": self.exchange,
            "DeadLetterRoutingKey": readable(self.routing_keys[0]) if self.routing_keys else "",
            "DeadLetterTime": self.time,
        }


def key_text(header: Header) -> str:
    """A key need not be UTF-8, and has to be sent again as the same bytes."""
    return header.value.decode(errors="surrogateescape") if isinstance(header.value, bytes) else header.text()


def readable(key: str) -> str:
    return key.encode(errors="replace").decode()


def is_death_header(name: str) -> bool:
    return name == "x-death" or name.startswith(_SUMMARIES)


def deaths(headers: Mapping[str, Header]) -> list[Death]:
    """Newest first. A sender can put anything in this header, so what is no entry is skipped."""
    tables = [item.value for item in _items(headers.get("x-death")) if isinstance(item.value, dict)]
    return [death for death in map(_read_death, tables) if death.queue and death.reason]


def cause_of_arrival(headers: Mapping[str, Header], retry_queue: str) -> Death | None:
    """The death on the consumer's queue, which a stay in a delay queue may have followed."""
    elsewhere = [death for death in deaths(headers) if death.queue != retry_queue]
    for death in elsewhere:
        if death.reason in _BY_A_CONSUMER:
            return death
    # With a consumer's report on it, an expiry is most likely a delay queue's, before or after that consumer.
    return elsewhere[0] if elsewhere and not has_consumers_report(headers) else None


def _read_death(table: Mapping[str, Header]) -> Death:
    def text(name: str) -> str:
        return table[name].text() if name in table else ""

    return Death(
        queue=text("queue"),
        reason=text("reason"),
        count=text("count"),
        exchange=text("exchange"),
        routing_keys=tuple(map(key_text, _items(table.get("routing-keys")))),
        expiration=text("original-expiration"),
        time=text("time"),
    )


def _items(header: Header | None) -> tuple[Header, ...]:
    return header.value if header and isinstance(header.value, tuple) else ()
