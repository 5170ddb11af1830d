import pytest


@pytest.fixture(scope="session")
def activemq(tmp_path_factory):
    from tests.support.activemq import running_activemq

    with running_activemq(tmp_path_factory.mktemp("activemq")) as rig:
        yield rig
