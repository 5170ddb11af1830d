"""Setting a damaged ledger item aside, and rebuilding what depends on it from the rest."""

import re
from collections.abc import Iterable
from dataclasses import replace

from redriver.core.decide import Decision
from redriver.core.errors import DamagedItemError, FormatError, NewerFormatError, NotFoundError
from redriver.core.flow_records import Valve
from redriver.core.job_records import JOBS, ActiveJob
from redriver.core.keys import REGISTRY, Key, places_of
from redriver.core.message import STAMP, Arrival
from redriver.core.policy import UNMATCHED
from redriver.core.records import CHANNELS, AlertTimer, Damaged, Entry, Group, Lane, Outcome, Slot, Story
from redriver.core.text import iso_time
from redriver.ports import Total
from redriver.services import objects, reindex
from redriver.services.books import Books, bare_entry, parked
from redriver.services.changes import Changes
from redriver.services.run import Run

# An index that still lacks a message after this long will never have it.
INDEX_SETTLES_SECONDS = 60
MAX_IDS_TRIED = 20
_PARKED = "its message was parked"
_ID = re.compile("[0-9a-f]{24}")


def mend(run: Run, damage: DamagedItemError) -> bool:
    """False if the item must stay as it is for now."""
    try:
        outcome = run.transact(lambda changes: _mend(run, Books(run, changes), damage))
    except FormatError as error:
        run.tally.error(damage.remains.interface, error)
        return False
    what = outcome or "its group waits until the index shows which message it stood for"
    run.tally.error(damage.remains.interface, FormatError(f"{damage}: {what}"))
    if outcome == _PARKED:
        run.tally.add(damage.remains.interface, "parked")
    return outcome is not None


def _mend(run: Run, books: Books, damage: DamagedItemError) -> str | None:
    """What was done, in words. None if it must wait."""
    changes, key = books.changes, damage.key
    if not changes.is_still(damage):
        # By another worker, or by our own commit whose reply was lost. So the alarm is raised all the same.
        return "it has been dealt with"
    expires_at = books.now + run.stack.retention.counter_seconds
    copy = Damaged(key.partition, key.item, books.now, damage.remains.text, expires_at)
    earlier = next((each for each in changes.readable(Damaged, [copy.key]) if each.text == copy.text), None)
    changes.put(earlier or copy)
    if key.item == Group.kind or key.item.startswith(Slot.kind):
        has_waited = earlier is not None and books.now > earlier.at + INDEX_SETTLES_SECONDS
        return _mend_group(run, changes, damage, has_waited)
    changes.delete(key)
    if key.item == Entry.kind:
        return _mend_entry(run, books, damage)
    if key.item == Valve.kind:
        changes.put(Valve(key.partition.partition("#")[2], paused=True))
        return "it may have held a pause, so the interface is paused until `redriver resume`"
    if key.partition == REGISTRY:
        _mend_registry(changes, key)
    elif key.partition == JOBS:
        changes.load([ActiveJob(key.item).key])
        changes.delete(ActiveJob(key.item).key)
        return "the replay job has ended, and what it had not sent is still parked"
    elif damage.remains.interface and damage.remains.state == "breached":
        changes.count(Total(damage.remains.interface, "sla_breached"), -1)
    elif damage.remains.interface and damage.remains.is_due:
        changes.count(Total(damage.remains.interface, "sla_open"), -1)
    return "it was set aside"


def _mend_registry(changes: Changes, key: Key) -> None:
    """These say little more than their keys."""
    match key.item.split("#"):
        case ["lane", interface, priority]:
            changes.put(Lane(interface, priority))
        case ["alert", interface, name]:
            for channel in (each for each in CHANNELS if each == name):
                changes.put(AlertTimer(interface, channel))
        case ["job", job_id]:
            changes.put(ActiveJob(job_id))


def _mend_entry(run: Run, books: Books, damage: DamagedItemError) -> str:
    remains, entry_id = damage.remains, damage.key.partition
    if remains.state == "held" or remains.payload:
        _park_held(run, books, damage)
        return _PARKED
    if remains.state:
        stem = f"{remains.interface}/{iso_time(remains.at or 0)[:10]}/{entry_id}."
        if entry := reindex.entry_from_bucket(run, stem):
            books.write(entry, was=entry.step.outcome)
            return "it was rebuilt from the bucket"
    return "it was set aside"


