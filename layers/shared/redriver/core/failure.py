"""Reading an arrival: what failed, how often, and the values that rules ask for."""

import json
from functools import cached_property
from typing import Any

from redriver.core.dialects.reading import AUTOMATIC, Reading
from redriver.core.errors import NewerFormatError
from redriver.core.message import ERROR_MESSAGE, ERROR_TYPE, RETRY_COUNT, STAMP, Arrival
from redriver.core.selectors import Selector, as_number
from redriver.core.stamp import Stamp, parse_stamp
from redriver.core.text import digest, one_line

MAX_COUNT = 999_999_999
_ABSENT = object()


class JsonNumber(str):
    """A number from a JSON body, as it was written."""


class Failure:
    """Reading never raises. What could not be read is in `notes`, and ends up in the reason."""

    def __init__(self, arrival: Arrival, reading: Reading = AUTOMATIC) -> None:
        self.arrival = arrival
        self.reading = reading
        self.dialect = reading.dialect or "plain"
        self.notes: list[str] = []
        self.body_hash = digest(arrival.message.body)
        self._stale: tuple[str, ...] = ()
        self.retry_count = self._read_count()
        self.newer_format: NewerFormatError | None = None
        self.stamp = self._read_stamp()
        if arrival.origin and self.stamp and self.stamp.generation:
            # The broker moved a replay as we had sent it, so these tell of the failure that was mended.
            self._stale = (ERROR_TYPE, ERROR_MESSAGE)
        self.error_type = self._attribute(ERROR_TYPE)
        self.error_text = self._attribute(ERROR_MESSAGE)

    @property
    def failed_at(self) -> float:
        arrival = self.arrival
        return min(arrival.failed_at or arrival.received_at, arrival.received_at)

    @property
    def is_json(self) -> bool:
        return self._json is not _ABSENT

    def read_as(self, reading: Reading) -> "Failure":
        """For once routing has found the interface, whose own way of reading may differ."""
        return self if reading == self.reading else Failure(self.arrival, reading)

    def value(self, selector: Selector) -> str | None:
        """The value as text, or None where the message has none."""
        if selector.path is None:
            return self._attribute(selector.text)
        node = self._json
        for step in selector.path:
            if isinstance(step, int):
                node = node[step] if isinstance(node, list) and step < len(node) else _ABSENT
            else:
                node = node.get(step, _ABSENT) if isinstance(node, dict) else _ABSENT
        match node:
            case str():
                return node
            case bool():
                return str(node).lower()
            case list() | dict():
                return ""
        return None

    @cached_property
    def _json(self) -> Any:
        try:
            return json.loads(self.arrival.message.body, parse_int=JsonNumber, parse_float=JsonNumber)
        except (ValueError, RecursionError):
            return _ABSENT

    def _attribute(self, name: str) -> str | None:
        # The broker's word comes first: a sender can name an attribute anything.
        if name in self.arrival.transport:
            return self.arrival.transport[name]
        header = self.arrival.message.headers.get(name)
        return None if header is None or name in self._stale else header.text()

    def _read_count(self) -> int:
        text = self._attribute(RETRY_COUNT)
        if text is None:
            return 0
        number = as_number(text)
        if number is None or number < 0 or number != number.to_integral_value():
            self.notes.append(f"RetryCount '{one_line(text, 24)}' is not a count and was ignored")
            return 0
        return MAX_COUNT if number > MAX_COUNT else int(number)

    def _read_stamp(self) -> Stamp | None:
        text = self._attribute(STAMP)
        if text is None:
            return None
        try:
            stamp = parse_stamp(text)
        except NewerFormatError as error:
            self.newer_format = error
            return None
        if stamp is None:
            self.notes.append("an unreadable stamp was ignored")
        return stamp
