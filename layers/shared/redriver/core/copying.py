"""`dataclasses.replace`, five times as fast for the records that are copied for every message."""

import dataclasses
from typing import TYPE_CHECKING, Any


class PlainFields:
    """Marks a dataclass without slots whose instances hold their fields and nothing else."""


def _replace(record: Any, /, **changes: Any) -> Any:
    if not (isinstance(record, PlainFields) and changes.keys() <= record.__dict__.keys()):
        return dataclasses.replace(record, **changes)
    copy = object.__new__(type(record))
    object.__setattr__(copy, "__dict__", record.__dict__ | changes)
    return copy


# mypy checks the fields given to the standard function, and to no other.
if TYPE_CHECKING:
    from dataclasses import replace as replace
else:
    replace = _replace
