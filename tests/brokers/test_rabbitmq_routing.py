"""A redrive reaches its one queue with the routing key that it had, so a second failure comes back."""

import pytest

from redriver.core.message import Queue
from tests.support.rabbitmq import EXCHANGE_USER, KINDS, LIMITED_USER, redrives
from tests.support.rabbitmq_shop import Shop

USERS = (LIMITED_USER, EXCHANGE_USER)


@pytest.fixture(params=USERS)
def broker(request, rabbit):
    with rabbit.adapter_for(request.param) as adapter:
        yield adapter


@pytest.fixture
def limited(rabbit):
    with rabbit.adapter_for(LIMITED_USER) as adapter:
        yield adapter


def redrive(broker, shop, to=None):
    """Moves the one dead letter, and returns the refusal if there is one."""
    [arrival] = broker.receive(Queue(shop.retry), 5)
    refusals = broker.send(Queue(to or shop.source), redrives([arrival]))
    broker.settle([arrival], [])
    return refusals.get(arrival.broker_id)


def keys_over_three_rounds(broker, shop):
    keys = []
    for _ in range(3):
        keys.append(shop.reject().routing_key)
        assert redrive(broker, shop) is None
    return keys


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dlx", ["direct", "topic", "fanout", "headers"])
@pytest.mark.parametrize("fixed_key", [None, "failed"])
def test_the_key_is_kept_and_every_rejection_comes_back(rabbit, broker, kind, dlx, fixed_key):
    shop = Shop(rabbit, kind, dlx, fixed_key=fixed_key)
    shop.produce()
    assert keys_over_three_rounds(broker, shop) == [shop.key] * 3
    assert shop.depths() == {"source": 1, "subscriber": 1}
