"""Quicker dataclasses, for the records that are made and copied for every message."""

import dataclasses
from typing import TYPE_CHECKING, Any, TypeVar, dataclass_transform

RecordT = TypeVar("RecordT")
_PLAIN_RECORDS: set[type] = set()


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(dataclasses.field,))
def plain_record(kind: type[RecordT]) -> type[RecordT]:
    """Frozen for mypy alone: to be so at run time would triple the time to make one."""
    _PLAIN_RECORDS.add(kind)
    return dataclasses.dataclass(kw_only=True, unsafe_hash=True)(kind)


def _replace(record: Any, /, **changes: Any) -> Any:
    if type(record) in _PLAIN_RECORDS:
        fields = record.__dict__ | changes
        if len(fields) == len(record.__dict__):
            copy = object.__new__(type(record))
            copy.__dict__ = fields
            return copy
    return dataclasses.replace(record, **changes)


# mypy checks the fields given to the standard function, and to no other.
if TYPE_CHECKING:
    from dataclasses import replace as replace
else:
    replace = _replace
