"""Reporting a run's evidence to the shared breakers, measuring allowances, and pausing by hand."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from functools import partial

from redriver.core.breaker import Evidence, ProbeResult, advanced, quiet_seconds
from redriver.core.errors import BrokerError, ConfigError, FormatError
from redriver.core.flow import BreakerPolicy
from redriver.core.flow_records import Breaker, Probe, Valve
from redriver.core.policy import Interface
from redriver.core.records import NoticeLine, Story
from redriver.core.text import duration_text
from redriver.services import lookup
from redriver.services.alerts import send_digests
from redriver.services.books import Books
from redriver.services.changes import Changes
from redriver.services.claims import REJECTED
from redriver.services.run import Run

MEASURE_SECONDS = 2
# A claimed message may not be on its queue yet, where the depth would show it.
SETTLE_SECONDS = 1.5
LOST_PROBE_SECONDS = 900


def refresh_signals(run: Run) -> bool:
    """One read where nothing has changed. Returns whether a breaker opened or closed."""
    signals, changes = run.signals, Changes(run.stack.ledger)
    guarded: dict[str, list[Interface]] = defaultdict(list)
    for interface in run.config.interfaces.values():
        if interface.flow.breaker:
            guarded[interface.breaker_name].append(interface)
    changes.load(
        [*(Valve(name).key for name in run.config.interfaces), *(Breaker(name).key for name in guarded)]
    )
    for name in run.config.interfaces:
        try:
            signals.valves[name] = changes.get(Valve, Valve(name).key) or Valve(name)
        except FormatError as error:
            run.report_unreadable(name, error)
            signals.valves[name] = Valve(name, paused=True)
    evidence, alerted = signals.take_evidence(), False
    for name, interfaces in guarded.items():
        try:
            breaker = changes.get(Breaker, Breaker(name).key) or Breaker(name)
            if name in evidence or breaker.state != "closed":
                breaker, changed = _advance(run, interfaces, evidence.get(name, Evidence()))
                alerted |= changed
        except FormatError as error:
            run.report_unreadable(interfaces[0].name, error)
            breaker = Breaker(name, "ramping")
        signals.breakers[name] = breaker
    run.tally.breakers_open = sum(signals.breakers[name].state != "closed" for name in guarded)
    return alerted


def measure_allowance(run: Run, interface: Interface) -> None:
    """The write fails if a claim came between the count and it, so no send is missed."""

    def plan(changes: Changes) -> Valve:
        valve, now = changes.get(Valve, Valve(interface.name).key) or Valve(interface.name), run.clock.now()
        if now - valve.measured_at < MEASURE_SECONDS:
            return valve
        room = _room(run, interface)
        if interface.flow.max_source_depth is not None and now - valve.used_at < SETTLE_SECONDS:
            room = min(room, valve.allowance_at(now))
        valve = replace(valve, allowance=room, measured_at=now)
        changes.put(valve)
        return valve

    if run.clock.now() - run.signals.valve(interface).measured_at >= MEASURE_SECONDS:
        run.signals.valves[interface.name] = run.transact(plan)


def interfaces_named(run: Run, names: Collection[str]) -> list[Interface]:
    """A receiver's name stands for its interfaces."""
    interfaces = run.config.interfaces.values()
    if unknown := set(names) - {name for each in interfaces for name in (each.name, each.flow.receiver)}:
        raise ConfigError(f"no interface, or receiver in use, is named {', '.join(sorted(unknown))}")
    return [each for each in interfaces if each.name in names or each.flow.receiver in names]


def set_paused(run: Run, names: Collection[str], *, paused: bool) -> list[str]:
    """Resuming also closes the breaker. Returns the interfaces."""
    chosen = interfaces_named(run, names)
    for interface in chosen:
        run.transact(lambda changes: _set_paused(Books(run, changes), interface, paused))  # noqa: B023
    send_digests(run, "breaker")
    return [each.name for each in chosen]


