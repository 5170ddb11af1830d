"""One seed: the real application on fake services, with faults, then without, until all is quiet."""

import json
import logging
import random
import traceback
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

from redriver.brokers.sqs_wire import read_arrival
from redriver.core.errors import RedriverError
from redriver.core.job_records import ActiveJob
from redriver.core.keys import REGISTRY
from redriver.core.message import Queue
from redriver.services.archive import archive
from redriver.services.config_store import Revision
from redriver.services.tally import log
from redriver.stores.items import raw_data
from redriver.stores.stream import expired_records
from redriver.wiring import Application
from tests.simulation import checks
from tests.simulation.fake_dynamodb import FakeDynamoDb
from tests.simulation.fake_s3 import FakeS3
from tests.simulation.fake_sqs import ARN, FakeSqs
from tests.simulation.kernel import Kernel, Process
from tests.simulation.network import Faults, Network
from tests.simulation.operators import Operator
from tests.simulation.scenario import MAX_SKEW_SECONDS
from tests.simulation.substitutes import substituted
from tests.simulation.traffic import RECEIPTS, Traffic

START = 1_800_000_000.0
DAY = 86400
TICK_SECONDS = 60
DEADLINE_SECONDS = 180
MAX_HEALING_TICKS = 240
COUNTER_SECONDS = 900
VARIABLES = {
    "REDRIVER_TABLE": "table",
    "REDRIVER_BUCKET": "bucket",
    "REDRIVER_TOPIC_ARN": "topic",
    "REDRIVER_RECEIPTS_QUEUE": RECEIPTS,
    "REDRIVER_WORKER_FUNCTION": "worker",
    # Short, so that records expire while messages still flow.
    "REDRIVER_COUNTER_RETENTION_DAYS": str(COUNTER_SECONDS / DAY),
}


@dataclass(frozen=True)
class Report:
    problems: list[tuple[str, str]]
    """The name of each check that failed, and what it found."""
    figures: Counter
    faults: Counter
    fingerprint: str


def simulate(plan, trace=None):
    simulation = Simulation(plan, trace)
    with simulation.installed():
        simulation.run()
        problems = checks.after_draining(simulation)
        simulation.expire_everything()
        problems += checks.after_expiry(simulation)
    figures = Counter(
        messages=len(simulation.traffic.orders),
        failures=len(simulation.traffic.failures),
        deliveries=simulation.traffic.delivered,
        calls=simulation.network.calls,
        **{f"runs: {name}": simulation.started[name] for name in ("drain", "worker", "event", "sweep")},
    )
    return Report(problems, figures, simulation.faults.injected, simulation.network.fingerprint)


