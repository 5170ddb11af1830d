"""Keeping Python's cycle collector from searching, again and again, what is certain to stay."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

# Above what the batches in hand amount to. By default a search starts after a few hundred new objects.
NEW_OBJECTS_BETWEEN_SEARCHES = 50_000


@contextmanager
def starting_up() -> Iterator[None]:
    """For a process's own imports. It changes the whole process, so the SDK never uses it."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(NEW_OBJECTS_BETWEEN_SEARCHES, 2, 2)
        gc.enable()
