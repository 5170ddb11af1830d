"""What a tracked handler and the forwarding of its failure learn of each other, whichever is outside."""

from collections.abc import Callable
from contextvars import ContextVar

_MARK = "_redriver_tracked"


class Attempt:
    """One run of a handler. A class, since `contextmanager` breaks on a frozen dataclass exception."""

    def __init__(self, report: Callable[[str], None]) -> None:
        self.forwarded = False
        self._report = report

    def __enter__(self) -> None:
        self._report("delivered")
        self._token = _running.set((*_running.get(), self))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        _running.reset(self._token)
        if error is not None:
            vars(error)[_MARK] = True
        self._report("processed" if error is None and not self.forwarded else "failed")


# The attempts are mutable because a task or `asyncio.to_thread` works on a copy of the context.
_running: ContextVar[tuple[Attempt, ...]] = ContextVar("redriver_attempts", default=())


def note_forwarded() -> None:
    for attempt in _running.get():
        attempt.forwarded = True


def is_tracked(error: BaseException) -> bool:
    """Whether a tracked handler is running, or raised this."""
    return bool(_running.get()) or _MARK in vars(error)
