"""Checks on how messages went out: how often, in what order, and how many at once."""

import json
import math
from bisect import bisect_right
from collections import Counter, defaultdict
from itertools import pairwise

from tests.simulation.scenario import MAX_SKEW_SECONDS

# No other fault comes between a send and its acknowledgement.
DUPLICATING = {
    "crash",
    "frozen worker",
    "lost reply",
    "throttling",
    "outage",
    "failed entry",
    "duplicate delivery",
}
# A run whose reads fail keeps its view of the settings, of a pause and of a breaker until it ends.
STALE_VIEW_SECONDS = 180
RATE_WINDOW_SECONDS = 20
# A send that is tried again lands this much after its turn, at worst.
LATE_SEND_SECONDS = 5


def duplicates(simulation):
    """A send keeps its id when it is repeated. A second id is a second replay, or a second decision."""
    for failed in simulation.traffic.failures:
        flow, sends = failed.order.flow, [each for each in failed.deliveries if each.succeeded]
        if len(sends) < 2:
            continue
        if not simulation.plan.rates.keys() & DUPLICATING:
            yield "duplicated", f"{failed} was delivered {len(sends)} times, with no fault to explain it"
        # What was sent and not recorded can still be parked, and then replayed.
        may_park = (
            flow.is_direct or "max_age" in flow.settings or flow.name in simulation.operator.ever_removed
        )
        if not may_park and len({(each.send_id, each.stamp) for each in sends}) > 1:
            yield "duplicated", f"{failed} was sent under several ids or stamps: {sends}"


def attempts(simulation, ever_kept):
    """Follows each chain of failure, redrive and failure. A replay starts it afresh."""
    excused = _excuses(simulation)
    markers = (key for key in simulation.s3.keys("") if key.endswith(".replayed.json"))
    replays = {json.loads(simulation.s3.objects[key])["as"] for key in markers}
    for order in simulation.traffic.orders:
        flow = order.flow
        most = max(settings["max_retries"] for _, settings in simulation.operator.pushed[flow.name])
        if flow.is_direct:
            # A call that was never recorded is made again.
            calls = (each for each in order.failures[0].deliveries if not each.caller.troubled)
            charged = Counter(each.send_id for each in calls if not excused(flow, each.at, each.ends_at))
            # A replay's own call comes before its retries.
            spent = max((calls - (key in replays) for key, calls in charged.items()), default=0)
            allowed = most
        else:
            spent, allowed = _longest_chain(order, ever_kept, excused), _allowed(order, most, ever_kept)
        if spent > allowed:
            yield "attempts", f"message {order.number} on {flow.name} had {spent} attempts, not {allowed}"


def _longest_chain(order, ever_kept, excused):
    chain = {None: 0}
    for failed in order.failures:
        parent = failed.parent
        if failed in ever_kept or not failed.deliveries:
            chain[failed] = 0
        else:
            is_free = parent and excused(order.flow, parent.at, failed.deliveries[0].at)
            chain[failed] = max(1, chain[parent] + (not is_free))
    return max(chain.values())


def _allowed(order, most, ever_kept):
    copies = order.repeats + sum(max(0, len(each.deliveries) - 1) for each in order.failures)
    if not copies:
        return most
    replays = sum(each in ever_kept and bool(each.deliveries) for each in order.failures)
    if order.flow.keeps_count and not replays:
        return most
    if order.flow.keeps_stamp and not order.is_crowded:
        # Replaying one copy renews the count that the others share.
        return most * (1 + replays)
    # With nothing on it, a second copy is a new message to Redriver, or is taken for a replay coming back.
    return most * (1 + copies + replays)


def _excuses(simulation):
    spans = defaultdict(list)
    for key, writes in simulation.stoppages.items():
        for (at, is_stopped), (until, _) in pairwise([*writes, (math.inf, False)]):
            if is_stopped:
                spans[key.rpartition("#")[2]].append((at, until + STALE_VIEW_SECONDS))
    return lambda flow, since, until: any(since <= end and start <= until for start, end in spans[flow.name])


def order(simulation, ever_kept):
    """No delivery, not even a duplicate, comes after one of a later failure in its group. Replays aside."""
    latest = {}
    for failed in simulation.traffic.failures:
        if failed.group and failed.deliveries and failed not in ever_kept:
            group = (failed.order.flow.name, failed.group)
            before = latest.get(group)
            if before and before.deliveries[-1].position > failed.deliveries[0].position:
                yield "order", f"{failed} overtook {before}"
            latest[group] = failed


def caps(simulation):
    sends = defaultdict(list)
    for failed in simulation.traffic.failures:
        flow = failed.order.flow
        sends[flow.name] += failed.deliveries if flow.is_direct else failed.deliveries[:1]
    for flow in simulation.plan.flows:
        if flow.is_direct:
            yield from _concurrency(flow, sends[flow.name], simulation.operator.pushed[flow.name])
        if rate := flow.settings.get("rate"):
            times = sorted(each.at for each in sends[flow.name])
            most = max(
                (bisect_right(times, at + RATE_WINDOW_SECONDS) - n for n, at in enumerate(times)), default=0
            )
            if most > rate * (RATE_WINDOW_SECONDS + 2 * MAX_SKEW_SECONDS + LATE_SEND_SECONDS):
                yield (
                    "caps",
                    f"{flow.name} sent {most} messages in {RATE_WINDOW_SECONDS} s, at a rate of {rate}",
                )


def _concurrency(flow, calls, pushed):
    running = []
    for call in sorted(calls):
        running = [ends_at for ends_at in running if ends_at > call.at] + [call.ends_at]
        # A push can fail, so any cap that has been pushed may be the one in force.
        cap = max(settings["max_concurrency"] for at, settings in pushed if at <= call.at)
        if len(running) > cap:
            yield (
                "caps",
                f"{flow.name} had {len(running)} calls at once at {call.at:.3f}, with a cap of {cap}",
            )
            return
