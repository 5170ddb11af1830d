"""Bugs to plant in the product, each with the check that must find it."""

from dataclasses import replace

from greenlet import getcurrent

from redriver.brokers import sqs_wire
from redriver.brokers.sqs import SqsBroker
from redriver.core import slots
from redriver.core.decide import Count
from redriver.core.records import Lane
from redriver.core.text import digest
from redriver.services import claims, intake, recording, replay
from redriver.services.books import Books
from redriver.services.run import Run
from redriver.stores import stream


def _wrap(patch, owner, name, wrapper):
    real = getattr(owner, name)
    patch.setattr(owner, name, lambda *arguments, **options: wrapper(real, *arguments, **options))


def acknowledge_before_send(patch):
    def rehome(real, run, source, arrivals, *rest):
        run.broker(source.broker).settle(arrivals, [])
        real(run, source, arrivals, *rest)

    _wrap(patch, intake, "rehome", rehome)


def ignore_failed_entries(patch):
    def send_batch(real, *arguments):
        real(*arguments)
        return {}

    _wrap(patch, SqsBroker, "_send_batch", send_batch)


def reuse_the_deduplication_id(patch):
    """The message's id, where each arrival needs one of its own."""

    def batch_entry(real, outgoing, *rest):
        return real(outgoing, *rest) | {"MessageDeduplicationId": outgoing.fallback_group}

    _wrap(patch, sqs_wire, "batch_entry", batch_entry)


def drop_the_attributes(patch):
    patch.setattr(sqs_wire, "stamped_headers", lambda *_: {})


def leave_replayed_messages_parked(patch):
    """And let each worker name its replays, so that nothing stops a second job."""
    patch.setattr(replay, "moved", lambda entry, *_: entry)
    patch.setattr(replay, "replay_id", lambda parked_id: digest(parked_id, getcurrent().process.name))


def forget_where_messages_are_held(patch):
    _wrap(patch, Run, "register", lambda real, run, record: isinstance(record, Lane) or real(run, record))


def lose_an_attribute_type(patch):
    def stamped_headers(real, *arguments):
        return {name: replace(each, type=each.type.split(".")[0]) for name, each in real(*arguments).items()}

    _wrap(patch, sqs_wire, "stamped_headers", stamped_headers)


def trust_the_consumers_count(patch):
    patch.setattr(Count, "failures", lambda self, failure: failure.retry_count)


def park_at_the_first_failure(patch):
    patch.setattr(Count, "failures", lambda self, failure: 99)


def forget_groups(patch):
    patch.setattr(recording, "group_of", lambda *_: None)


def take_slots_that_others_hold(patch):
    patch.setattr(slots, "live_holders", lambda *_, **__: {})


def count_a_redelivery_again(patch):
    patch.setattr(recording, "earlier_delivery", lambda *_: None)


def ignore_leases(patch):
    _wrap(
        patch, claims, "_lease", lambda real, leasing, entry: real(leasing, replace(entry, lease_until=None))
    )


def let_parked_messages_expire(patch):
    patch.setattr(Books, "_entry_expiry", lambda self, entry: self.now + 86400)


def archive_no_stories(patch):
    patch.setattr(stream, "_BOOKKEEPING", ("story",))


# The check that must fail, and a seed with the interfaces, faults and actions that bring the bug out.
BUGS = {
    acknowledge_before_send: ("lost", 1, "plain", ["crash", "lost reply", "throttling", "outage"], []),
    ignore_failed_entries: ("lost", 1, "plain", ["failed entry"], []),
    reuse_the_deduplication_id: ("lost", 1, "fifo", [], []),
    drop_the_attributes: ("invented", 1, "plain", [], []),
    lose_an_attribute_type: ("altered", 1, "plain", [], []),
    trust_the_consumers_count: ("attempts", 2, "plain", [], []),
    park_at_the_first_failure: ("not by rule", 1, "plain", [], []),
    forget_groups: ("order", 1, "fifo", [], []),
    take_slots_that_others_hold: ("caps", 2, "direct", [], []),
    count_a_redelivery_again: ("books", 1, "plain", ["duplicate delivery"], []),
    ignore_leases: ("duplicated", 2, "limited", [], []),
    leave_replayed_messages_parked: ("duplicated", 1, "plain", [], ["replay"]),
    forget_where_messages_are_held: ("stuck", 1, "plain", [], []),
    let_parked_messages_expire: ("archive", 1, "plain", [], []),
    archive_no_stories: ("archive", 1, "plain", [], []),
}
