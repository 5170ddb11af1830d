"""ActiveMQ's typed maps, which hold a message's properties, to and from the core's headers."""

import struct
from collections.abc import Mapping

from redriver.brokers.activemq import wire
from redriver.brokers.activemq.wire import BYTE, INT, LONG, SHORT, UNSIGNED_SHORT, Reader, WireError
from redriver.core.message import Header

MAX_DEPTH = 16
MAX_VALUES = 10_000

_NULL, _BOOLEAN, _CHAR, _STRING, _BYTES, _MAP, _LIST, _BIG_STRING = 0, 1, 3, 9, 10, 11, 12, 13
_NUMBERS = {
    "byte": (2, BYTE),
    "short": (4, SHORT),
    "int": (5, INT),
    "long": (6, LONG),
    "double": (7, struct.Struct(">d")),
    "float": (8, struct.Struct(">f")),
}
_NUMBER_NAMES = {code: name for name, (code, _) in _NUMBERS.items()}
# Where Java's client changes to the long form.
_BIG_STRING_BYTES = 8191


def decode_properties(data: bytes | None) -> dict[str, Header]:
    if not data:
        return {}
    reader = Reader(data)
    properties = _Decoder(reader).map(depth=0)
    if reader.remaining:
        raise WireError(f"{reader.remaining} bytes follow the last property")
    return properties


def encode_properties(properties: Mapping[str, Header]) -> bytes:
    entries = (wire.text(name) + _encode(header) for name, header in properties.items())
    return INT.pack(len(properties)) + b"".join(entries)


class _Decoder:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._values = 0

    def map(self, depth: int) -> dict[str, Header]:
        return {self._reader.text(): self._value(depth) for _ in self._items(depth)}

    def _items(self, depth: int) -> range:
        if depth > MAX_DEPTH:
            raise WireError(f"properties are nested more than {MAX_DEPTH} deep")
        # Java writes -1 for a map that is null.
        count = max(self._reader.number(INT), 0)
        self._values += count
        if self._values > MAX_VALUES:
            raise WireError(f"properties hold more than {MAX_VALUES} values")
        return range(count)

    def _value(self, depth: int) -> Header:
        reader = self._reader
        code = reader.code()
        if name := _NUMBER_NAMES.get(code):
            layout = _NUMBERS[name][1]
            return Header(name, layout.unpack(reader.take(layout.size))[0])
        if code in (_STRING, _BIG_STRING):
            data = reader.sized(UNSIGNED_SHORT if code == _STRING else INT)
            text = wire.from_java_utf8(data)
            # Other clients write plain UTF-8, or worse. Keeping the bytes keeps what a consumer will read.
            return Header("String", data if text is None else text)
        if code == _NULL:
            return Header("null", None)
        if code == _BOOLEAN:
            return Header("boolean", reader.flag())
        if code == _CHAR:
            return Header("char", chr(reader.number(UNSIGNED_SHORT)))
        if code == _BYTES:
            return Header("bytes", reader.sized(INT))
        if code == _MAP:
            return Header("map", self.map(depth + 1))
        if code == _LIST:
            return Header("list", tuple(self._value(depth + 1) for _ in self._items(depth + 1)))
        raise WireError(f"a property has the unknown type {code}")


def _encode(header: Header) -> bytes:
    match header.type, header.value:
        case _, None:
            return bytes([_NULL])
        case _, bool(value):
            return bytes([_BOOLEAN, value])
        case name, int(value) | float(value):
            code, layout = _NUMBERS.get(name) or _NUMBERS["long" if isinstance(value, int) else "double"]
            return bytes([code]) + wire.number(layout, value)
        case "char", str(value) if len(value) == 1:
            return bytes([_CHAR]) + wire.number(UNSIGNED_SHORT, ord(value))
        case _, str(value):
            return _encode_string(wire.to_java_utf8(value))
        case "String", bytes(value):
            return _encode_string(value)
        case _, bytes(value):
            return bytes([_BYTES]) + wire.sized(INT, value)
        case _, tuple(items):
            return bytes([_LIST]) + INT.pack(len(items)) + b"".join(map(_encode, items))
        case _, dict(fields):
            return bytes([_MAP]) + encode_properties(fields)
    raise WireError("a property has a type that ActiveMQ lacks")


def _encode_string(data: bytes) -> bytes:
    if len(data) < _BIG_STRING_BYTES:
        return bytes([_STRING]) + wire.sized(UNSIGNED_SHORT, data)
    return bytes([_BIG_STRING]) + wire.sized(INT, data)
