import socket

import pytest
from hypothesis import settings

from redriver.local.aws import EmbeddedAws
from redriver.local.clock import ManualClock
from tests.support.world import World

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def embedded_aws():
    with EmbeddedAws() as server:
        yield server


@pytest.fixture
def world(embedded_aws, monkeypatch):
    """A provisioned stack on the embedded AWS, with a clock that moves only when told to."""
    embedded_aws.reset()
    embedded_aws.clock = ManualClock()
    # botocore waits between its own retries, on the real clock.
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    with embedded_aws.activated():
        yield World(embedded_aws)


@pytest.fixture
def unused_port():
    """A loopback port that this test holds, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]
