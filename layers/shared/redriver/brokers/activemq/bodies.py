"""A message's content as rules and operators read it, and back. Java objects are never deserialised."""

import zlib
from enum import StrEnum

from redriver.brokers.activemq import wire
from redriver.brokers.activemq.structures import Kind
from redriver.brokers.activemq.wire import INT, WireError

MAX_INFLATED_BYTES = 4 * 1024 * 1024


class Form(StrEnum):
    """How a body relates to the content on the wire."""

    ABSENT = "absent"
    """There is no content, which JMS tells apart from empty content."""
    TEXT = "text"
    """UTF-8 here, and Java's variant of it on the wire."""
    FOREIGN_TEXT = "foreign text"
    """Text that another client did not write in Java's variant. Its bytes are kept."""
    BYTES = "bytes"
    OPAQUE = "opaque"
    """The content itself, still compressed if it was."""


def read_body(kind: Kind, content: bytes | None, *, compressed: bool) -> tuple[bytes, Form]:
    if content is None:
        return b"", Form.ABSENT
    if kind is Kind.TEXT:
        plain = _inflated(content) if compressed else content
        if plain is not None and (data := _after_length(plain)) is not None:
            text = wire.from_java_utf8(data)
            return (
                (data, Form.FOREIGN_TEXT)
                if text is None
                else (text.encode(errors="surrogatepass"), Form.TEXT)
            )
    if kind is Kind.BYTES:
        if not compressed:
            return content, Form.BYTES
        # Here the length comes first, outside the compressed stream.
        plain = _inflated(content[INT.size :])
        if plain is not None and content.startswith(INT.pack(len(plain))):
            return plain, Form.BYTES
    return content, Form.OPAQUE


def write_content(body: bytes, form: Form, *, compressed: bool) -> bytes | None:
    if form is Form.ABSENT:
        return None
    if form is Form.OPAQUE:
        return body
    if form is Form.BYTES:
        return INT.pack(len(body)) + zlib.compress(body) if compressed else body
    if form is Form.TEXT:
        try:
            body = wire.to_java_utf8(body.decode(errors="surrogatepass"))
        except UnicodeDecodeError:
            raise WireError("its body is not UTF-8 text") from None
    content = wire.sized(INT, body)
    return zlib.compress(content) if compressed else content


def _after_length(data: bytes) -> bytes | None:
    return data[INT.size :] if data.startswith(INT.pack(len(data) - INT.size)) else None


def _inflated(data: bytes) -> bytes | None:
    """None unless this is one whole stream, within the limit."""
    stream = zlib.decompressobj()
    try:
        plain = stream.decompress(data, MAX_INFLATED_BYTES)
    except zlib.error:
        return None
    return plain if stream.eof and not stream.unused_data else None
