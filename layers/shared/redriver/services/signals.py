"""One run's view of breakers and pauses, and the evidence that it has yet to report."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from redriver.core.breaker import Evidence, lets_through
from redriver.core.flow_records import Breaker, Valve
from redriver.core.policy import Interface
from redriver.core.records import Entry, Step


@cache
def _closed(name: str) -> Breaker:
    """The scheduler asks for one on every turn."""
    return Breaker(name)


class Signals:
    """The view only spares futile work, and is a moment old. A claim checks the ledger itself."""

    def __init__(self) -> None:
        self.breakers: dict[str, Breaker] = {}
        self.valves: dict[str, Valve] = {}
        self.watched_until: dict[str, float] = {}
        """By interface: when its retry queue was last known to hold no older failure."""
        self.news = 0
        """Goes up whenever something happens that could move a breaker."""
        self._lock = threading.Lock()
        self._evidence: dict[str, Evidence] = defaultdict(Evidence)

    def breaker(self, interface: Interface) -> Breaker:
        name = interface.breaker_name
        return (self.breakers.get(name) if interface.flow.breaker else None) or _closed(name)

    def valve(self, interface: Interface) -> Valve:
        return self.valves.get(interface.name) or Valve(interface.name)

    def is_free(self, interface: Interface) -> bool:
        """Whether its messages can go out with no reckoning: straight from intake, or a batch at a time."""
        flow = interface.flow
        limited = flow.limits or flow.has_allowance or interface.target
        return not (limited or self.valve(interface).paused or self.breaker(interface).state != "closed")

    def is_stopped(self, interface: Interface, now: float) -> bool:
        return self.valve(interface).paused or not lets_through(self.breaker(interface), now)

    def has_no_allowance(self, interface: Interface, now: float) -> bool:
        return interface.flow.has_allowance and self.valve(interface).allowance_at(now) <= 0

    def excuses(self, interface: Interface, step: Step) -> bool:
        """A failure during an outage, or a pause, spends no attempt."""
        return bool(step.probe) or self.breaker(interface).state == "open" or self.valve(interface).paused

    def watched(self, interface: str, until: float) -> None:
        with self._lock:
            self.watched_until[interface] = max(until, self.watched_until.get(interface, 0))
            self.news += 1

    def redriven(self, interface: Interface, entry: Entry, now: float) -> None:
        if not entry.counted:
            with self._evidence_for(interface) as evidence:
                evidence.add(max(now, entry.step.due_at or 0), sent=1)

    def came_back(self, interface: Interface, redrive: Step, failed_at: float, *, counts: bool) -> None:
        sent_at = redrive.visible_at or failed_at
        with self._evidence_for(interface) as evidence:
            evidence.add(sent_at, failed=counts)
            evidence.failed_probes += bool(redrive.probe)
            evidence.return_seconds = max(evidence.return_seconds, failed_at - sent_at)

    def called(self, interface: Interface, entry: Entry, now: float, *, answered: bool) -> None:
        counts = not (answered or entry.counted or entry.step.probe)
        with self._evidence_for(interface) as evidence:
            evidence.add(now, sent=answered or counts, failed=counts)
            evidence.successes += answered
            evidence.failed_probes += bool(entry.step.probe and not answered)

    @contextmanager
    def _evidence_for(self, interface: Interface) -> Iterator[Evidence]:
        with self._lock:
            yield self._evidence[interface.breaker_name] if interface.flow.breaker else Evidence()
            self.news += 1

    def unreported_failures(self) -> int:
        with self._lock:
            return sum(each.failed.total() for each in self._evidence.values())

    def has_evidence(self) -> bool:
        return bool(self._evidence)

    def take_evidence(self) -> dict[str, Evidence]:
        with self._lock:
            taken, self._evidence = self._evidence, defaultdict(Evidence)
            return taken
