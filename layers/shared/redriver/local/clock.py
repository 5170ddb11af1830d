"""Clocks for the embedded AWS."""

import threading
import time


class ManualClock:
    """Time that moves only when told to, so that nothing has to wait for it."""

    def __init__(self, start: float | None = None) -> None:
        # A whole second survives the trip through millisecond timestamps unchanged.
        self._now = float(int(time.time())) if start is None else start
        self._lock = threading.Lock()

    def now(self) -> float:
        with self._lock:
            return self._now

    def sleep(self, seconds: float) -> None:
        self.advance(max(seconds, 0.0))

    def advance(self, seconds: float) -> None:
        if seconds < 0:
            raise ValueError("a clock cannot go back")
        with self._lock:
            self._now += seconds


class RealClock:
    def now(self) -> float:
        return time.time()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)
