"""Recognising a redrive that comes back without its stamp."""

from itertools import pairwise

from redriver.core.copying import replace
from redriver.core.failure import Failure
from redriver.core.message import Arrival
from redriver.core.policy import Policy
from redriver.core.receipts import MAX_ID_LENGTH, TRACKING_ID
from redriver.core.records import Expected, OpenRedrive
from redriver.core.selectors import Selector
from redriver.core.text import digest, one_line

CLOCK_SKEW_SECONDS = 3
MAX_OPEN_REDRIVES = 24


def match_key(interface: str, policy: Policy, failure: Failure, body_hash: str) -> str:
    identity = failure.value(policy.identity) if policy.identity else None
    if not identity and failure.report.keeps_identity:
        identity = failure.report.identity
    return digest(interface, "identity", identity) if identity else digest(interface, "body", body_hash)


def could_be_return(redrive: OpenRedrive, arrival: Arrival, run: str) -> bool:
    if redrive.run == run and redrive.sent_at >= (arrival.enqueued_before or arrival.received_at):
        return False
    if arrival.enqueued_at is None:
        return redrive.visible_at <= (arrival.enqueued_before or arrival.received_at) + CLOCK_SKEW_SECONDS
    # A message that the broker moved keeps the time of our send, before any delay.
    earliest = redrive.sent_at if arrival.failed_at is None else redrive.visible_at
    return earliest <= arrival.enqueued_at + CLOCK_SKEW_SECONDS


def best_match(expected: Expected, failure: Failure, run: str) -> OpenRedrive | None:
    tracking_id = failure.value(Selector(TRACKING_ID))
    possible = [
        each
        for each in expected.redrives
        if could_be_return(each, failure.arrival, run)
        # Two ids prove two messages, however alike they are.
        and (
            each.tracking_id is None
            or tracking_id is None
            or each.tracking_id == one_line(tracking_id, MAX_ID_LENGTH)
        )
    ]
    return min(possible, key=lambda each: (each.attempt, each.sent_at), default=None)


def find(expected: Expected, message_id: str, generation: int, attempt: int) -> OpenRedrive | None:
    """The redrive that a stamp names, or else the merged ones that include it."""
    same_attempt = [each for each in expected.redrives if each.attempt == attempt]
    named = (each for each in same_attempt if (each.message_id, each.generation) == (message_id, generation))
    merged = (each for each in same_attempt if each.message_id is None)
    return next(named, None) or next(merged, None)


def used_up(expected: Expected, redrive: OpenRedrive) -> Expected:
    redrives = list(expected.redrives)
    position = redrives.index(redrive)
    redrives[position : position + 1] = [replace(redrive, copies=redrive.copies - 1)] * (redrive.copies > 1)
    return replace(expected, redrives=tuple(redrives))


def opened(expected: Expected, redrive: OpenRedrive) -> Expected:
    redrives = [*expected.redrives, redrive]
    if len(redrives) > MAX_OPEN_REDRIVES:
        # Many equal bodies: keep every count, and give up the link to the history of the closest two.
        redrives.sort(key=lambda each: (each.attempt, each.sent_at))
        low, high = min(pairwise(redrives), key=lambda pair: pair[1].attempt - pair[0].attempt)
        redrives.remove(low)
        redrives[redrives.index(high)] = _merged(low, high)
    return replace(expected, redrives=tuple(redrives))


def _merged(low: OpenRedrive, high: OpenRedrive) -> OpenRedrive:
    return OpenRedrive(
        message_id=None,
        generation=high.generation,
        attempt=high.attempt,
        credit=min(low.credit, high.credit),
        started_at=min(low.started_at, high.started_at),
        sent_at=min(low.sent_at, high.sent_at),
        visible_at=min(low.visible_at, high.visible_at),
        run=low.run,
        copies=low.copies + high.copies,
    )
