"""How a tracked handler learns of a failure that was forwarded inside it, and so never raised."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(slots=True)
class Attempt:
    forwarded: bool = False


# The attempts are mutable because a task or `asyncio.to_thread` works on a copy of the context.
_running: ContextVar[tuple[Attempt, ...]] = ContextVar("redriver_attempts", default=())


@contextmanager
def watched_attempt() -> Iterator[Attempt]:
    attempt = Attempt()
    token = _running.set((*_running.get(), attempt))
    try:
        yield attempt
    finally:
        _running.reset(token)


def note_forwarded() -> None:
    for attempt in _running.get():
        attempt.forwarded = True