def _set_paused(books: Books, interface: Interface, paused: bool) -> None:
    changes = books.changes
    valve = changes.get(Valve, Valve(interface.name).key) or Valve(interface.name)
    changes.put(replace(valve, paused=paused))
    breaker = changes.get(Breaker, Breaker(interface.breaker_name).key)
    if paused and not valve.paused:
        _tell(books, interface, "opened", f"An operator paused {interface.name}. Its messages are held.")
    if not paused and (valve.paused or (breaker and breaker.state != "closed")):
        changes.put(Breaker(interface.breaker_name, since=books.now, counted_from=books.now))
        _tell(
            books, interface, "closed", f"An operator resumed {interface.name}. Held messages go out again."
        )


def _room(run: Run, interface: Interface) -> int:
    flow, rooms = interface.flow, []
    if flow.max_unconfirmed is not None:
        rooms.append(flow.max_unconfirmed - lookup.counts(run.stack, interface.name)["in_flight"])
    if flow.max_source_depth is not None:
        queue = run.gate.admit(interface)
        try:
            depth = run.broker(interface.broker).depth(queue) if queue else flow.max_source_depth
            if depth is None:
                raise BrokerError("max_source_depth is set, and the broker does not report depths")
        except BrokerError as error:
            run.tally.error(interface.name, error)
            return 0
        rooms.append(flow.max_source_depth - depth)
    return max(0, min(rooms))


def _advance(run: Run, interfaces: list[Interface], seen: Evidence) -> tuple[Breaker, bool]:
    first = interfaces[0]
    policy = first.flow.breaker or BreakerPolicy()

    def plan(changes: Changes) -> tuple[Breaker, bool]:
        books = Books(run, changes)
        old = changes.get(Breaker, Breaker(first.breaker_name).key) or Breaker(first.breaker_name)
        watched = min(
            books.now if each.target else run.signals.watched_until.get(each.name, 0) for each in interfaces
        )
        changes.load(Story.key_for(each.message_id) for each in old.graced)
        result = partial(_probe_result, run, books, quiet_seconds(old, policy))
        graced = {each: result(each) for each in old.graced}
        new = advanced(old, policy, seen, result(old.probe), watched, books.now, graced)
        changes.put(new)
        if (old.state == "closed") == (new.state == "closed"):
            return new, False
        if new.state == "closed":
            _tell(books, first, "closed", "Held messages go out at full speed again.")
        else:
            probing = f"one goes out as a probe at least every {duration_text(policy.probe_seconds)}"
            _tell(
                books,
                first,
                "opened",
                f"Nearly all recent retries failed. Messages are held and spend no attempts; {probing}.",
            )
        return new, True

    return run.transact(plan)


def _probe_result(run: Run, books: Books, quiet: float, probe: Probe | None) -> ProbeResult:
    if probe is None:
        return "pending"
    interface = run.config.interfaces.get(probe.interface)
    story = books.changes.get(Story, Story.key_for(probe.message_id))
    step = story.step(probe.entry) if story else None
    if step and (step.outcome == "recovered" or step.rule == REJECTED):
        return "succeeded"
    if interface is None or step is None or step.outcome != "not_seen_again":
        return "failed"
    if interface.target or "processed" in interface.policy.sla.limits:
        # Here success is reported, so silence is not success.
        patience = (
            interface.target.timeout_seconds + 15
            if interface.target
            else interface.policy.sla.in_flight_seconds
        )
        return "failed" if books.now > probe.at + min(patience, LOST_PROBE_SECONDS) else "pending"
    is_quiet = run.signals.watched_until.get(interface.name, 0) >= probe.at + quiet
    return "succeeded" if is_quiet else "pending"


def _tell(books: Books, interface: Interface, event: str, text: str) -> None:
    subject = f"{interface.breaker_name.replace('#', ' ')} {event}"
    books.notify(interface.name, "breaker", NoticeLine(id=subject, at=books.now, reason=text))
