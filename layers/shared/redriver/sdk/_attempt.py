"""What a tracked handler and the forwarding of its failure learn of each other, whichever is outside."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

_MARK = "_redriver_tracked"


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
    except Exception as error:
        vars(error)[_MARK] = True
        raise
    finally:
        _running.reset(token)


def note_forwarded() -> None:
    for attempt in _running.get():
        attempt.forwarded = True


def is_tracked(error: BaseException) -> bool:
    """Whether a tracked handler is running, or raised this."""
    return bool(_running.get()) or _MARK in vars(error)
