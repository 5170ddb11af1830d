import pytest


@pytest.fixture(scope="session")
def rabbit(tmp_path_factory):
    from tests.support.rabbitmq import running_rabbitmq

    with running_rabbitmq(tmp_path_factory.mktemp("rabbitmq")) as rig:
        yield rig


@pytest.fixture(scope="session")
def activemq(tmp_path_factory):
    from tests.support.activemq import running_activemq

    with running_activemq(tmp_path_factory.mktemp("activemq")) as rig:
        yield rig
