"""Sending a lost message again, from the copy that its producer kept."""

from redriver.core import documents, sla
from redriver.core.errors import BrokerError, ConfigError, NotFoundError, RedriverError
from redriver.core.failure import Failure
from redriver.core.policy import Interface
from redriver.core.receipts import copy_key
from redriver.core.records import Entry, Story
from redriver.core.text import digest, one_line
from redriver.core.tracking_records import Link, Track
from redriver.ports import Total
from redriver.services import audit
from redriver.services.books import Books
from redriver.services.breakers import refresh_signals
from redriver.services.changes import Changes
from redriver.services.drain import Drain, Limits
from redriver.services.following import start_in_stack
from redriver.services.lookup import state_of
from redriver.services.replay import Origin, start_generation
from redriver.services.run import Run

WAIT_SECONDS = 300
STACK_SECONDS = 30


def resend(
    run: Run,
    by: audit.Operator | None,
    tracking_id: str,
    interface_name: str | None,
    *,
    force: bool,
    here: bool,
) -> Entry | None:
    """Returns the message's entry as it then stands. With no operator it only checks that it could."""
    interface, failure = _find_copy(run, tracking_id, interface_name)
    if here and not run.gate.is_usable(interface):
        raise BrokerError(run.tally.problems[-1])
    entry_id = digest(tracking_id, "resend", run.id)

    def plan(changes: Changes) -> Entry:
        books = Books(run, changes)
        if staged := changes.get(Entry, Entry.key_for(entry_id)):
            return staged
        track, story = _records(changes, interface.name, tracking_id)
        if not force:
            _refuse_unless_lost(track, story, books.now)
        story = story or Story(
            id=entry_id, interface=interface.name, at=books.now, started_at=books.now, tracking_id=tracking_id
        )
        changes.count(Total(interface.name, "resends"), 1)
        origin = Origin(entry_id, "(resend)", "from the producer's copy")
        return start_generation(run, books, story, interface, failure, origin)

    if not force:
        _refuse_unless_lost(
            *_records(Changes(run.stack.ledger), interface.name, tracking_id), run.clock.now()
        )
    if by is None:
        return None
    audit.record(run.stack, by, "resend", {"interface": interface.name, "as": entry_id, "force": force})
    entry = run.transact(plan)
    if here:
        refresh_signals(run)
        Drain(run, Limits(WAIT_SECONDS, stays=False), lambda: run.config).release_only([entry])
    waits_until = run.clock.now() + STACK_SECONDS if not here and start_in_stack(run) else 0
    while True:
        entry = Changes(run.stack.ledger).get(Entry, entry.key) or entry
        if entry.state != "held" or run.clock.now() >= waits_until:
            return entry
        run.clock.sleep(1)


def _records(changes: Changes, interface: str, tracking_id: str) -> tuple[Track | None, Story | None]:
    track = changes.get(Track, Track.key_for(interface, tracking_id))
    link = changes.get(Link, Link.key_for(interface, tracking_id))
    return track, changes.get(Story, Story.key_for(link.message_id)) if link else None


def _find_copy(run: Run, tracking_id: str, only: str | None) -> tuple[Interface, Failure]:
    found = []
    for interface in run.config.interfaces.values():
        if only in (None, interface.name):
            key = copy_key(interface.name, tracking_id)
            try:
                document = documents.load(run.stack.bucket.get(key), key)
            except NotFoundError:
                continue
            found.append(
                (interface, Failure(documents.read_arrival(document, key), interface.policy.reading))
            )
    if len(found) > 1:
        raise ConfigError(
            f"{', '.join(each.name for each, _ in found)} each have a copy: choose with --interface"
        )
    if not found:
        raise NotFoundError(
            f"there is no copy of '{one_line(tracking_id, 64)}': its producer kept none, or it has expired"
        )
    return found[0]


def _refuse_unless_lost(track: Track | None, story: Story | None, now: float) -> None:
    last = story.history[-1] if story else None
    if last and last.outcome == "parked":
        raise RedriverError(f"it is parked, not lost: use `redriver replay {last.entry}`, or --force")
    if last and last.outcome == "held":
        raise RedriverError("it is held for a retry, not lost; --force sends it anyway")
    if last and (state := state_of(last, now)) in ("in_flight", "discarded"):
        raise RedriverError(f"it is {state.replace('_', ' ')}, not lost; --force sends it anyway")
    if track is None:
        raise RedriverError(
            "it has no open SLA record, so it may be done; see `redriver trace`, or use --force"
        )
    if sla.is_reached(track.stages, "processed") or (last and last.outcome == "recovered"):
        raise RedriverError("it has been processed; --force sends it anyway")
