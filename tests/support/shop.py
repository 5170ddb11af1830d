"""Poison among healthy traffic, on a simulated clock."""

from collections import Counter
from itertools import count

from redriver.core.message import Header, Message
from tests.support.memory import Answering, MemoryStack


class Shop:
    """A consumer that is up, and fails only poison."""

    def __init__(self, target, **settings):
        self.memory = memory = MemoryStack(
            lambda _: Answering(lambda body: "success" if self._take(body) else "retry")
        )
        self.clock = memory.clock
        destination = (
            {"deliver_to": {"http": "http://127.0.0.1/"}} if target == "http" else {"source_queue": "orders"}
        )
        memory.configure(interfaces={"orders": {"retry_queue": "retry", **destination, **settings}})
        self.failed_at, self.waited, self.tries = {}, {}, Counter()
        self._numbers = count()
        self.clock.every(0.25, self._consume)

    def fail(self, poison=0, healthy=0):
        for kind in ["poison"] * poison + ["healthy"] * healthy:
            body = f"{kind} {next(self._numbers)}"
            self.failed_at[body] = self.clock.now()
            self.memory.broker.put("retry", Message(body.encode(), {"ErrorType": Header("String", "Boom")}))

    def keep_failing(self, seconds, **how_many):
        until = self.clock.now() + seconds
        self.clock.every(5, lambda: self.clock.now() < until and self.fail(**how_many))

    def run(self, seconds, tick_seconds=5):
        """Runs follow closely, so that a wait is the breaker's doing and not the schedule's."""
        until = self.clock.now() + seconds
        while (began := self.clock.now()) < until:
            assert self.memory.drain(tick_seconds=tick_seconds).problems == []
            self.clock.advance(began + tick_seconds - self.clock.now())

    def longest_wait(self):
        assert self.waited.keys() == {each for each in self.failed_at if each.startswith("healthy")}
        return max(self.waited.values())

    def poison(self):
        return [each for each in self.failed_at if each.startswith("poison")]

    def alerts(self):
        return [each.subject.split()[-1] for each in self.memory.alerts if "breaker" in each.subject]

    def _take(self, body):
        self.tries[body] += 1
        if body.startswith("healthy"):
            self.waited[body] = self.clock.now() - self.failed_at[body]
        return body in self.waited

    def _consume(self):
        for arrival in self.memory.broker.take("orders", 10_000):
            if not self._take(arrival.message.body.decode()):
                self.memory.broker.put("retry", arrival.message)
