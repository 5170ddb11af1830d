"""The tests that rules and `match` are made of."""

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal
from fnmatch import fnmatchcase

from redriver.core.failure import Failure, JsonNumber
from redriver.core.selectors import Selector, as_number

COMPARISONS: dict[str, Callable[[Decimal, Decimal], bool]] = {
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
}


@dataclass(frozen=True, slots=True)
class Condition:
    """Every part that is set must hold. Within `equals` or `globs`, one hit is enough."""

    selector: Selector
    present: bool = True
    equals: tuple[str, ...] = ()
    globs: tuple[str, ...] = ()
    bounds: tuple[tuple[str, Decimal], ...] = ()

    def holds(self, failure: Failure) -> bool:
        value = failure.value(self.selector)
        if value is None or not self.present:
            return (value is not None) == self.present
        if self.equals and not any(_equal(value, wanted) for wanted in self.equals):
            return False
        if self.globs and not any(_fits(value, pattern) for pattern in self.globs):
            return False
        if not self.bounds:
            return True
        number = as_number(value)
        return number is not None and all(COMPARISONS[name](number, bound) for name, bound in self.bounds)


def all_hold(conditions: Iterable[Condition], failure: Failure) -> bool:
    return all(condition.holds(failure) for condition in conditions)


def _equal(value: str, wanted: str) -> bool:
    if value == wanted:
        return True
    number = as_number(value) if isinstance(value, JsonNumber) else None
    return number is not None and number == as_number(wanted)


def _fits(value: str, pattern: str) -> bool:
    # Brackets are common in error text, so only * and ? are special.
    return _equal(value, pattern) or fnmatchcase(value, pattern.replace("[", "[[]"))
