"""When a run looks at one lane of the due index, and releases what it finds."""

import math
from collections.abc import Iterable
from functools import partial
from itertools import chain, islice

from redriver.core.records import INDEX_SHARDS, Entry, Key, Lane
from redriver.ports import BATCH_SIZE
from redriver.services.dispatch import Release, candidate_key, release
from redriver.services.run import Run
from redriver.services.scheduler import Job, Pool, Task

PAGE_SIZE = 100
MAX_STUCK = 900
REFRESH_SECONDS = 3
INDEX_LAG_SECONDS = 1


class LaneJob(Job):
    def __init__(self, run: Run, pool: Pool, lane: Lane, next_tick_at: float) -> None:
        super().__init__(pool)
        self._run = run
        self._lane = lane
        self._next_tick_at = next_tick_at
        self._removed = lane.interface not in run.config.interfaces
        self._due: dict[Key, float] = {}
        self._in_hand: set[Key] = set()
        self._stuck: set[Key] = set()
        self._last_try: tuple[float, list[Key]] = (0, [])
        self._scanning = False
        self._scan_at = 0.0
        self._next_due_at = math.inf
        self._unproven_until = run.clock.now()
        """The lane counts as idle only after a look at the index that began at this time or later."""
        self._gave_up = False

    def note_held(self, entry: Entry) -> None:
        now = self._run.clock.now()
        if entry.due_at <= self._next_tick_at:
            self._look_again(now + INDEX_LAG_SECONDS)
        if entry.due_at <= now:
            self._offer([candidate_key(entry)], now)

    def keeps_run_alive(self, now: float) -> bool:
        if self._gave_up:
            return False
        if now < self._next_due_at <= self._next_tick_at:
            return True
        if self._run.gate.is_closed(self._lane.interface):
            # What has fallen due since the last try gets one of its own. The rest waits for the next run.
            began_at, tried = self._last_try
            untried = (due_at for key, due_at in self._due.items() if key not in tried)
            return self._next_due_at <= now or any(due_at > began_at for due_at in untried)
        return bool(self._due or self._in_hand or self._unproven_until) or self._next_due_at <= now

    def next_task(self, now: float) -> Task | None:
        if self._gave_up:
            return None
        if not self._scanning and now >= self._scan_at and len(self._due) <= PAGE_SIZE:
            self._scanning = True
            limit = PAGE_SIZE + len(self._stuck)
            return lambda: partial(self._scanned, now, self._scan(limit))
        if not self._due or self._run.gate.is_closed(self._lane.interface):
            return None
        keys = list(islice(self._due, BATCH_SIZE))
        for key in keys:
            del self._due[key]
        self._in_hand.update(keys)
        self._last_try = (now, keys)
        return lambda: partial(self._released, keys, release(self._run, self._lane.interface, keys))

    def failed(self, error: Exception) -> None:
        self._run.tally.error(self._lane.interface, error)
        self._gave_up = True

    def backlog_age_seconds(self, now: float) -> float:
        return max(0, now - min(self._due.values(), default=now))

    def _scan(self, limit: int) -> list[tuple[float, Key]]:
        shards = self._run.each(
            lambda shard: list(islice(self._run.stack.ledger.due(self._lane, shard, page=limit), limit)),
            range(INDEX_SHARDS),
        )
        return sorted(chain.from_iterable(shards))

    def _scanned(self, began_at: float, found: list[tuple[float, Key]]) -> None:
        now = self._run.clock.now()
        found = [(due_at, key) for due_at, key in found if key not in self._stuck]
        due = {key: due_at for due_at, key in found if self._removed or due_at <= now}
        self._due = {
            key: due_at for key, due_at in (due | self._due | due).items() if key not in self._in_hand
        }
        # Our own leases show as due times, and are nothing to wait for.
        later = (due_at for due_at, key in found if key not in due and key not in self._in_hand)
        self._next_due_at = next(later, math.inf)
        self._scanning = False
        self._scan_at = min(now + REFRESH_SECONDS, max(self._next_due_at, now + INDEX_LAG_SECONDS / 2))
        if began_at >= self._unproven_until:
            self._unproven_until = 0
        else:
            self._look_again(self._unproven_until)

    def _released(self, keys: list[Key], result: Release) -> None:
        now = self._run.clock.now()
        self._in_hand.difference_update(keys)
        self._stuck.update(result.stuck)
        self._gave_up |= len(self._stuck) > MAX_STUCK
        self._offer(result.due_again, now)
        self._look_again(now + INDEX_LAG_SECONDS)
        if (result.sent or result.parked) and not self._due:
            self._scan_at = now

    def _offer(self, keys: Iterable[Key], now: float) -> None:
        """Spares a due message the wait for the index. Past the limit the index will find it."""
        for key in keys:
            if len(self._due) < PAGE_SIZE and key not in self._in_hand:
                self._due.setdefault(key, now)

    def _look_again(self, at: float) -> None:
        self._unproven_until = max(self._unproven_until, at)
        self._scan_at = min(self._scan_at, at)