class Simulation:
    def __init__(self, plan, trace=None):
        self.plan, self.kernel = plan, Kernel(START)
        self.faults = Faults(random.Random(plan.seed), {})
        self.table = FakeDynamoDb(self.kernel, self.faults, self._on_write)
        self.sqs, self.s3 = FakeSqs(self.kernel, self.faults), FakeS3()
        services = {"dynamodb": self.table, "sqs": self.sqs, "s3": self.s3}
        services |= {"lambda": SimpleNamespace(invoke=self._invoke), "sns": SimpleNamespace(publish=dict)}
        self.network = Network(self.kernel, self.faults, services, trace)
        self.traffic = Traffic(self.kernel, self.faults, self.sqs, plan)
        self.operator = Operator(self.kernel, self.faults, plan, self.start)
        self.problems = []
        self.stories = set()
        self.stoppages = defaultdict(list)
        """By the key of a valve or breaker: when it was written, and whether it then excused failures."""
        self.started = Counter()
        self._expire_from = 0

    @contextmanager
    def installed(self):
        with substituted(self.kernel, self.faults.chance) as patch:
            patch.setattr(Revision, "configuration", _compiled_once(Revision.configuration))
            level = log.level
            log.setLevel(logging.CRITICAL)
            try:
                yield
            finally:
                log.setLevel(level)
                self.kernel.close()

    def start(self, name, work, deadline_seconds=None):
        """Gives `work` an application of its own, as a new invocation or command has."""
        skew = (
            self.faults.chance.uniform(-1, 1) * MAX_SKEW_SECONDS if self.faults.strikes("clock skew") else 0
        )
        self.started[name] += 1
        process = Process(self.kernel, f"{name}-{self.started[name]}", skew)

        def run():
            try:
                tally = work(Application(VARIABLES, clock=process, clients=self.network.clients(process)))
                self.problems += [
                    ("raised", each) for each in getattr(tally, "problems", ()) if "internal" in each
                ]
            except RedriverError:
                process.troubled = True
            except Exception:
                self.problems.append(("raised", f"{process.name}: {traceback.format_exc()}"))

        self.kernel.spawn(run, process)
        if deadline_seconds:
            self.kernel.at(
                self.kernel.now + deadline_seconds, lambda: process.threads and self.kernel.kill(process)
            )
        return process

    def finish(self, name, work):
        """Runs it to its end, with no fault, and returns its result."""
        results = []
        process = self.start(name, lambda application: results.append(work(application)))
        while process.threads:
            self.kernel.run(self.kernel.now + 1)
        assert results, self.problems
        return results[0]

    def run(self):
        kernel = self.kernel
        self.finish("set-up", self.operator.set_right)
        self.faults.rates = self.plan.rates
        calm_at = max(self.traffic.schedule(), self.operator.schedule())
        while kernel.now < calm_at:
            self._tick(self.plan.workers)
        self.faults.rates = {}
        # What the operator began, a frozen push included, must be over before it can be undone.
        while any(each.name.startswith(("push", "pause")) for each in kernel.processes):
            self._tick(1)
        self.finish("set-right", self.operator.set_right)
        for _ in range(MAX_HEALING_TICKS):
            self._tick(1)
            if not (unfinished := self._unfinished()):
                break
        else:
            self.problems.append(("stuck", f"hours after the last fault there are still {unfinished}"))
        kernel.run(kernel.now + DEADLINE_SECONDS)
        if kernel.processes:
            self.problems.append(("stuck", f"{[each.name for each in kernel.processes]} never ended"))

    def expire_everything(self):
        self.kernel.close()
        self.kernel.run(self.kernel.now + 40 * DAY)
        # The stream is at its busiest here, so it meets the faults again.
        for rates in (self.plan.rates, self.plan.rates, {}):
            self.faults.rates = rates
            self.table.expire()
            while self.table.stream:
                self._start_archive()
                self.kernel.run(self.kernel.now + TICK_SECONDS)

    def _unfinished(self):
        waiting = Counter({f"messages on {name}": queue.depth for name, queue in self.sqs.queues.items()})
        waiting["held messages"] = self.table.count_listed("held")
        waiting["jobs"] = sum(
            item["kind"] == {"S": ActiveJob.kind} for item in self.table.partition(REGISTRY)
        )
        waiting["frozen workers"] = sum(each.frozen_until > self.kernel.now for each in self.kernel.processes)
        return dict(+waiting)

    def _tick(self, workers):
        kernel, chance = self.kernel, self.faults.chance
        drain = partial(Application.drain, deadline_seconds=DEADLINE_SECONDS)
        for _ in range(workers):
            kernel.at(
                kernel.now + chance.uniform(0, 30), partial(self.start, "drain", drain, DEADLINE_SECONDS)
            )
        if self.sqs.queues[RECEIPTS].depth:
            self.start("sweep", lambda application: application.sweep(60)[1], DEADLINE_SECONDS)
        for flow in self.plan.flows:
            for _ in range(20 * flow.has_event_source):
                queue = self.sqs.queues[flow.settings["retry_queue"]]
                kernel.at(kernel.now + chance.uniform(0, TICK_SECONDS), partial(self._poll, queue))
        # Counters must outlast the queues' retention. These are short, so TTL waits for a backlog instead.
        if any(queue.age > COUNTER_SECONDS / 2 for queue in self.sqs.queues.values()):
            self._expire_from = kernel.now + DEADLINE_SECONDS
        if kernel.now >= self._expire_from:
            self.table.expire()
        self._start_archive()
        kernel.run(kernel.now + TICK_SECONDS)

    def _poll(self, queue):
        """As Lambda's event source does, which deletes what the function does not name."""
        messages = queue.receive(10, 45)

        def take(application):
            source, now = Queue(ARN + queue.name, ordered=queue.is_fifo), application.clock.now()
            failed, tally = application.take_event([read_arrival(raw, source, now) for raw in messages], 30)
            for raw in messages:
                if raw["MessageId"] not in failed and (stored := queue.find(raw["ReceiptHandle"])):
                    queue.delete(stored)
            return tally

        if messages:
            self.start("event", take, 30)

    def _start_archive(self):
        """A batch leaves the stream once the function has returned, and not always then."""

        def consume(application):
            stream = self.table.stream
            while stream:
                batch = stream[: self.faults.chance.randint(1, 500)]
                archive(application.bucket, expired_records({"Records": batch}, application.clock.now()))
                if not self.faults.strikes("repeated stream batch"):
                    del stream[: len(batch)]

        if self.table.stream and not any(each.name.startswith("archive") for each in self.kernel.processes):
            self.start("archive", consume)

    def _invoke(self, caller, **request):
        if request["FunctionName"] != "worker":
            return self.traffic.receive_call(request, caller)
        lease = json.loads(request["Payload"])["lease"]
        self.start("worker", lambda application: application.work(lease, DEADLINE_SECONDS), DEADLINE_SECONDS)
        return {}

    def _on_write(self, item):
        kind = item["kind"]["S"] if "kind" in item else None
        if kind == "story":
            self.stories.add(item["pk"]["S"])
        elif kind in ("valve", "breaker"):
            data = raw_data(item)
            is_stopped = data.get("paused") or data.get("state", "closed") != "closed"
            self.stoppages[item["pk"]["S"]].append((self.kernel.now, is_stopped))


def _compiled_once(compile_revision):
    """Every run reads the configuration every few seconds, which would take most of a seed's time."""
    compiled = {}

    def configuration(revision):
        if revision.text not in compiled:
            compiled[revision.text] = compile_revision(revision)
        return compiled[revision.text]

    return configuration
