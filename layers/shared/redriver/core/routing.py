"""Which of a retry queue's interfaces a message belongs to."""

from collections.abc import Sequence

from redriver.core.conditions import all_hold
from redriver.core.failure import Failure
from redriver.core.policy import Interface
from redriver.core.queue_names import may_be_same_queue
from redriver.core.text import one_line


def route(failure: Failure, candidates: Sequence[Interface]) -> Interface | None:
    """None where the answer would be a guess: a message sent to the wrong queue is worse than one parked."""
    origin = failure.arrival.origin
    matched = [each for each in candidates if each.match and all_hold(each.match, failure)]
    open_to_all = [each for each in candidates if not each.match]
    if origin:
        from_origin = [each for each in candidates if may_be_same_queue(each.source_queue, origin)]
        for each in (*matched, *open_to_all):
            if each in from_origin:
                return each
        if len(from_origin) == 1:
            return from_origin[0]
        # A direct target has no source queue to compare.
        open_to_all = [each for each in open_to_all if each.target]
    if matched:
        return matched[0]
    for each in candidates:
        if failure.stamp and failure.stamp.interface == each.name:
            return each
    only = open_to_all[0] if len(open_to_all) == 1 else None
    return only if only and not only.shares_with_strangers else None


def why_unmatched(failure: Failure) -> str:
    if origin := failure.arrival.origin:
        return f"unknown origin: no interface on this retry queue has the source {one_line(origin, 160)}"
    return "unknown origin: no single interface on this retry queue matches the message"
