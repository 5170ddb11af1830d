"""Sending parked messages again. Each becomes a held message that is due now, so a crash loses nothing."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

from redriver.core import expected
from redriver.core.errors import BrokerError, ConfigError, FormatError, NotFoundError, RedriverError
from redriver.core.failure import Failure
from redriver.core.policy import UNMATCHED, Interface
from redriver.core.queue_names import may_be_same_queue
from redriver.core.records import Entry, Group, Step, Story, Track
from redriver.core.routing import route
from redriver.core.text import digest
from redriver.ports import BATCH_SIZE, Total
from redriver.services import lookup, objects
from redriver.services.books import Books, moved, records_of
from redriver.services.breakers import refresh_signals
from redriver.services.changes import Changes
from redriver.services.claims import candidate_key
from redriver.services.drain import Drain, Limits
from redriver.services.receipts import put_track
from redriver.services.recording import group_of
from redriver.services.run import Run

STAGED_AT_ONCE = 1000
WAIT_SECONDS = 3600
REPLAYABLE = ("parked", "discarded")


@dataclass(slots=True)
class ReplayReport:
    replayed: int = 0
    queued: int = 0
    """Held behind their group, a pause or a breaker, for a later run to send."""
    failures: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class _Ready:
    entry: Entry
    failure: Failure
    interface: Interface


def replay_ids(run: Run, ids: Iterable[str]) -> ReplayReport:
    report = ReplayReport()
    entries: dict[str, Entry] = {}
    for wanted in dict.fromkeys(ids):
        try:
            _, entry = lookup.find(run.stack, wanted)
        except (NotFoundError, FormatError) as error:
            report.failures[wanted] = str(error)
            continue
        if entry and entry.state in REPLAYABLE:
            entries[entry.id] = entry
        else:
            report.failures[wanted] = "it is not parked"
    _replay(run, iter(entries.values()), report)
    return report


def replay_all(run: Run, interface: str | None) -> ReplayReport:
    report = ReplayReport()

    def parked_before_now() -> Iterator[Entry]:
        for entry in lookup.listed(run.stack, "parked", interface):
            if isinstance(entry, FormatError):
                report.failures[f"unreadable-{len(report.failures) + 1}"] = str(entry)
            # One that fails and parks again during the replay is not sent round once more.
            elif entry.at <= run.started_at:
                yield entry

    _replay(run, parked_before_now(), report)
    return report


def _replay(run: Run, entries: Iterator[Entry], report: ReplayReport) -> None:
    def prepare(entry: Entry) -> _Ready | None:
        try:
            return _prepare(run, entry)
        except RedriverError as error:
            report.failures[entry.id] = str(error)
            return None

    staged: dict[str, Entry] = {}
    while batch := list(islice(entries, BATCH_SIZE)):
        ready = [each for each in run.each(prepare, batch) if each]
        staged |= _stage(run, ready)
        report.failures |= {
            each.entry.id: "it is not parked" for each in ready if each.entry.id not in staged
        }
        if len(staged) >= STAGED_AT_ONCE:
            send_staged(run, staged, report)
            staged = {}
    send_staged(run, staged, report)


def _prepare(run: Run, entry: Entry) -> _Ready:
    failure = Failure(objects.load_arrival(run.stack.bucket, entry))
    arrival = failure.arrival
    interface = run.config.interfaces.get(entry.interface)
    if entry.interface == UNMATCHED:
        candidates = [
            each
            for each in run.config.interfaces.values()
            if each.broker == arrival.broker and may_be_same_queue(each.retry_queue, arrival.queue)
        ]
        interface = route(failure, candidates)
    if interface is None:
        wanted = "that matches it" if entry.interface == UNMATCHED else f"named {entry.interface}"
        raise ConfigError(f"it stays parked until the configuration has an interface {wanted}")
    if not run.gate.is_usable(interface):
        raise BrokerError(f"it stays parked: the destination of {interface.name} cannot be used")
    return _Ready(entry, failure, interface)


def _stage(run: Run, ready: list[_Ready]) -> dict[str, Entry]:
    """Returns the new held entries, by the id of the parked one."""

    def plan(changes: Changes) -> dict[str, Entry]:
        books = Books(run, changes)
        changes.load(key for each in ready for key in records_of(each.entry))
        staged = {each.entry.id: _stage_one(run, books, each) for each in ready}
        return {parked_id: entry for parked_id, entry in staged.items() if entry}

    return run.transact(plan)


def _stage_one(run: Run, books: Books, ready: _Ready) -> Entry | None:
    changes, failure, interface = books.changes, ready.failure, ready.interface
    entry_id = digest(ready.entry.id, "replay")
    old = changes.get(Entry, ready.entry.key)
    if old is None or old.state not in REPLAYABLE:
        # Ours if the commit went through and its reply was lost.
        staged = changes.get(Entry, Entry.key_for(entry_id))
        return staged if staged and staged.step.run == run.id else None
    books.write(moved(old, "replayed", "replayed", books.now), was=old.step.outcome)
    story = books.story(old)
    if interface.name != story.interface:
        story = Story(id=entry_id, interface=interface.name, at=books.now, started_at=books.now)
    story = replace(story, business_ids=old.business_ids, tracking_id=old.tracking_id)
    changes.count(Total(interface.name, "replays"), 1)
    reason = f"replay of {old.id}"
    return start_generation(
        run, books, story, interface, failure, entry_id, "(replay)", reason, old.object_key
    )


def start_generation(
    run: Run,
    books: Books,
    story: Story,
    interface: Interface,
    failure: Failure,
    entry_id: str,
    rule: str,
    reason: str,
    replay_of: str | None = None,
) -> Entry:
    """Holds the message, due now, with a fresh retry budget."""
    story = replace(
        story, generation=story.generation + 1, redrives=0, credit=failure.retry_count, started_at=books.now
    )
    step = Step(
        entry=entry_id,
        at=books.now,
        outcome="held",
        generation=story.generation,
        attempt=0,
        failures=0,
        rule=rule,
        reason=reason,
        due_at=books.now,
        run=run.id,
    )
    entry = Entry(
        message_id=story.id,
        interface=interface.name,
        state="held",
        step=step,
        at=books.now,
        started_at=story.started_at,
        credit=story.credit,
        body_hash=failure.body_hash,
        match_key=expected.match_key(interface.name, interface.policy, failure, failure.body_hash),
        business_ids=story.business_ids,
        tracking_id=story.tracking_id,
        group=group_of(interface, failure),
        replay_of=replay_of,
    )
    books.changes.put(story)
    track = (
        books.changes.get(Track, Track.key_for(interface.name, story.tracking_id))
        if story.tracking_id
        else None
    )
    if track and track.outcome == "breached":
        # It was reported as parked or lost. If it goes missing now, that is news.
        put_track(run, books.changes, replace(track, reported={}, restarted_at=books.now))
    books.hold(entry, failure.arrival, was=None)
    return entry


def send_staged(run: Run, staged: dict[str, Entry], report: ReplayReport) -> None:
    """They go out as any held message does, within the same limits."""
    if not staged:
        return
    refresh_signals(run)
    limits = Limits(run.clock.now() - run.started_at + WAIT_SECONDS, stays=False)
    Drain(run, limits, lambda: run.config).release_only(staged.values())
    _read_back(run, staged, report)


def _read_back(run: Run, staged: dict[str, Entry], report: ReplayReport) -> None:
    changes = Changes(run.stack.ledger)
    changes.load(key for entry in staged.values() for key in (entry.key, candidate_key(entry)))
    for parked_id, staged_entry in staged.items():
        entry = changes.get(Entry, staged_entry.key) or staged_entry
        group = changes.get(Group, Group.key_for(entry.group)) if entry.group else None
        if entry.state == "released":
            report.replayed += 1
        elif entry.state != "held":
            report.failures[parked_id] = f"parked again as {entry.id}: {entry.step.reason}"
        elif entry.lease_owner or (group and group.head != entry.id) or _is_throttled(run, entry.interface):
            report.queued += 1
        else:
            report.failures[parked_id] = f"not sent yet: it is held as {entry.id}, and the drain will send it"


def _is_throttled(run: Run, name: str) -> bool:
    interface = run.config.interfaces[name]
    return (
        run.signals.is_stopped(interface, run.clock.now())
        or run.signals.has_no_allowance(interface, run.clock.now())
        or run.signals.breaker(interface).state != "closed"
    )
