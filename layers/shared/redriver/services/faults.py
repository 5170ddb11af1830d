"""Keeping an unforeseen exception to the one message that causes it."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from redriver.core.decide import Decision
from redriver.core.errors import RedriverError
from redriver.services.tally import cause_of

INTERNAL_ERROR = "(internal-error)"
ItemT = TypeVar("ItemT")


def isolating(
    batch: Sequence[ItemT],
    work: Callable[[Sequence[ItemT]], object],
    set_aside: Callable[[ItemT, Exception], object],
) -> None:
    """If the batch raises, each item goes alone, so `work` must be safe to repeat."""
    try:
        if batch:
            work(batch)
    except RedriverError:
        raise
    except Exception as error:
        if len(batch) == 1:
            set_aside(batch[0], error)
        else:
            for item in batch:
                isolating([item], work, set_aside)


def internal_error(error: Exception) -> Decision:
    return Decision("park", INTERNAL_ERROR, f"Redriver could not handle it: {cause_of(error)}")
