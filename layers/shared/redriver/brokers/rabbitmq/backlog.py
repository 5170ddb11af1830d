"""The messages that the broker has counted on a queue, shared out among the threads that receive."""

import threading
from collections import deque
from collections.abc import Callable

from redriver.ports import Clock


class Backlog:
    """Messages are numbered in the order of delivery. A count of N covers the next N numbers."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._delivered = 0
        self._reserved_through = 0
        self._counts: deque[tuple[int, float]] = deque()
        """The last number that each count covers, and when it was made."""

    def count(self, depth: Callable[[], int]) -> None:
        # Read first: what other threads take during the call may be part of the broker's answer.
        delivered = self._delivered
        through = delivered + depth()
        with self._lock:
            if through > self._counted_through():
                self._counts.append((through, self._clock.now()))

    def reserve(self, wanted: int) -> int:
        """How many counted messages, up to `wanted`, the caller may now take."""
        with self._lock:
            granted = max(0, min(wanted, self._counted_through() - self._reserved_through))
            self._reserved_through += granted
            return granted

    def release(self, missing: int) -> None:
        """Reserved messages did not come: they expired or went to another run, so the counts are wrong."""
        with self._lock:
            self._reserved_through -= missing
            self._counts.clear()

    def note_delivery(self) -> float | None:
        """A moment at which this message was already on the queue, if one is known."""
        with self._lock:
            self._delivered += 1
            while self._counts and self._counts[0][0] < self._delivered:
                self._counts.popleft()
            return self._counts[0][1] if self._counts else None

    def _counted_through(self) -> int:
        return self._counts[-1][0] if self._counts else 0
