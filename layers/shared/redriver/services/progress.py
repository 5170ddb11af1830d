"""How long work tells a front end where it is."""

from collections.abc import Callable, Iterator
from typing import TypeAlias, TypeVar

Progress: TypeAlias = Callable[[str, int, int | None], None]
"""Takes the stage, how much of it is done, and its size where that is known."""
ItemT = TypeVar("ItemT")


def quiet(stage: str, done: int, total: int | None) -> None:
    """For a caller with nobody to tell."""


def reported(items: list[ItemT], size: int, stage: str, progress: Progress) -> Iterator[list[ItemT]]:
    """Batches, each reported once its turn is over."""
    for start in range(0, len(items), size):
        yield items[start : start + size]
        progress(stage, min(start + size, len(items)), len(items))
