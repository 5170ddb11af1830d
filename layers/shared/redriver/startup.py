"""Settings for a whole process, which make it start and run faster."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

# Above what the batches in hand amount to. By default a search starts after a few hundred new objects.
NEW_OBJECTS_BETWEEN_SEARCHES = 50_000


@contextmanager
def starting_up() -> Iterator[None]:
    """Goes around a process's own imports, which the cycle collector then never searches. Not for the SDK."""
    # pydantic would read the metadata of every installed package, in search of plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(NEW_OBJECTS_BETWEEN_SEARCHES, 2, 2)
        gc.enable()
