"""The drain in a process of its own, against an embedded AWS in this one."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from redriver.local.aws import EmbeddedAws
from redriver.local.clock import RealClock
from tests.support.world import World

_REPORTING_DRAIN = """
import json, os
from redriver.services.drain import Limits
from redriver.wiring import Application
totals = Application(os.environ).drain(Limits(900)).totals()
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps({"totals": totals, "peak_mib": int(peak.split()[1]) / 1024}))
"""


@dataclass(frozen=True)
class Measured:
    totals: dict[str, int]
    peak_mib: float
    busy_seconds: float
    """From the first read of the ledger to the last write: without start-up and the closing long poll."""


@contextmanager
def real_time_world() -> Iterator[World]:
    with EmbeddedAws(RealClock()) as aws, aws.activated():
        yield World(aws)


def measure_drain(world: World, **variables: str) -> Measured:
    times = []
    world.faults.observe(
        lambda call, _: (
            call.operation in ("BatchGetItem", "TransactWriteItems") and times.append(time.monotonic())
        )
    )
    command = [sys.executable, "-c", _REPORTING_DRAIN]
    done = subprocess.run(
        command, env=os.environ | world.variables | variables, capture_output=True, check=True
    )
    world.faults.clear()
    return Measured(**json.loads(done.stdout), busy_seconds=max(times) - min(times))
