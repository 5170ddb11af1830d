"""AMQP field tables, as pika decodes them, to and from typed headers."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from pika.data import LongLong

from redriver.core.message import Header

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_PLAIN_TYPES = {bool: "bool", float: "double", str: "string", bytes: "bytes", type(None): "null"}


def read_name(name: str | bytes) -> str:
    """Names and properties need not be UTF-8. Escaped, their bytes pass through JSON."""
    return name.decode(errors="surrogateescape") if isinstance(name, bytes) else name


def write_name(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def read_table(table: Mapping[Any, Any]) -> dict[str, Header]:
    return {read_name(name): read_field(value) for name, value in table.items()}


def write_table(headers: Mapping[str, Header]) -> dict[bytes, Any]:
    return {write_name(name): _write_field(header) for name, header in headers.items()}


def read_field(value: object) -> Header:
    match value:
        case bool() | float() | str() | bytes() | None:
            return Header(next(name for kind, name in _PLAIN_TYPES.items() if isinstance(value, kind)), value)
        case int():
            wide = isinstance(value, LongLong) or not -(2**31) <= value < 2**31
            return Header("int64" if wide else "int32", int(value))
        case Decimal():
            return Header("decimal", str(value))
        case datetime():
            moment = value if value.tzinfo else value.replace(tzinfo=UTC)
            return Header("timestamp", (moment - _EPOCH) // timedelta(seconds=1))
        case list():
            return Header("array", tuple(read_field(item) for item in value))
        case dict():
            return Header("table", read_table(value))
    raise TypeError(f"a header cannot hold a {type(value).__name__}")


def _write_field(header: Header) -> object:
    match header.type, header.value:
        case "int64", int(number):
            return LongLong(number)
        case "decimal", str(text):
            return Decimal(text)
        case "timestamp", int(seconds):
            return _EPOCH + timedelta(seconds=seconds)
        case _, tuple(items):
            return [_write_field(item) for item in items]
        case _, dict(table):
            return write_table(table)
    return header.value
