"""Releasing held messages: lease, send, and only then let go."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from redriver.core.decide import Decision, past_max_age
from redriver.core.errors import FormatError, NotFoundError, StoreError
from redriver.core.message import Arrival, Refusal
from redriver.core.records import Entry, Group, Key, Slot, Step
from redriver.services import objects
from redriver.services.books import Books, moved, parked, records_of
from redriver.services.intake import outgoing, unsendable
from redriver.services.run import Run
from redriver.services.tally import log

LEASE_SECONDS = 30
REMOVED = Decision("park", "(removed)", "its interface was removed from the configuration")


@dataclass(slots=True)
class Release:
    """What became of the candidates."""

    sent: list[str] = field(default_factory=list)
    parked: list[str] = field(default_factory=list)
    due_again: list[Key] = field(default_factory=list)
    """Groups whose next message is due too."""
    stuck: list[Key] = field(default_factory=list)
    """Candidates that this run can do nothing about."""


@dataclass(slots=True)
class _Claim:
    entry: Entry
    history: tuple[Step, ...]
    park: Decision | None
    arrival: Arrival | None = None
    sent: bool = False
    stuck: bool = False

    def give_up(self, run: Run, error: Exception) -> None:
        run.tally.error(self.entry.interface, error)
        self.park, self.stuck = None, not self.sent


def candidate_key(entry: Entry) -> Key:
    return Group.key_for(entry.group) if entry.group else entry.key


def release(run: Run, interface_name: str, candidates: Sequence[Key]) -> Release:
    """Takes up to a batch of entries and groups of one interface: one message from each group."""
    interface = run.config.interfaces.get(interface_name)
    if interface and run.gate.admit(interface) is None:
        return Release()
    owner = secrets.token_hex(8)
    claims, stuck = run.transact(lambda changes: _claim(run, Books(run, changes), candidates, owner))
    result = Release(stuck=stuck)
    if not claims:
        return result
    run.each(lambda claim: _load(run, claim), claims)

    # Past its lease another worker may have sent the message and the next of its group.
    ready = [
        (claim, outgoing(claim.entry, claim.arrival, settles=False))
        for claim in claims
        if claim.arrival and not claim.park and run.clock.now() < claim.entry.due_at
    ]
    refusals: dict[str, Refusal] = (
        run.gate.send(interface, [message for _, message in ready]) if interface else {}
    )
    for claim, message in ready:
        refusal = refusals.get(message.id)
        claim.sent = refusal is None
        claim.park = unsendable(refusal) if refusal and refusal.permanent else None
    run.tally.add(interface_name, "redriven", len(ready) - len(refusals))

    run.each(
        lambda claim: _store_objects(run, claim),
        [each for each in claims if each.park or each.entry.replay_of],
    )
    result.stuck += [candidate_key(claim.entry) for claim in claims if claim.stuck]
    finished = run.transact(lambda changes: _finish(Books(run, changes), claims, owner, result))
    result.sent = [claim.entry.id for claim in claims if claim.sent]
    result.parked = [claim.entry.id for claim in finished if not claim.sent]
    run.tally.add(interface_name, "parked", len(result.parked))
    log.info("held messages released", extra={"sent": result.sent, "parked": result.parked})
    run.each(
        lambda claim: _drop_payload(run, claim.entry), [each for each in finished if not each.entry.payload]
    )
    return result


def _claim(run: Run, books: Books, candidates: Sequence[Key], owner: str) -> tuple[list[_Claim], list[Key]]:
    changes = books.changes
    heads = {group.key: Entry.key_for(group.head) for group in changes.readable(Group, candidates)}
    entries = changes.readable(Entry, [heads.get(key, key) for key in candidates])
    changes.load(key for entry in entries if entry.state == "held" for key in records_of(entry))
    claims, stuck = [], []
    for key in candidates:
        try:
            with changes.all_or_nothing():
                entry = changes.get(Entry, heads.get(key, key))
                if entry is None or entry.state != "held":
                    continue
                if claim := _lease(run, books, entry, owner):
                    claims.append(claim)
                elif entry.interface not in run.config.interfaces:
                    stuck.append(key)
        except FormatError as error:
            run.tally.error(None, error)
            stuck.append(key)
    return claims, stuck


def _lease(run: Run, books: Books, entry: Entry, owner: str) -> _Claim | None:
    interface = run.config.interfaces.get(entry.interface)
    # Our own lease is there already if the commit went through and its reply was lost.
    if entry.lease_owner != owner:
        if books.now < (entry.due_at if interface else entry.lease_until or 0):
            return None
        # Held since this run began: by a newer run, whose configuration has an interface that ours lacks.
        if interface is None and entry.step.at > run.started_at:
            return None
    park = past_max_age(entry.started_at, books.now, interface.policy) if interface else REMOVED
    step = replace(entry.step, outcome="held" if park else "not_seen_again")
    leased = replace(entry, step=step, lease_until=books.now + LEASE_SECONDS, lease_owner=owner)
    books.write(leased, was=entry.step.outcome)
    return _Claim(leased, books.story(leased).history, park)


def _load(run: Run, claim: _Claim) -> None:
    try:
        claim.arrival = objects.load_arrival(run.stack.bucket, claim.entry)
    except (NotFoundError, FormatError, StoreError) as error:
        claim.give_up(run, error)


def _store_objects(run: Run, claim: _Claim) -> None:
    """Before the ledger lets go, so that the bucket never lags behind it."""
    bucket, now = run.stack.bucket, run.clock.now()
    try:
        if claim.park and claim.arrival:
            entry = parked(claim.entry, claim.park, now)
            history = [entry.step if step.entry == entry.id else step for step in claim.history]
            bucket.create(objects.parked_key(entry), objects.parked_object(entry, history, claim.arrival))
        if claim.park or claim.sent:
            objects.mark_replayed(bucket, claim.entry, now)
    except StoreError as error:
        claim.give_up(run, error)


def _finish(books: Books, claims: list[_Claim], owner: str, result: Release) -> list[_Claim]:
    """Returns the claims whose messages have left the ledger."""
    changes = books.changes
    group_keys = [Group.key_for(claim.entry.group) for claim in claims if claim.entry.group]
    changes.load([*group_keys, *(key for claim in claims for key in records_of(claim.entry))])
    waiting = changes.readable(Group, group_keys)
    changes.load(Slot.key_for(group.id, group.front) for group in waiting if group.front < group.back)
    finished = []
    for claim in claims:
        entry = changes.get(Entry, claim.entry.key)
        if entry is None or entry.state != "held":
            if claim.sent or (claim.park and entry and entry.state == "parked"):
                finished.append(claim)
        elif claim.sent:
            books.write(moved(entry, "released", "not_seen_again", books.now), was=entry.step.outcome)
            finished.append(claim)
        elif entry.lease_owner == owner and claim.park:
            books.write(parked(entry, claim.park, books.now), was=entry.step.outcome)
            finished.append(claim)
        elif entry.lease_owner == owner:
            # Due now puts it behind the others that are overdue, so it cannot keep them waiting.
            unsent = moved(entry, "held", "held", entry.at)
            books.write(replace(unsent, lease_until=books.now), was=entry.step.outcome)
    advanced = [candidate_key(claim.entry) for claim in finished if claim.entry.group]
    result.due_again = [group.key for group in changes.readable(Group, advanced) if group.due_at <= books.now]
    return finished


def _drop_payload(run: Run, entry: Entry) -> None:
    try:
        run.stack.bucket.delete(objects.held_key(entry))
    except StoreError as error:
        run.tally.error(entry.interface, error)
