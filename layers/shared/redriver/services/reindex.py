"""Rebuilding parked and discarded entries from the bucket alone. What the table has is left as it is."""

import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from functools import partial

from redriver.core import documents, expected, times
from redriver.core.errors import DamagedItemError, FormatError, NotFoundError
from redriver.core.failure import Failure
from redriver.core.history import with_step
from redriver.core.records import AlertTimer, Entry, Outcome, Step, Story
from redriver.core.text import digest
from redriver.ports import Total
from redriver.services import audit, kept
from redriver.services.books import Books, moved
from redriver.services.changes import Changes
from redriver.services.erasing.targets import unfinished
from redriver.services.find import batches
from redriver.services.progress import Progress, quiet, side_by_side
from redriver.services.run import Run

# Each takes up to four of a transaction's 100 actions: entry, story, and two totals.
AT_ONCE = 20
# A drain writes an object just before it lists it, and is given this long to do so.
SETTLE_SECONDS = 10
_MOVE = re.compile(r"([0-9]{1,9})\.(discarded|restored)\.json")
# Steps that nothing can change, and that add nothing to the totals' balance.
_CLOSED = ("returned", "recovered", "replayed")


@dataclass(slots=True)
class ReindexReport:
    parked: int = 0
    discarded: int = 0
    already_listed: int = 0
    finished: int = 0
    """Replayed, decided again, past the retention of a discard, or being erased."""
    problems: list[str] = field(default_factory=list)


@dataclass(slots=True)
class _Objects:
    """What the bucket has of one entry."""

    id: str = ""
    key: str = ""
    is_replayed: bool = False
    moves: int = 0
    discard_marker: str | None = None


@dataclass(frozen=True, slots=True)
class _Rebuilt:
    entry: Entry
    earlier: tuple[Step, ...]


def reindex(run: Run, by: audit.Operator | None, progress: Progress = quiet) -> ReindexReport:
    """Without an operator it is a dry run."""
    if by:
        audit.record(run.stack, by, "reindex", {})
    progress("Listing the bucket", 0, None)
    found = _list(run)
    listed_at = run.clock.now()
    erasing = {each for targets in unfinished(run.stack.bucket).values() for each in targets.ids}
    wanted = [each for each in found if not each.is_replayed and each.id not in erasing]
    counts, problems, done = Counter(finished=len(found) - len(wanted)), [], 0
    work = partial(_reindex_batch, run, listed_at, by is None)
    for outcomes in side_by_side(work, batches(wanted, AT_ONCE)):
        counts.update(each for each in outcomes if isinstance(each, str))
        problems += [str(each) for each in outcomes if isinstance(each, FormatError)]
        done += len(outcomes)
        progress("Reindexing", done, len(wanted))
    return ReindexReport(**counts, problems=problems)


def entry_from_bucket(run: Run, stem: str) -> Entry | None:
    """`stem` is how the names of the entry's objects start, after the folder of their state."""
    read = (_read(run, each) for each in _list(run, stem))
    return next((each.entry for each in read if isinstance(each, _Rebuilt)), None)


def _list(run: Run, stem: str = "") -> list[_Objects]:
    found: dict[str, _Objects] = defaultdict(_Objects)
    # A restored message is under both prefixes, and parked/ wins.
    for key in (key for prefix in reversed(kept.PREFIXES) for key in run.stack.bucket.keys(prefix + stem)):
        entry_id, name = kept.split_key(key)
        objects = found[entry_id]
        objects.id = entry_id
        if name == "json":
            objects.key = key
        elif name == "replayed.json":
            objects.is_replayed = True
        elif (move := _MOVE.fullmatch(name)) and int(move[1]) > objects.moves:
            objects.moves, objects.discard_marker = int(move[1]), key if move[2] == "discarded" else None
    return [each for each in found.values() if each.key]


