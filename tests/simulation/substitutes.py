"""Stand-ins for what would make two runs differ: threads, locks and random numbers."""

import queue
import random
import secrets
import sys
import threading
from collections import deque
from concurrent import futures
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import pytest
from greenlet import getcurrent


class _Waiting:
    def __init__(self, kernel):
        self._kernel = kernel
        self._waiters = []

    def _wait_for(self, is_ready, timeout=None):
        while not is_ready():
            thread = getcurrent()
            self._waiters.append(thread)
            try:
                self._kernel.sleep(timeout)
            finally:
                self._waiters.remove(thread)
            if timeout is not None:
                return is_ready()
        return True

    def _notify(self):
        for thread in self._waiters:
            self._kernel.wake(thread)


class Lock(_Waiting):
    _held = False

    def __enter__(self):
        if self._held:
            self._wait_for(lambda: not self._held)
        self._held = True

    def __exit__(self, *_):
        self._held = False
        if self._waiters:
            self._notify()


class SimpleQueue(_Waiting):
    def __init__(self, kernel):
        super().__init__(kernel)
        self._items = deque()

    def put(self, item):
        self._items.append(item)
        self._notify()

    def get(self, timeout=None):
        self._wait_for(self._items.__len__, timeout)
        return self.get_nowait()

    def get_nowait(self):
        if not self._items:
            raise queue.Empty
        return self._items.popleft()


class Future(_Waiting):
    def __init__(self, kernel, call):
        super().__init__(kernel)
        self._call, self._callbacks = call, []
        self._done, self._result, self._error = False, None, None

    def run(self):
        try:
            self._result = self._call()
        except Exception as error:
            self._error = error
        self._done = True
        self._notify()
        for callback in self._callbacks:
            callback(self)

    def done(self):
        return self._done

    def add_done_callback(self, callback):
        if self._done:
            callback(self)
        else:
            self._callbacks.append(callback)

    def result(self):
        self._wait_for(self.done)
        if self._error:
            raise self._error
        return self._result


class Executor(_Waiting):
    def __init__(self, kernel, max_workers):
        super().__init__(kernel)
        self._most, self._busy, self._queued = max_workers, 0, deque()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.shutdown()

    def submit(self, call, *arguments):
        future = Future(self._kernel, partial(call, *arguments))
        self._queued.append(future)
        if self._busy < self._most:
            self._busy += 1
            self._kernel.spawn(self._work)
        return future

    def map(self, call, items):
        return (future.result() for future in [self.submit(call, item) for item in items])

    def shutdown(self):
        self._wait_for(lambda: not self._busy)

    def _work(self):
        while self._queued:
            self._queued.popleft().run()
        self._busy -= 1
        self._notify()


@contextmanager
def substituted(kernel, chance):
    """Replaces these in every loaded module of the product, under whatever name it has imported them."""
    stand_ins = [
        (threading, SimpleNamespace(Lock=partial(Lock, kernel), Timer=threading.Timer)),
        (futures.ThreadPoolExecutor, partial(Executor, kernel)),
        (queue.SimpleQueue, partial(SimpleQueue, kernel)),
        (random, chance),
        (secrets, SimpleNamespace(token_hex=lambda size: chance.randbytes(size).hex())),
    ]
    by_identity = {id(real): stand_in for real, stand_in in stand_ins}
    with pytest.MonkeyPatch.context() as patch:
        for name, module in list(sys.modules.items()):
            # The embedded AWS may be serving other tests, on real threads.
            if name.startswith("redriver.") and not name.startswith("redriver.local"):
                for attribute, value in list(vars(module).items()):
                    if id(value) in by_identity:
                        patch.setattr(module, attribute, by_identity[id(value)])
        yield patch
