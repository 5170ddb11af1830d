"""Every change of state goes through here, so that story, entry, totals and notices commit together."""

import math
from dataclasses import replace

from redriver.core import documents, expected
from redriver.core.decide import Decision
from redriver.core.history import is_waiting, with_step
from redriver.core.message import Arrival
from redriver.core.records import (
    AlertTimer,
    Entry,
    EntryState,
    Expected,
    Key,
    Lane,
    Notice,
    NoticeLine,
    OpenRedrive,
    Outcome,
    Step,
    Story,
)
from redriver.core.text import one_line
from redriver.ports import Total
from redriver.services import groups, objects
from redriver.services.changes import Changes
from redriver.services.run import Run

MAX_CAUSE_LENGTH = 160
MAX_REASON_LENGTH = 400


def moved(entry: Entry, state: EntryState, outcome: Outcome, now: float) -> Entry:
    step = replace(entry.step, outcome=outcome)
    payload = entry.payload if state == "held" else None
    return replace(entry, state=state, step=step, at=now, payload=payload, lease_until=None, lease_owner=None)


def parked(entry: Entry, decision: Decision, now: float) -> Entry:
    entry = moved(entry, "parked", "parked", now)
    step = replace(entry.step, rule=decision.rule, reason=one_line(decision.reason, MAX_REASON_LENGTH))
    return replace(entry, step=step, object_key=objects.parked_key(entry))


def records_of(entry: Entry) -> list[Key]:
    """The keys that a change to the entry will read."""
    return [entry.key, Story.key_for(entry.message_id), Expected.key_for(entry.match_key)]


class Books:
    """One transaction's view of the books."""

    def __init__(self, run: Run, changes: Changes) -> None:
        self.changes = changes
        self.now = run.clock.now()
        self._run = run
        self._retention = run.stack.retention
        self._notices: dict[str, Key] = {}

    def story(self, entry: Entry) -> Story:
        """An entry holds enough to start its story again, should that have expired."""
        return self.changes.get(Story, Story.key_for(entry.message_id)) or Story(
            id=entry.message_id,
            interface=entry.interface,
            at=self.now,
            started_at=entry.started_at,
            generation=entry.step.generation,
            credit=entry.credit,
        )

    def write(self, entry: Entry, *, was: Outcome | None, keep_entry: bool = True) -> None:
        """Records the entry's outcome. `was` is its outcome so far, and None for a new entry."""
        story = self.story(entry)
        known = story.step(entry.id)
        was = known.outcome if known else was
        outcome = entry.step.outcome
        # A redrive can come back before the worker that sent it has finished its paperwork.
        if not (was == "returned" and outcome in ("held", "not_seen_again")):
            self._put_story(replace(story, business_ids=story.business_ids | entry.business_ids), entry.step)
            if was != outcome:
                self._count(entry, was)
                self._expect(entry, was)
        if keep_entry:
            self.changes.put(replace(entry, expires_at=self._entry_expiry(entry)))
            groups.follow_head(self.changes, entry)
        if outcome == "parked" and was != "parked":
            self._give_notice(entry)

    def hold(self, entry: Entry, arrival: Arrival, *, was: Outcome | None) -> float:
        """Starts the entry's wait in the ledger. Returns the earliest time at which it can go."""
        self._run.register(Lane(entry.interface, entry.priority))
        payload = documents.dump(documents.arrival_document(arrival))
        if len(payload) <= objects.MAX_INLINE_BYTES:
            entry = replace(entry, payload=payload)
        else:
            self._run.stack.bucket.create(objects.held_key(entry), payload)
        self.write(entry, was=was)
        return groups.join(self.changes, entry.group, entry) if entry.group else entry.due_at

    def came_back(self, story: Story, generation: int, attempt: int) -> Story:
        for step in story.history:
            if (step.generation, step.attempt, step.outcome) == (generation, attempt, "not_seen_again"):
                self.changes.count(Total(story.interface, "not_seen_again"), -1)
                self.changes.count(Total(story.interface, "returned"), 1)
                return self._put_story(story, replace(step, outcome="returned"))
        return story

    def expected(self, match_key: str) -> Expected:
        return self.changes.get(Expected, Expected.key_for(match_key)) or Expected(match_key=match_key)

    def use_up(self, match_key: str, redrive: OpenRedrive | None) -> None:
        if redrive:
            self._put_expected(expected.used_up(self.expected(match_key), redrive))

    def _put_story(self, story: Story, step: Step) -> Story:
        story = with_step(story, step)
        if step.generation == story.generation:
            story = replace(story, redrives=max(story.redrives, step.attempt))
        expires_at = max(self.now, step.due_at or 0) + self._retention.counter_seconds
        story = replace(story, at=self.now, expires_at=None if is_waiting(story) else expires_at)
        self.changes.put(story)
        return story

    def _put_expected(self, record: Expected) -> None:
        # A redrive that nobody returned must not lend its count for longer than its story lives.
        oldest = self.now - self._retention.counter_seconds
        redrives = tuple(each for each in record.redrives if each.visible_at > oldest)
        if redrives:
            expires_at = max(each.visible_at for each in redrives) + self._retention.counter_seconds
            self.changes.put(replace(record, redrives=redrives, expires_at=expires_at))
        else:
            self.changes.delete(record.key)

    def _expect(self, entry: Entry, was: Outcome | None) -> None:
        step = entry.step
        if step.outcome == "not_seen_again":
            redrive = OpenRedrive(
                message_id=entry.message_id,
                generation=step.generation,
                attempt=step.attempt,
                credit=entry.credit,
                started_at=entry.started_at,
                sent_at=self.now,
                visible_at=max(self.now, step.due_at or 0),
                run=self._run.id,
            )
            self._put_expected(expected.opened(self.expected(entry.match_key), redrive))
        elif was == "not_seen_again":
            record = self.expected(entry.match_key)
            self.use_up(
                entry.match_key, expected.find(record, entry.message_id, step.generation, step.attempt)
            )

    def _count(self, entry: Entry, was: Outcome | None) -> None:
        cause = one_line(entry.cause, MAX_CAUSE_LENGTH)
        for outcome, amount in ((was, -1), (entry.step.outcome, 1)):
            if outcome:
                self.changes.count(Total(entry.interface, outcome), amount)
            if outcome == "parked":
                self.changes.count(Total(entry.interface, outcome, cause), amount)

    def _entry_expiry(self, entry: Entry) -> float | None:
        if entry.state in ("held", "parked"):
            return None
        kept = (
            self._retention.discard_seconds if entry.state == "discarded" else self._retention.counter_seconds
        )
        return None if math.isinf(kept) else self.now + kept

    def _give_notice(self, entry: Entry) -> None:
        self._run.register(AlertTimer(entry.interface))
        step = entry.step
        line = NoticeLine(
            id=entry.id,
            at=entry.at,
            reason=step.reason,
            error_type=step.error_type,
            error_text=step.error_text,
            business_ids=entry.business_ids,
        )
        key = self._notices.get(entry.interface)
        earlier = self.changes.get(Notice, key) if key else None
        notice = Notice(interface=entry.interface, lines=(*(earlier.lines if earlier else ()), line))
        self._notices[entry.interface] = notice.key
        self.changes.put(notice)
