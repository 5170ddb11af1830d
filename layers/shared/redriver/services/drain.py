"""One scheduled run: intake, the release of all that is due, and alerts."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from redriver.core.errors import EnvironmentFaultError, FormatError, StoreError
from redriver.core.policy import Configuration, Interface
from redriver.core.queue_names import parse_queue
from redriver.core.records import REGISTRY, Entry, Lane
from redriver.services.alerts import AlertJob, send_digests
from redriver.services.intake import RetryQueue
from redriver.services.lane_job import LaneJob
from redriver.services.queue_jobs import OpenQueuesJob, QueueJob
from redriver.services.run import Run, Stack
from redriver.services.scheduler import Pool, Scheduler
from redriver.services.tally import Tally

# Time to send a message that fell due just before the next tick.
GRACE_SECONDS = 3


@dataclass(frozen=True, slots=True)
class Limits:
    tick_seconds: float = 60
    """Until the next scheduled run. This one waits for nothing that is due later."""
    deadline_seconds: float | None = None
    """Until the process is killed."""
    long_poll_seconds: int = 2
    intake_workers: int = 12
    """For each broker, like `release_workers`, so that one that is down delays no other."""
    release_workers: int = 10

    def working_seconds(self) -> float:
        seconds = self.tick_seconds + GRACE_SECONDS
        if self.deadline_seconds is None:
            return seconds
        # The margin is for batches under way, and then the alerts.
        margin = min(60, max(self.long_poll_seconds + 1, self.deadline_seconds / 3))
        return min(seconds, self.deadline_seconds - margin)


def drain(stack: Stack, load_config: Callable[[Tally], Configuration], limits: Limits) -> Tally:
    """Faults of the environment end up in the tally, so that the caller can always report the run."""
    tally = Tally()
    # Taken before the configuration is read: see what dispatch does with a removed interface.
    started_at = stack.clock.now()
    try:
        with Run(stack, load_config(tally), tally, started_at) as run:
            _Drain(run, limits).run()
            send_digests(run, "parked")
    except EnvironmentFaultError as error:
        tally.error(None, error)
    return tally


class _Drain:
    def __init__(self, run: Run, limits: Limits) -> None:
        self._run = run
        self._limits = limits
        self._stop_at = run.started_at + limits.working_seconds()
        self._lanes: dict[Lane, LaneJob] = {}
        self._scheduler = Scheduler(run.clock)

    def run(self) -> None:
        run, scheduler = self._run, self._scheduler
        run.stack.ledger.probe()
        for key, (record, _) in run.stack.ledger.partition(REGISTRY):
            run.registered.add(key)
            if isinstance(record, Lane):
                self._lane(record)
            elif isinstance(record, FormatError):
                run.tally.error(None, record)
        try:
            run.stack.bucket.probe()
        except StoreError as error:
            run.tally.error(None, error)
        else:
            self._add_queues()
        scheduler.jobs.append(AlertJob(run))
        scheduler.run(self._stop_at)
        now = run.clock.now()
        run.tally.backlog_age_seconds = max(job.backlog_age_seconds(now) for job in scheduler.jobs)

    def _add_queues(self) -> None:
        alike: dict[tuple[str, str], list[Interface]] = defaultdict(list)
        for interface in self._run.config.interfaces.values():
            alike[interface.broker, parse_queue(interface.retry_queue).name].append(interface)
        for (broker, _), interfaces in alike.items():
            job = OpenQueuesJob(
                self._run, self._intake_pool(broker), self._scheduler, interfaces, self._queue_job
            )
            self._scheduler.jobs.append(job)

    def _intake_pool(self, broker: str) -> Pool:
        return Pool(f"intake {broker}", self._limits.intake_workers)

    def _queue_job(self, source: RetryQueue) -> QueueJob:
        pool = self._intake_pool(source.broker)
        return QueueJob(self._run, pool, source, self._limits.long_poll_seconds, self._note_held)

    def _note_held(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            self._lane(Lane(entry.interface, entry.priority)).note_held(entry)

    def _lane(self, lane: Lane) -> LaneJob:
        if lane not in self._lanes:
            next_tick_at = min(self._run.started_at + self._limits.tick_seconds, self._stop_at)
            interface = self._run.config.interfaces.get(lane.interface)
            pool = Pool(f"release {interface.broker if interface else ''}", self._limits.release_workers)
            self._lanes[lane] = LaneJob(self._run, pool, lane, next_tick_at)
            self._scheduler.jobs.append(self._lanes[lane])
        return self._lanes[lane]
