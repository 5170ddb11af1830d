"""The structures inside OpenWire version 12's commands: destinations, ids and messages."""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Self

from redriver.brokers.activemq import wire
from redriver.brokers.activemq.wire import ABSENT, BYTE, INT, LONG, SHORT, Reader

_MESSAGE_ID, _LOCAL_TRANSACTION, _XA_TRANSACTION = 110, 111, 112
_CONNECTION_ID, _SESSION_ID, _CONSUMER_ID, _PRODUCER_ID, _BROKER_ID = range(120, 125)
_SCHEMES = {100: "queue", 101: "topic", 102: "temp-queue", 103: "temp-topic"}
_SCHEME_CODES = {scheme: code for code, scheme in _SCHEMES.items()}
SESSION = 1
"""A connection of ours has one session."""


class Kind(IntEnum):
    MESSAGE = 23
    BYTES = 24
    MAP = 25
    OBJECT = 26
    STREAM = 27
    TEXT = 28
    BLOB = 29


@dataclass(frozen=True, slots=True)
class Destination:
    name: str
    scheme: str = "queue"

    def __str__(self) -> str:
        return f"{self.scheme}://{self.name}"

    @classmethod
    def parse(cls, text: str) -> Self:
        scheme, _, name = text.partition("://")
        return cls(name, scheme)

    @classmethod
    def read(cls, reader: Reader) -> Self:
        scheme = _SCHEMES[reader.expect(*_SCHEMES)]
        return cls(reader.optional_text() or "", scheme)

    def encode(self) -> bytes:
        return wire.structure(_SCHEME_CODES[self.scheme], wire.optional_text(self.name))


@dataclass(frozen=True, slots=True)
class ProducerId:
    connection: str | None
    session: int = SESSION
    value: int = 1

    @classmethod
    def read(cls, reader: Reader) -> Self:
        reader.expect(_PRODUCER_ID)
        return cls(reader.optional_text(), value=reader.number(LONG), session=reader.number(LONG))

    def encode(self) -> bytes:
        numbers = LONG.pack(self.value), LONG.pack(self.session)
        return wire.structure(_PRODUCER_ID, wire.optional_text(self.connection), *numbers)


@dataclass(frozen=True, slots=True)
class ConsumerId:
    connection: str | None
    value: int
    session: int = SESSION

    @classmethod
    def read(cls, reader: Reader) -> Self:
        reader.expect(_CONSUMER_ID)
        return cls(reader.optional_text(), session=reader.number(LONG), value=reader.number(LONG))

    def encode(self) -> bytes:
        numbers = LONG.pack(self.session), LONG.pack(self.value)
        return wire.structure(_CONSUMER_ID, wire.optional_text(self.connection), *numbers)


@dataclass(frozen=True, slots=True)
class TransactionId:
    connection: str
    value: int

    def encode(self) -> bytes:
        return wire.structure(_LOCAL_TRANSACTION, LONG.pack(self.value), connection_id(self.connection))


@dataclass(frozen=True, slots=True)
class MessageId:
    producer: ProducerId
    sequence: int
    shown_as: str | None = None
    broker_sequence: int = 0

    @property
    def key(self) -> str:
        """What the broker tells messages apart by. It drops a message whose key it has seen."""
        return f"{self.producer.connection}:{self.producer.session}:{self.producer.value}:{self.sequence}"

    @property
    def jms_id(self) -> str:
        if self.shown_as is None:
            return self.key
        return self.shown_as if self.shown_as.startswith("ID:") else f"ID:{self.shown_as}"

    @classmethod
    def read(cls, reader: Reader) -> Self:
        reader.expect(_MESSAGE_ID)
        shown_as = reader.optional_text()
        return cls(reader.required(ProducerId.read), reader.number(LONG), shown_as, reader.number(LONG))

    def encode(self) -> bytes:
        numbers = LONG.pack(self.sequence), LONG.pack(self.broker_sequence)
        return wire.structure(
            _MESSAGE_ID, wire.optional_text(self.shown_as), self.producer.encode(), *numbers
        )


@dataclass(frozen=True, slots=True)
class Blob:
    """Where a BlobMessage's content is. Redriver never fetches it."""

    url: str | None
    mime_type: str | None
    deleted_by_broker: bool


@dataclass(frozen=True, slots=True)
class JmsMessage:
    """Content and properties are still bytes here. Times are milliseconds since the epoch, or 0."""

    kind: Kind
    id: MessageId
    destination: Destination
    original_destination: Destination | None = None
    group: str | None = None
    group_sequence: int = 0
    correlation_id: str | None = None
    persistent: bool = True
    expiration: int = 0
    priority: int = 4
    reply_to: Destination | None = None
    timestamp: int = 0
    jms_type: str | None = None
    content: bytes | None = None
    properties: bytes | None = None
    compressed: bool = False
    redeliveries: int = 0
    user_id: str | None = None
    broker_in_time: int = 0
    broker_out_time: int = 0
    blob: Blob | None = None
    unread: bytes | None = None
    """An advisory nests a command of any type, without its length. This is everything from there on."""


