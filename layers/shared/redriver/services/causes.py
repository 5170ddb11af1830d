"""Parked messages by cause. Counts come from the totals, so their cost does not grow with what is parked."""

from itertools import islice
from typing import Any

from redriver.core.indexes import cause_lane
from redriver.core.keys import INDEX_SHARDS, Key
from redriver.core.masking import Mask
from redriver.core.records import Entry, cause_id
from redriver.core.text import iso_time
from redriver.services import find, lookup
from redriver.services.changes import Changes
from redriver.services.run import Run

DETAILED = 100


def causes(run: Run, interface: str | None = None, *, detailed: int = DETAILED) -> list[dict[str, Any]]:
    """Largest first. The `detailed` largest have their first and last time, and their latest message."""
    names = [interface] if interface else lookup.known_interfaces(run.stack, run.config)
    counted = sorted(
        (-count, total.interface, total.cause)
        for totals in run.each(run.stack.ledger.totals, names)
        for total, count in totals.items()
        if total.cause and count > 0
    )
    rows: list[dict[str, Any]] = [
        {
            "id": cause_id(name, cause),
            "interface": name,
            "cause": cause.partition(": ")[0] if Mask(run.config.policy(name)).hides_errors else cause,
            "count": -negated,
            **dict.fromkeys(("first_seen", "last_seen", "sample")),
        }
        for negated, name, cause in counted
    ]
    ends = run.each(lambda row: _ends(run, row["id"]), rows[:detailed])
    samples = Changes(run.stack.ledger).readable(Entry, (max(each)[1] for each in ends if each))
    by_key = {each.key: find.row(run.config, each) for each in samples}
    for row, found in zip(rows, ends, strict=False):
        if found:
            (first_at, _), (last_at, latest) = min(found), max(found)
            row |= {
                "first_seen": iso_time(first_at),
                "last_seen": iso_time(last_at),
                "sample": by_key.get(latest),
            }
    return rows


def _ends(run: Run, group: str) -> list[tuple[float, Key]]:
    return [
        end
        for shard in range(INDEX_SHARDS)
        for latest_first in (False, True)
        for end in islice(
            run.stack.ledger.due(cause_lane(group), shard, page=1, latest_first=latest_first), 1
        )
    ]