def _reindex_batch(
    run: Run, listed_at: float, dry_run: bool, batch: list[_Objects]
) -> list[str | FormatError]:
    """What came of each: a field of the report, or a problem."""
    stored = run.stack.ledger.read([Entry.key_for(each.id) for each in batch])
    if damaged := [each for each, _ in stored.values() if isinstance(each, DamagedItemError) and not dry_run]:
        for damage in damaged:
            run.mend(damage)
        stored = run.stack.ledger.read([Entry.key_for(each.id) for each in batch])
    outcomes: list[str | FormatError] = [
        record if isinstance(record, FormatError) else "already_listed" for record, _ in stored.values()
    ]
    read = run.each(partial(_read, run), [each for each in batch if Entry.key_for(each.id) not in stored])
    outcomes += [each for each in read if not isinstance(each, _Rebuilt)]
    if not (rebuilt := [each for each in read if isinstance(each, _Rebuilt)]):
        return outcomes
    plan = partial(_restore_all, run, rebuilt)
    if dry_run:
        return outcomes + plan(Changes(run.stack.ledger))
    settled_at = min(max(each.entry.at for each in rebuilt), listed_at) + SETTLE_SECONDS
    if settled_at > run.clock.now():
        run.clock.sleep(max(0, settled_at - run.clock.now()))
    for interface in {each.entry.interface for each in rebuilt}:
        run.register(AlertTimer(interface, "parked"))
    return outcomes + run.transact(plan)


def _read(run: Run, objects: _Objects) -> _Rebuilt | str | FormatError:
    try:
        found = kept.read_kept(objects.key, run.stack.bucket.get(objects.key))
        entry = found.entry
        if objects.discard_marker:
            entry = moved(entry, "discarded", "discarded", _marked_at(run, objects.discard_marker))
    except NotFoundError:
        return "finished"
    except FormatError as error:
        return error
    if entry.state == "discarded" and entry.at + run.stack.retention.discard_seconds <= run.clock.now():
        return "finished"
    policy = run.config.policy(entry.interface)
    failure = Failure(found.arrival, policy.reading)
    match_key = expected.match_key(entry.interface, policy, failure, failure.body_hash)
    entry = replace(entry, match_key=match_key, body_hash=failure.body_hash, moves=objects.moves or None)
    return _Rebuilt(entry, tuple(step for step in found.history if step.outcome in _CLOSED))


def _marked_at(run: Run, key: str) -> float:
    at = times.parse_time(str(documents.load(run.stack.bucket.get(key), key).get("at")))
    if at is None:
        raise FormatError(f"{key} is damaged: it does not say when the message was discarded")
    return at


def _restore_all(run: Run, batch: list[_Rebuilt], changes: Changes) -> list[str | FormatError]:
    books = Books(run, changes, alerts=False)
    changes.load(
        key
        for entry in (each.entry for each in batch)
        for key in (entry.key, Story.key_for(entry.message_id), Entry.key_for(digest(entry.id, "replay")))
    )
    outcomes: list[str | FormatError] = []
    for each in batch:
        try:
            with changes.all_or_nothing():
                outcomes.append(_restore(run, books, each))
        except FormatError as error:
            outcomes.append(error)
    return outcomes


def _restore(run: Run, books: Books, rebuilt: _Rebuilt) -> str:
    changes, entry = books.changes, rebuilt.entry
    if changes.get(Entry, entry.key):
        return "already_listed"
    story = books.story(entry)
    known = story.step(entry.id)
    was: Outcome | None = known.outcome if known else None
    # A crash can leave an object that was never listed, and a replay has no marker until it is sent.
    if was not in (None, "parked", "discarded") or changes.get(
        Entry, Entry.key_for(digest(entry.id, "replay"))
    ):
        return "finished"
    if known is None:
        changes.count(Total(entry.interface, "failures"), 1)
        for step in rebuilt.earlier:
            story = story if story.step(step.entry) else with_step(story, step)
        if entry.step.generation > story.generation:
            story = replace(story, generation=entry.step.generation, redrives=0, started_at=entry.started_at)
        changes.put(story)
    books.write(entry, was=was)
    story = books.story(entry)
    changes.put(replace(story, history=tuple(sorted(story.history, key=lambda step: step.at))))
    if entry.state == "discarded" and not math.isinf(kept_seconds := run.stack.retention.discard_seconds):
        changes.put(replace(entry, expires_at=entry.at + kept_seconds))
    return entry.state
