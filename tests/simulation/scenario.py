"""What a seed stands for: which interfaces, consumers, faults and operator actions it has."""

import random
from dataclasses import dataclass, field

# The usual chance of each: for a call, an entry of a batch, a message or an item.
RATES = {
    "crash": 0.0005,
    "frozen worker": 0.0005,
    "lost reply": 0.01,
    "throttling": 0.04,
    "outage": 0.0004,
    "slow call": 0.01,
    "failed entry": 0.04,
    "unprocessed items": 0.1,
    "transaction conflict": 0.03,
    "duplicate delivery": 0.01,
    "reordered delivery": 0.2,
    "stale index": 0.005,
    "clock skew": 0.3,
    "late TTL deletion": 0.3,
    "repeated stream batch": 0.2,
    "consumer outage": 0.1,
}
ACTIONS = ("pause", "change settings", "remove interface", "replay", "discard", "restore", "cancel")
# Each kind's weight in a seed's traffic. Most of a real stack's is plain.
KINDS = {"plain": 12, "neighbour": 6, "tracked": 1, "limited": 1, "fifo": 1, "keyed": 1, "direct": 1}
MAX_SKEW_SECONDS = 1.4
"""Either way, so that no two clocks differ by the 3 s that Redriver allows for."""


@dataclass
class Flow:
    """One interface, and the habits of its consumer."""

    name: str
    settings: dict
    keeps_stamp: bool
    keeps_count: bool
    has_event_source: bool = False
    has_redrive_policy: bool = False
    """SQS moves what fails, as it was sent."""

    @property
    def is_direct(self):
        return "deliver_to" in self.settings

    @property
    def has_exact_order(self):
        return self.settings["retry_queue"].endswith(".fifo")


@dataclass
class Scenario:
    seed: int
    messages: int
    flows: list[Flow]
    rates: dict[str, float] = field(default_factory=dict)
    actions: list[str] = field(default_factory=list)
    workers: int = 2
    """Runs that start on each tick."""
    waves: tuple[int, ...] = (0,)
    """When each burst of failures begins. A late one meets the expiry of the first one's records."""


def scenario(seed, messages, *, kinds=None, faults=None, actions=None):
    """Each seed has only some of the faults, since one that is always there hides the others."""
    chance = random.Random(f"scenario {seed}")
    drawn = chance.sample(list(KINDS), chance.randint(2, 4))
    if "plain" not in drawn and chance.random() < 0.75:
        drawn[0] = "plain"
    share = chance.choice([0, 0.3, 0.3, 0.6, 0.6, 0.6, 1, 1])
    rates = {
        kind: min(rate * chance.choice([0.3, 1, 3, 10]), 0.5)
        for kind, rate in RATES.items()
        if chance.random() < share
    }
    drawn_actions = [each for each in ACTIONS if chance.random() < 0.5]
    return Scenario(
        seed,
        messages,
        [_flow(kind, chance) for kind in kinds or drawn],
        rates if faults is None else {kind: RATES[kind] for kind in faults},
        drawn_actions if actions is None else list(actions),
        workers=chance.randint(1, 3),
        waves=chance.choice([(0,), (0,), (0, 1000)]),
    )


def tunable_settings(kind, chance):
    """Drawn at the start, and again by the operator in mid-run."""
    settings = {"max_retries": chance.choice([2, 3, 3, 4]), "backoff": chance.choice(["0s", "2s", "15s"])}
    if kind == "direct":
        settings["max_concurrency"] = chance.choice([1, 3, 8, 20])
    return settings


def _flow(kind, chance):
    settings = {
        "retry_queue": f"{kind}-retry",
        "source_queue": kind,
        "breaker": chance.random() < 0.5 and {"min_failures": chance.choice([5, 20]), "max_open": "5m"},
        "rules": [
            {"name": "junk", "when": {"ErrorType": "Junk"}, "then": "discard"},
            {"name": "slow", "when": {"ErrorType": "Slow"}, "then": "retry", "backoff": "16m"},
        ],
        **tunable_settings(kind, chance),
    }
    if chance.random() < 0.2:
        settings["business_ids"] = {"key": "$.key"}
    if chance.random() < 0.1:
        settings["max_age"] = "2m"
    keyed = {"ordered": "$.key", "retry_queue": f"{kind}-retry{chance.choice(['.fifo', '.fifo', ''])}"}
    shared = {"retry_queue": "shared-retry", "match": {"Flow": kind}}
    settings |= {
        "plain": shared,
        "neighbour": shared,
        "tracked": {"sla": {"processed": "1m"}, **chance.choice([{}, {"max_unconfirmed": 200}])},
        "limited": chance.choice([{"rate": 20}, {"max_source_depth": 100}, {"max_concurrency": 2}]),
        "fifo": {"retry_queue": "fifo-retry.fifo", "source_queue": "fifo.fifo"},
        "keyed": keyed,
        "direct": {
            "deliver_to": {"lambda": "receiver", "timeout": "5s"},
            **chance.choice([{}, {}, {"rate": 20}, keyed]),
        },
    }[kind]
    if kind == "direct":
        del settings["source_queue"]
    has_event_source = "ordered" not in settings and chance.random() < 0.15
    keeps_stamp, keeps_count = chance.random() < 0.6, chance.random() < 0.6
    has_redrive_policy = keeps_stamp and not keeps_count and kind in ("plain", "limited", "fifo")
    return Flow(kind, settings, keeps_stamp, keeps_count, has_event_source, has_redrive_policy)
