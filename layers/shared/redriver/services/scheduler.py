"""Sharing a run's workers fairly among its jobs, until they are idle or the time is up."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import count
from typing import NamedTuple, TypeAlias

from redriver.ports import Clock

POLL_SECONDS = 0.25
# Threads start on demand, so the pools are what limits them.
MAX_THREADS = 512

Task: TypeAlias = Callable[[], Callable[[], None]]
"""Runs on a worker, and returns what to do with its result on the scheduler's thread.
Jobs change their state only on that thread, so they need no locks."""


class Pool(NamedTuple):
    """Jobs of one pool compete for its workers. A slow pool cannot delay another."""

    name: str
    workers: int


class Job(ABC):
    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.running = 0
        self.last_turn = 0

    @abstractmethod
    def next_task(self, now: float) -> Task | None: ...

    @abstractmethod
    def keeps_run_alive(self, now: float) -> bool: ...

    @abstractmethod
    def failed(self, error: Exception) -> None:
        """A task raised."""

    def backlog_age_seconds(self, now: float) -> float:
        """How long the oldest message that this job leaves behind has been waiting for it."""
        return 0


class Scheduler:
    def __init__(self, clock: Clock) -> None:
        self.jobs: list[Job] = []
        self._clock = clock
        self._turns = count(1)
        self._running: dict[Future[Callable[[], None]], Job] = {}

    def run(self, stop_at: float) -> None:
        """Starts nothing after `stop_at`, and lets what has started finish."""
        with ThreadPoolExecutor(MAX_THREADS) as executor:
            while True:
                now = self._clock.now()
                wanted = now < stop_at and any(job.keeps_run_alive(now) for job in self.jobs)
                if wanted:
                    self._start_tasks(executor, now)
                if self._running:
                    self._collect()
                elif wanted:
                    self._clock.sleep(POLL_SECONDS)
                else:
                    return

    def _start_tasks(self, executor: ThreadPoolExecutor, now: float) -> None:
        """A free worker goes to the job that has the fewest, so a flood gets only what others leave."""
        busy = Counter(job.pool for job in self._running.values())
        asking = list(self.jobs)
        while asking := [job for job in asking if busy[job.pool] < job.pool.workers]:
            job = min(asking, key=lambda each: (each.running, each.last_turn))
            task = job.next_task(now)
            if task is None:
                asking.remove(job)
                continue
            job.running += 1
            job.last_turn = next(self._turns)
            busy[job.pool] += 1
            self._running[executor.submit(task)] = job

    def _collect(self) -> None:
        finished, _ = wait(self._running, timeout=POLL_SECONDS, return_when=FIRST_COMPLETED)
        for future in finished:
            job = self._running.pop(future)
            job.running -= 1
            try:
                future.result()()
            except Exception as error:
                job.failed(error)