def connection_id(connection: str) -> bytes:
    return wire.structure(_CONNECTION_ID, wire.optional_text(connection))


def session_id(connection: str) -> bytes:
    return wire.structure(_SESSION_ID, wire.optional_text(connection), LONG.pack(SESSION))


def _encode_optional(value: Destination | TransactionId | None) -> bytes:
    return ABSENT if value is None else value.encode()


def read_message(reader: Reader) -> JmsMessage:
    kind = Kind(reader.expect(*Kind))
    reader.take(INT.size + 1)  # The producer's command id, and whether it wanted an answer.
    reader.optional(ProducerId.read)
    destination = reader.required(Destination.read)
    reader.optional(_skip_transaction)
    original_destination = reader.optional(Destination.read)
    message_id = reader.required(MessageId.read)
    reader.optional(_skip_transaction)
    message = JmsMessage(
        kind,
        message_id,
        destination,
        original_destination,
        group=reader.optional_text(),
        group_sequence=reader.number(INT),
        correlation_id=reader.optional_text(),
        persistent=reader.flag(),
        expiration=reader.number(LONG),
        priority=reader.number(BYTE),
        reply_to=reader.optional(Destination.read),
        timestamp=reader.number(LONG),
        jms_type=reader.optional_text(),
        content=reader.optional_bytes(),
        properties=reader.optional_bytes(),
    )
    if reader.flag():
        return replace(message, unread=reader.take(reader.remaining))
    return _with_trailing_fields(message, reader)


def _with_trailing_fields(message: JmsMessage, reader: Reader) -> JmsMessage:
    reader.optional(ConsumerId.read)
    compressed, redeliveries = reader.flag(), reader.number(INT)
    reader.optional(_skip_brokers)
    reader.number(LONG)  # Arrival, which brokers leave at 0.
    user_id = reader.optional_text()
    reader.take(2)  # Two flags for networks of brokers.
    reader.optional(_skip_brokers)
    broker_in_time = reader.number(LONG)
    broker_out_time = reader.number(LONG)
    reader.take(1)  # Whether it opens a group.
    is_blob = message.kind is Kind.BLOB
    return replace(
        message,
        compressed=compressed,
        redeliveries=redeliveries,
        user_id=user_id,
        broker_in_time=broker_in_time,
        broker_out_time=broker_out_time,
        blob=Blob(reader.optional_text(), reader.optional_text(), reader.flag()) if is_blob else None,
    )


def encode_message_fields(message: JmsMessage, transaction: TransactionId | None) -> bytes:
    """All that follows the type, the command id and the flag that asks for an answer."""
    fields = [
        message.id.producer.encode(),
        message.destination.encode(),
        _encode_optional(transaction),
        _encode_optional(message.original_destination),
        message.id.encode(),
        ABSENT,  # The original transaction.
        wire.optional_text(message.group),
        wire.number(INT, message.group_sequence),
        wire.optional_text(message.correlation_id),
        wire.flag(message.persistent),
        wire.number(LONG, message.expiration),
        wire.number(BYTE, message.priority),
        _encode_optional(message.reply_to),
        wire.number(LONG, message.timestamp),
        wire.optional_text(message.jms_type),
        wire.optional_bytes(message.content),
        wire.optional_bytes(message.properties),
        ABSENT * 2,  # A nested command, and a target consumer.
        wire.flag(message.compressed),
        INT.pack(message.redeliveries),
        ABSENT + LONG.pack(0),  # The brokers that it passed, and arrival.
        wire.optional_text(message.user_id),
        ABSENT * 3,  # The two network flags, and the cluster.
        LONG.pack(message.broker_in_time),
        LONG.pack(0) + ABSENT,  # When it left the broker, and whether it opens a group.
    ]
    if blob := message.blob:
        fields += map(wire.optional_text, (blob.url, blob.mime_type))
        fields.append(wire.flag(blob.deleted_by_broker))
    return b"".join(fields)


def _skip_transaction(reader: Reader) -> None:
    if reader.expect(_LOCAL_TRANSACTION, _XA_TRANSACTION) == _XA_TRANSACTION:
        reader.number(INT)
        reader.optional_bytes()
        reader.optional_bytes()
        return
    reader.number(LONG)
    if reader.flag():
        reader.expect(_CONNECTION_ID)
        reader.optional_text()


def _skip_brokers(reader: Reader) -> None:
    for _ in range(reader.number(SHORT)):
        if reader.flag():
            reader.expect(_BROKER_ID)
            reader.optional_text()
