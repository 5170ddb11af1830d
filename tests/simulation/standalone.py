"""The fake services outside a simulation, so that the contract suites can hold them to the real ones."""

import random
import threading
from types import SimpleNamespace

from tests.simulation.fake_dynamodb import FakeDynamoDb
from tests.simulation.fake_s3 import FakeS3
from tests.simulation.fake_sqs import FakeSqs
from tests.simulation.kernel import Kernel
from tests.simulation.network import Faults, Network


class Fakes:
    """In place of `redriver.aws.Clients`: no faults, and real threads, which take turns."""

    def __init__(self, clock):
        self._clock, self._lock = clock, threading.Lock()
        self._kernel, faults = Kernel(clock.now()), Faults(random.Random(0), {})
        self._kernel.sleep = self._sleep
        self._services = {
            "dynamodb": FakeDynamoDb(self._kernel, faults),
            "sqs": FakeSqs(self._kernel, faults),
            "s3": FakeS3(),
        }
        self.get = Network.clients(SimpleNamespace(call=self._call), None).get

    def _call(self, _process, service, operation, _tries, **request):
        with self._lock:
            self._sleep(0)
            return getattr(self._services[service], operation)(**request)

    def _sleep(self, seconds, _on_the_wire=False):
        self._clock.sleep(seconds)
        self._kernel.run(self._clock.now())
