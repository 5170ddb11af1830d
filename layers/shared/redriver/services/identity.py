"""Finding the count that an arrival continues."""

from dataclasses import dataclass

from redriver.core import expected
from redriver.core.copying import replace
from redriver.core.counting import Position, count_from, is_twin
from redriver.core.decide import Count
from redriver.core.failure import Failure
from redriver.core.keys import Key
from redriver.core.message import Arrival
from redriver.core.policy import UNMATCHED, Interface, Policy
from redriver.core.records import Entry, Expected, OpenRedrive, Step, Story
from redriver.core.stamp import Stamp
from redriver.core.text import digest
from redriver.services.books import Books


def arrival_id(interface: str, arrival: Arrival) -> str:
    return digest(interface, arrival.broker, arrival.queue, arrival.broker_id)


class Incoming:
    """A routed failure, and the keys that it is known by."""

    def __init__(self, failure: Failure, interface: Interface | None, policy: Policy) -> None:
        self.failure = failure
        self.interface = interface
        self.policy = policy
        self.name = interface.name if interface else UNMATCHED
        self.id = arrival_id(self.name, failure.arrival)
        self.match_key = expected.match_key(self.name, policy, failure, failure.body_hash)
        self.stamp = failure.stamp if failure.stamp and failure.stamp.interface == self.name else None

    def story_keys(self) -> list[Key]:
        """Where the step of an earlier delivery of this same arrival would be."""
        return [Story.key_for(self.id), *([Story.key_for(self.stamp.id)] if self.stamp else [])]

    def record_keys(self) -> list[Key]:
        return [Entry.key_for(self.id), Expected.key_for(self.match_key), *self.story_keys()]


@dataclass(frozen=True, slots=True)
class Identity:
    story: Story
    count: Count
    twin_of: str | None = None
    by_fingerprint: bool = False
    returned: Step | None = None
    """The redrive that it comes back from, where that is known."""
    from_crowd: bool = False
    """It comes back from one of many redrives with its body."""

    def excused(self, failure: Failure) -> "Identity":
        """Takes back the attempt, and what the consumer has added to RetryCount for it."""
        credit = self.count.credit + (failure.retry_count > self.count.credit)
        count = replace(self.count, redrives=max(0, self.count.redrives - 1), credit=credit)
        return replace(self, story=replace(self.story, credit=credit), count=count)


def read_ahead(books: Books, batch: list[Incoming], other_keys: list[Key]) -> None:
    """One read for the batch, and more only for a redelivery, or a return without its stamp."""
    changes = books.changes
    changes.load([*other_keys, *(key for each in batch for key in each.record_keys())])
    # A step with no entry means that it is to be sent, so the entry must be read after the step.
    changes.look_again(
        Entry.key_for(each.id)
        for each in batch
        if any(story.step(each.id) for story in changes.readable(Story, each.story_keys()))
    )
    books.open_redrives.read_ahead(each.match_key for each in batch)
    changes.load(
        Story.key_for(redrive.message_id)
        for each in batch
        if each.stamp is None
        for redrive in books.open_redrives.candidates(each.match_key, each.failure)
        if redrive.message_id
    )


def earlier_delivery(books: Books, incoming: Incoming) -> tuple[Story, Step] | None:
    for key in incoming.story_keys():
        story = books.changes.get(Story, key)
        if story and (step := story.step(incoming.id)):
            return story, step
    return None


def identify(books: Books, incoming: Incoming, run: str) -> Identity:
    """Also uses up the redrive that the arrival comes back from."""
    failure, stamp = incoming.failure, incoming.stamp
    stamped = books.changes.get(Story, Story.key_for(stamp.id)) if stamp else None
    if stamped and stamped.interface != incoming.name:
        stamp = stamped = None
    if stamp and stamped and stamp.body_hash == failure.body_hash:
        return _by_stamp(books, incoming, stamp, stamped, run)

    match = books.open_redrives.best_match(incoming.match_key, failure)
    if match and (stamp is None or match.attempt > stamp.attempt):
        return _by_fingerprint(books, incoming, match, run)
    if stamp:
        # The ledger has forgotten the message, or the body is new. Either way the stamp's count stands.
        blank = replace(_new_story(books, incoming), id=stamp.id, generation=stamp.generation)
        return _by_stamp(books, incoming, stamp, stamped or blank, run)
    story = _new_story(books, incoming)
    return Identity(story, Count(story.started_at))


def _by_stamp(books: Books, incoming: Incoming, stamp: Stamp, story: Story, run: str) -> Identity:
    match_key = expected.match_key(incoming.name, incoming.policy, incoming.failure, stamp.body_hash)
    books.open_redrives.use_up_named(match_key, stamp.id, stamp.generation, stamp.attempt)
    position = Position(stamp.generation, stamp.attempt)
    if stamp.body_hash == incoming.failure.body_hash:
        return _continue(books, incoming, story, position, run)
    returned = story.open_step(position.generation, position.attempt)
    books.came_back(story, position.generation, position.attempt)
    heir = _inherit(books, incoming, count_from(story, position, twin=False))
    return replace(heir, story=replace(heir.story, counted=story.counted), returned=returned)


def _by_fingerprint(books: Books, incoming: Incoming, match: OpenRedrive, run: str) -> Identity:
    # A redelivery is the failure that led to the redrive, and not that redrive coming back.
    redelivered, position = incoming.failure.arrival.redelivered, Position(match.generation, match.attempt)
    if not redelivered:
        books.open_redrives.use_up_match(incoming.match_key, match, incoming.failure)
    story = books.changes.get(Story, Story.key_for(match.message_id)) if match.message_id else None
    if story is None:
        redrives = max(match.attempt - redelivered, 0)
        heir = _inherit(books, incoming, Count(match.started_at, match.generation, redrives, match.credit))
        return replace(heir, from_crowd=not redelivered)
    if redelivered:
        return Identity(story, count_from(story, position, twin=True), str(position), by_fingerprint=True)
    return replace(_continue(books, incoming, story, position, run), by_fingerprint=True)


def _continue(books: Books, incoming: Incoming, story: Story, position: Position, run: str) -> Identity:
    latest = books.open_redrives.find(incoming.match_key, story.id, story.generation, story.redrives)
    twin = is_twin(story, position, latest, incoming.failure.arrival, run)
    returned = None if twin else story.open_step(position.generation, position.attempt)
    story = books.came_back(story, position.generation, position.attempt)
    return Identity(
        story, count_from(story, position, twin=twin), str(position) if twin else None, returned=returned
    )


def _inherit(books: Books, incoming: Incoming, count: Count) -> Identity:
    story = replace(
        _new_story(books, incoming),
        started_at=count.started_at,
        generation=count.generation,
        redrives=count.redrives,
        credit=count.credit,
    )
    return Identity(story, count)


def _new_story(books: Books, incoming: Incoming) -> Story:
    return Story(id=incoming.id, interface=incoming.name, at=books.now, started_at=incoming.failure.failed_at)
