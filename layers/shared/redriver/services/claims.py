"""Leasing held messages. Pauses, breakers and allowances are checked in the same transaction."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from redriver.core.breaker import after_sending, lets_through
from redriver.core.copying import replace
from redriver.core.decide import Decision, past_max_age
from redriver.core.errors import (
    ContentionError,
    DamagedItemError,
    FormatError,
    NewerFormatError,
    RedriverError,
    StoreError,
)
from redriver.core.expected import CLOCK_SKEW_SECONDS
from redriver.core.flow import Verdict
from redriver.core.flow_records import Breaker, Probe, Valve
from redriver.core.keys import Key
from redriver.core.message import Arrival
from redriver.core.policy import Interface
from redriver.core.records import Entry, Group, Step
from redriver.services import groups, objects
from redriver.services.books import Books, records_of
from redriver.services.changes import Changes, Known
from redriver.services.faults import internal_error
from redriver.services.gate import RETRY_SECONDS
from redriver.services.run import Run

LEASE_SECONDS = 30
# For the gate's retries, and for another worker whose clock is ahead.
SEND_MARGIN_SECONDS = RETRY_SECONDS + CLOCK_SKEW_SECONDS
REJECTED = "(rejected)"
REMOVED = Decision("park", "(removed)", "its interface was removed from the configuration")


@dataclass(slots=True)
class Claim:
    entry: Entry
    history: tuple[Step, ...]
    park: Decision | None
    arrival: Arrival | None = None
    sent: bool = False
    verdict: Verdict | None = None
    stuck: bool = False
    known: Known = field(default_factory=dict)
    """Its records, as the claim left them."""

    @property
    def key(self) -> Key:
        return candidate_key(self.entry)

    @property
    def is_sendable(self) -> bool:
        return self.arrival is not None and self.park is None

    def has_time(self, now: float) -> bool:
        """Past its lease another worker may send the message, and then the next of its group."""
        return now + SEND_MARGIN_SECONDS <= self.entry.due_at

    def give_up(self, run: Run, error: Exception) -> None:
        run.tally.error(self.entry.interface, error)
        self.park, self.stuck = None, not self.sent

    def set_aside(self, run: Run, error: Exception) -> None:
        run.tally.error(self.entry.interface, error)
        self.park, self.sent, self.verdict = internal_error(error), False, None


@dataclass(slots=True)
class Claimed:
    claims: list[Claim] = field(default_factory=list)
    stuck: list[Key] = field(default_factory=list)
    """Candidates that this run can do nothing about."""


@dataclass(frozen=True, slots=True)
class Making:
    """For candidates that are first held in the very transaction that claims them."""

    reads: Sequence[Key]
    hold: Callable[[Books], Mapping[Key, Arrival]]
    """Returns the messages that it has held."""


def candidate_key(entry: Entry) -> Key:
    return Group.key_for(entry.group) if entry.group else entry.key


def untried_among(run: Run, candidates: Sequence[Key]) -> list[Key]:
    """Those whose message has not failed a retry."""
    changes = Changes(run.stack.ledger)
    heads = _heads(changes, candidates)
    untried = {each.key for each in changes.readable(Entry, heads.values()) if not each.counted}
    return [key for key, head in heads.items() if head in untried]


def _heads(changes: Changes, candidates: Sequence[Key]) -> dict[Key, Key]:
    """The entry that each stands for."""
    of_groups = {group.key: Entry.key_for(group.head) for group in changes.readable(Group, candidates)}
    return {key: of_groups.get(key, key) for key in candidates}


def claim(
    run: Run,
    names: set[str],
    candidates: Sequence[Key],
    *,
    lease_seconds: float = LEASE_SECONDS,
    to_send: bool = True,
    making: Making | None = None,
) -> Claimed:
    """Takes up to a batch of entries and groups of the named interfaces: one message from each group.

    Without `to_send` it takes only those that must be parked.
    """
    known = [run.config.interfaces[name] for name in sorted(names) if name in run.config.interfaces]
    usable = {each.name for each in known if to_send and run.gate.is_usable(each)}
    if to_send and len(known) == len(names) and not (usable or making):
        return Claimed()
    signal_keys = [key for each in known for key in (Valve(each.name).key, Breaker(each.breaker_name).key)]
    owner = secrets.token_hex(8)

    def plan(changes: Changes) -> tuple[Claimed, Changes]:
        changes.load([*candidates, *signal_keys, *(making.reads if making else ())])
        leasing = _Leasing(run, Books(run, changes), owner, lease_seconds, usable)
        found = _make_and_claim(leasing, making, candidates) if making else _claim_all(leasing, candidates)
        return found, changes

    try:
        claimed, changes = run.transact(plan, is_batch=True)
    except ContentionError:
        if making:
            raise
        # Other workers are busy with these very messages, or their groups.
        return Claimed()
    run.signals.valves.update({each.interface: each for each in changes.readable(Valve, signal_keys)})
    run.signals.breakers.update({each.name: each for each in changes.readable(Breaker, signal_keys)})
    for each in claimed.claims:
        each.known = changes.known(records_of(each.entry))
        if each.entry.payload:
            _load(run, each)
    run.each(lambda each: _load(run, each), [each for each in claimed.claims if not each.entry.payload])
    return claimed


@dataclass(frozen=True, slots=True)
class _Leasing:
    run: Run
    books: Books
    owner: str
    seconds: float
    usable: set[str]


def _make_and_claim(leasing: _Leasing, making: Making, candidates: Sequence[Key]) -> Claimed:
    """Leaves alone what another worker has made: it may have a place in a group to wait for."""
    made = making.hold(leasing.books)
    entries = leasing.books.changes.readable(Entry, candidates)
    ours = [each.key for each in entries if each.key in made or each.lease_owner == leasing.owner]
    claimed = _claim_all(leasing, ours)
    for each in claimed.claims:
        each.arrival = made.get(each.entry.key)
    return claimed


def _claim_all(leasing: _Leasing, candidates: Sequence[Key]) -> Claimed:
    changes, claimed = leasing.books.changes, Claimed()
    heads = _heads(changes, candidates)
    entries = changes.readable(Entry, heads.values())
    changes.load(key for entry in entries if entry.state == "held" for key in records_of(entry))
    for key in candidates:
        try:
            with changes.all_or_nothing():
                entry = changes.get(Entry, heads[key])
                if entry is None or entry.state != "held":
                    _pass_over_head(leasing, key, entry)
                elif leased := _lease_or_set_aside(leasing, entry):
                    claimed.claims.append(leased)
                elif entry.interface not in leasing.run.config.interfaces:
                    claimed.stuck.append(key)
        except FormatError as error:
            if not isinstance(error, DamagedItemError):
                leasing.run.tally.error(None, error)
            claimed.stuck.append(key)
    return claimed


def _pass_over_head(leasing: _Leasing, key: Key, head: Entry | None) -> None:
    """A group outlasts its head only after damage. If it has just moved on, the commit conflicts."""
    changes = leasing.books.changes
    for group in changes.readable(Group, [key]):
        if head is None:
            leasing.run.tally.error(group.interface, DamagedItemError(Entry.key_for(group.head)))
        groups.move_on(changes, group)


def _lease_or_set_aside(leasing: _Leasing, entry: Entry) -> Claim | None:
    try:
        with leasing.books.changes.all_or_nothing():
            return _lease(leasing, entry)
    except RedriverError:
        raise
    except Exception as error:
        leasing.run.tally.error(entry.interface, error)
        return _lease_for(leasing, entry, internal_error(error))


def _lease(leasing: _Leasing, entry: Entry) -> Claim | None:
    interface = leasing.run.config.interfaces.get(entry.interface)
    park = past_max_age(entry.started_at, leasing.books.now, interface.policy) if interface else REMOVED
    return _lease_for(leasing, entry, park)


def _lease_for(leasing: _Leasing, entry: Entry, park: Decision | None) -> Claim | None:
    """To send it, unless there is a reason to park it."""
    run, books = leasing.run, leasing.books
    interface = run.config.interfaces.get(entry.interface)
    if entry.lease_owner == leasing.owner:
        # Our commit went through, and its reply was lost.
        return Claim(entry, books.story(entry).history, park)
    if books.now < (entry.due_at if interface else entry.lease_until or 0):
        return None
    # Held since this run began: by a newer run, whose configuration has an interface that ours lacks.
    if interface is None and entry.step.at > run.started_at:
        return None
    step = replace(entry.step, outcome="held")
    if interface and not park:
        passage = _pass(books, interface, entry) if interface.name in leasing.usable else None
        if passage is None:
            return None
        step = replace(step, outcome="not_seen_again", probe=passage.is_probing or None)
    leased = replace(entry, step=step, lease_until=books.now + leasing.seconds, lease_owner=leasing.owner)
    if entry.lease_owner:
        books.sending_again(entry)
    books.write(leased, was=entry.step.outcome)
    return Claim(leased, books.story(leased).history, park)


def _pass(books: Books, interface: Interface, entry: Entry) -> Breaker | None:
    """Returns the breaker that let the message through, or None if it must wait."""
    changes, flow = books.changes, interface.flow
    valve = changes.get(Valve, Valve(interface.name).key) or Valve(interface.name)
    closed = Breaker(interface.breaker_name)
    breaker = (changes.get(Breaker, closed.key) if flow.breaker else None) or closed
    if (
        valve.paused
        or (flow.has_allowance and valve.allowance_at(books.now) <= 0)
        or not lets_through(breaker, books.now, is_untried=not entry.counted)
    ):
        return None
    if flow.has_allowance:
        changes.put(replace(valve, allowance=valve.allowance - 1, used_at=books.now))
    if flow.breaker and breaker.state != "closed":
        send = Probe(interface.name, entry.message_id, entry.id, books.now)
        changes.put(after_sending(breaker, flow.breaker, send, is_untried=not entry.counted))
    return breaker


def _load(run: Run, claim: Claim) -> None:
    try:
        claim.arrival = claim.arrival or objects.load_arrival(run.stack.bucket, claim.entry)
    except (NewerFormatError, StoreError) as error:
        claim.give_up(run, error)
    except Exception as error:
        run.tally.error(claim.entry.interface, error)
        claim.park = objects.without_body(claim.entry, error)
