"""The first step of intake: decide each failure of a batch, and record all decisions in one transaction."""

from dataclasses import dataclass, replace

from redriver.core.decide import Decision, decide
from redriver.core.errors import ConflictError, StoreError
from redriver.core.failure import Failure
from redriver.core.message import Arrival
from redriver.core.policy import UNMATCHED, Policy
from redriver.core.receipts import MAX_ID_LENGTH, TRACKING_ID
from redriver.core.records import Entry, EntryState, Group, Outcome, Step, Story
from redriver.core.routing import why_unmatched
from redriver.core.selectors import Selector
from redriver.core.text import digest, one_line
from redriver.ports import Total
from redriver.services.books import MAX_REASON_LENGTH, Books
from redriver.services.changes import Changes
from redriver.services.identity import Incoming, earlier_delivery, identify, read_ahead
from redriver.services.run import Run

MAX_ERROR_TYPE_LENGTH = 128
MAX_ERROR_TEXT_LENGTH = 400
MAX_BUSINESS_ID_LENGTH = 100
# A step this small keeps a batch in arrival order when it is listed or replayed.
_ORDER_SECONDS = 1e-6

_STATES: dict[str, tuple[EntryState, Outcome]] = {
    "redrive": ("redriving", "not_seen_again"),
    "hold": ("held", "held"),
    "park": ("parked", "parked"),
    "discard": ("discarded", "discarded"),
}


@dataclass(frozen=True, slots=True)
class Recorded:
    arrival: Arrival
    entry: Entry
    history: tuple[Step, ...]
    earliest_send_at: float | None = None
    """Set for a message that has just started to wait."""


def group_of(run: Run, interface: str, arrival: Arrival) -> str | None:
    """Told by name, not by asking the broker, so that order holds while the target is unreachable."""
    configured = run.config.interfaces.get(interface)
    if configured and configured.ordered and arrival.message.group is not None:
        return digest(interface, "group", arrival.message.group)
    return None


def record_batch(run: Run, batch: list[Incoming]) -> list[Recorded]:
    """Leaves out a message that cannot be recorded, and those behind it in its group."""
    targets = {each.name: run.gate.admit(each.interface) for each in batch if each.interface}
    group_ids = {each.id: group_of(run, each.name, each.failure.arrival) for each in batch}

    def plan(changes: Changes) -> tuple[list[Recorded], list[tuple[str, Exception]]]:
        books = Books(run, changes)
        group_keys = [Group.key_for(group) for group in group_ids.values() if group]
        read_ahead(books, batch, group_keys, run.id)
        recorded, errors, stuck_groups = [], [], set()
        for position, each in enumerate(batch):
            group, target = group_ids[each.id], targets.get(each.name)
            if group and group in stuck_groups:
                continue
            # An ordered message always passes through the ledger: that is the one place where order is kept.
            max_delay = target.max_delay_seconds if target and not group else None
            try:
                with changes.all_or_nothing():
                    known = _redelivery(books, each)
                    recorded.append(known or _record(run, books, each, position, group, max_delay))
            except (StoreError, ConflictError):
                raise
            except Exception as error:
                errors.append((each.name, error))
                stuck_groups.add(group)
        return recorded, errors

    recorded, errors = run.transact(plan)
    for interface, error in errors:
        run.tally.error(interface, error)
    return recorded


def _redelivery(books: Books, incoming: Incoming) -> Recorded | None:
    arrival = incoming.failure.arrival
    if entry := books.changes.get(Entry, Entry.key_for(incoming.id)):
        return Recorded(arrival, entry, books.story(entry).history)
    if found := earlier_delivery(books, incoming):
        story, step = found
        return Recorded(arrival, _entry(incoming, story, step, "redriving"), story.history)
    return None


def _record(
    run: Run, books: Books, incoming: Incoming, position: int, group: str | None, max_delay: float | None
) -> Recorded:
    failure = incoming.failure
    identity = identify(books, incoming, run.id)
    count = identity.count
    if incoming.name == UNMATCHED:
        decision = Decision("park", UNMATCHED, why_unmatched(failure))
    else:
        decision = decide(failure, count, incoming.policy, books.now, max_delay_seconds=max_delay)
    state, outcome = _STATES[decision.action]
    step = Step(
        entry=incoming.id,
        at=books.now + position * _ORDER_SECONDS,
        outcome=outcome,
        generation=count.generation,
        attempt=count.redrives + (decision.due_at is not None),
        failures=count.failures(failure),
        rule=decision.rule,
        reason=one_line("; ".join([decision.reason, *failure.notes]), MAX_REASON_LENGTH),
        error_type=_short(failure.error_type, MAX_ERROR_TYPE_LENGTH),
        error_text=_short(failure.error_text, MAX_ERROR_TEXT_LENGTH),
        due_at=decision.due_at,
        twin_of=identity.twin_of,
        run=run.id,
    )
    entry = _entry(incoming, identity.story, step, state)
    books.changes.put(identity.story)
    books.changes.count(Total(incoming.name, "failures"), 1)
    earliest_send_at = None
    if state == "held":
        entry = replace(entry, group=group)
        earliest_send_at = books.hold(entry, failure.arrival, was=None)
    elif state == "redriving":
        # A redelivery finds the story by its own id or its stamp. A fingerprint has been used up by then.
        books.write(entry, was=None, keep_entry=identity.by_fingerprint)
    else:
        entry = books.keep(entry, failure.arrival, was=None)
    return Recorded(failure.arrival, entry, books.story(entry).history, earliest_send_at)


def _entry(incoming: Incoming, story: Story, step: Step, state: EntryState) -> Entry:
    return Entry(
        message_id=story.id,
        interface=incoming.name,
        state=state,
        step=step,
        at=step.at,
        started_at=story.started_at,
        credit=story.credit,
        body_hash=incoming.failure.body_hash,
        match_key=incoming.match_key,
        tracking_id=_tracking_id(incoming, story),
        business_ids=story.business_ids | _business_ids(incoming.failure, incoming.policy),
    )


def _tracking_id(incoming: Incoming, story: Story) -> str | None:
    """The id that the message's receipts go by."""
    failure, policy = incoming.failure, incoming.policy
    found = failure.value(Selector(TRACKING_ID)) or story.tracking_id
    if not found and policy.sla.limits:
        # A broker keeps a message's id when it dead-letters it.
        moved_as = failure.arrival.broker_id if failure.arrival.origin else None
        found = (failure.value(policy.identity) if policy.identity else None) or moved_as
    return _short(found, MAX_ID_LENGTH)


def _business_ids(failure: Failure, policy: Policy) -> dict[str, str]:
    values = {name: failure.value(selector) for name, selector in policy.business_ids.items()}
    return {name: one_line(value, MAX_BUSINESS_ID_LENGTH) for name, value in values.items() if value}


def _short(text: str | None, limit: int) -> str | None:
    return one_line(text, limit) if text else None
