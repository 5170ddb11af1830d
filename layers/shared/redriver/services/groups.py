"""A group's waiting messages, as a sequence in the base table."""

from collections.abc import Sequence

from redriver.core.copying import replace
from redriver.core.errors import ConflictError
from redriver.core.records import Entry, Group, Slot
from redriver.services.changes import Changes


def join(changes: Changes, group_id: str, entry: Entry) -> float:
    """Queues the entry behind those waiting. Returns the earliest time at which it can go."""
    group = changes.get(Group, Group.key_for(group_id))
    if group is None:
        group = Group(
            id=group_id,
            interface=entry.interface,
            priority=entry.priority,
            head=entry.id,
            due_at=entry.due_at,
            last_due_at=entry.due_at,
        )
    else:
        changes.put(
            Slot(
                group=group_id,
                position=group.back,
                entry=entry.id,
                priority=entry.priority,
                due_at=entry.due_at,
            )
        )
        group = replace(group, back=group.back + 1, last_due_at=max(group.last_due_at, entry.due_at))
    changes.put(group)
    return group.last_due_at


def replace_head(changes: Changes, old: Entry, new: Entry) -> None:
    group = changes.get(Group, Group.key_for(old.group)) if old.group else None
    if group and group.head == old.id:
        changes.put(replace(group, head=new.id, last_due_at=max(group.last_due_at, new.due_at)))


def follow_head(changes: Changes, entry: Entry) -> None:
    """Keeps the group in step with its head: due when that is, and moving on once that has left."""
    group = changes.get(Group, Group.key_for(entry.group)) if entry.group else None
    if group is None or group.head != entry.id:
        return
    if entry.state == "held":
        changes.put(replace(group, due_at=entry.due_at, priority=entry.priority))
    else:
        move_on(changes, group)


def move_on(changes: Changes, group: Group) -> None:
    if group.front >= group.back:
        changes.delete(group.key)
    else:
        slot = changes.require(Slot, Slot.key_for(group.id, group.front), named_by=group.key)
        changes.delete(slot.key)
        front = slot.next_position
        changes.put(replace(group, head=slot.entry, priority=slot.priority, due_at=slot.due_at, front=front))


def leave(changes: Changes, entry: Entry, slots: Sequence[Slot]) -> None:
    """Takes a held entry out from any place in its group. `slots` are the group's, in order, as just read."""
    group = changes.get(Group, Group.key_for(entry.group)) if entry.group else None
    if group is None:
        return
    if group.head == entry.id:
        follow_head(changes, replace(entry, state="released"))
        return
    place = next((index for index, each in enumerate(slots) if each.entry == entry.id), None)
    if place is None:
        return
    own = changes.get(Slot, slots[place].key)
    if own and own.position == group.front:
        changes.put(replace(group, front=own.next_position))
    else:
        ahead = (changes.get(Slot, each.key) for each in reversed(slots[:place]))
        before = next(filter(None, ahead), None)
        if own is None or before is None:
            raise ConflictError(f"another worker has moved group {group.id} on")
        changes.put(replace(before, skips_to=own.next_position))
    changes.delete(own.key)
