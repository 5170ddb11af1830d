import pytest

from tests.support.frameworks import Payments, Workers
from tests.support.receiver import receiving


@pytest.fixture
def payments():
    service = Payments()
    with receiving(service) as receiver:
        service.url = receiver.url
        yield service


@pytest.fixture
def workers(world, payments, tmp_path):
    """After `world`, whose environment keeps every AWS client on loopback."""
    started = Workers(tmp_path, payments)
    yield started
    started.stop()
    print(started.output)