def _park_held(run: Run, books: Books, damage: DamagedItemError) -> None:
    """What the item said of its message is lost, so an operator decides. Its group moves on by itself."""
    remains, entry_id = damage.remains, damage.key.partition
    entry = bare_entry(entry_id, remains.interface or UNMATCHED, remains.at or books.now)
    arrival, decision = None, Decision("park", objects.DAMAGED, "its ledger entry was damaged")
    try:
        arrival = objects.load_arrival(run.stack.bucket, replace(entry, payload=remains.payload))
    except NewerFormatError:
        raise
    except (NotFoundError, FormatError) as error:
        decision = objects.without_body(entry, error)
    entry = replace(entry, message_id=remains.story or entry_id)
    if (
        story := books.story(entry)
        if remains.story
        else _story_of(books.changes, entry_id, remains.text, arrival)
    ):
        entry = replace(
            entry,
            message_id=story.id,
            interface=story.interface,
            step=story.step(entry_id) or entry.step,
            started_at=story.started_at,
            match_key=story.match_key or entry.match_key,
            business_ids=story.business_ids,
            tracking_id=story.tracking_id,
        )
    entry = parked(entry, decision, books.now)
    was: Outcome = "not_seen_again" if remains.is_being_sent else "held"
    if arrival:
        books.keep(entry, arrival, was=was)
        return
    books.write(entry, was=was)
    if remains.payload:
        books.changes.objects[objects.held_key(entry)] = remains.payload


def _story_of(changes: Changes, entry_id: str, text: str, arrival: Arrival | None) -> Story | None:
    """An item that does not name its story may still have the id somewhere."""
    stamp = arrival.message.headers.get(STAMP) if arrival else None
    ids = list(dict.fromkeys([entry_id, *_ID.findall(stamp.text() if stamp else ""), *_ID.findall(text)]))
    stories = changes.readable(Story, map(Story.key_for, ids[:MAX_IDS_TRIED]))
    return next((each for each in stories if each.step(entry_id)), None)


def _mend_group(run: Run, changes: Changes, damage: DamagedItemError, has_waited: bool) -> str | None:
    """A group or a slot points at one held message: the oldest of the group at which nothing else does."""
    key, group_id = damage.key, damage.key.partition
    group = None if key.item == Group.kind else changes.get(Group, Group.key_for(group_id))
    items = [(each, stored.record) for each, stored in run.stack.ledger.partition(group_id)]
    positions = [Slot.position_of(each) for each, _ in items if each.item.startswith(Slot.kind)]
    pointed_at = {each.entry for _, each in items if isinstance(each, Slot)} | {group.head if group else ""}
    interface = group.interface if group else damage.remains.interface
    orphans = [each for each in _members(run, changes, group_id, interface) if each.id not in pointed_at]
    if key.item == Group.kind:
        # The newest belong to the damaged slots, and are not the head.
        damaged_slots = sum(each != key and isinstance(record, DamagedItemError) for each, record in items)
        orphans = orphans[: max(0, len(orphans) - damaged_slots)]
    if not (orphans or has_waited):
        return None
    # With no message to point at, it points at nothing, and the next claim moves the group on.
    entry = orphans[0] if orphans else bare_entry(group_id, interface or UNMATCHED, run.clock.now())
    changes.delete(key)
    if key.item == Group.kind:
        changes.put(
            Group(
                id=group_id,
                interface=entry.interface,
                priority=entry.priority,
                head=entry.id,
                due_at=entry.due_at,
                last_due_at=entry.due_at,
                front=min(positions, default=0),
                back=max(positions, default=-1) + 1,
            )
        )
    elif group:
        position = Slot.position_of(key)
        following = min((each for each in positions if each > position), default=group.back)
        slot = Slot(
            group=group_id, position=position, entry=entry.id, priority=entry.priority, due_at=entry.due_at
        )
        changes.put(slot if len(orphans) > 1 else replace(slot, skips_to=following))
    return "it was rebuilt from the group's held messages"


def _members(run: Run, changes: Changes, group_id: str, interface: str | None) -> Iterable[Entry]:
    after, before = places_of(interface)
    keys = []
    for each in run.stack.ledger.listed("held", after=after, before=before):
        if isinstance(each, DamagedItemError):
            # It may be the one that nothing points at any more. Asking for it has it mended first.
            changes.get(Entry, each.key)
        elif isinstance(each, Entry) and each.group == group_id:
            keys.append(each.key)
    held = (each for each in changes.readable(Entry, keys) if each.state == "held")
    # One that continues a failed call is new, and yet the head.
    return sorted(held, key=lambda each: each.first_entry is None)
