"""ActiveMQ's messages to and from the core's."""

import base64
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from redriver.brokers.activemq.bodies import Form, read_body, write_content
from redriver.brokers.activemq.properties import decode_properties, encode_properties
from redriver.brokers.activemq.structures import Blob, Destination, JmsMessage, Kind, MessageId
from redriver.brokers.activemq.wire import WireError
from redriver.core.dialects.dead_letters import ACTIVEMQ_CAUSE as CAUSE
from redriver.core.dialects.detect import has_consumers_report
from redriver.core.message import STAMP, Arrival, Header, Message, Outgoing

_BROKER_OWNED = (CAUSE, "originalExpiration", "originalDeliveryMode", "scheduledJobId", "redeliveryDelay")
_SCHEDULING_PREFIX = "AMQ_SCHEDULED_"
# What follows the exception's class in the broker's own causes. Any other is a consumer's rejection.
_REASONS = {
    "Message Expired": "expired",
    "duplicate from store": "duplicate",
    "duplicate paged in": "duplicate",
}


def read_arrival(found: JmsMessage, broker: str, queue: str, now: float, handle: object) -> Arrival:
    message = read_message(found)
    original = _died_on(found, message.headers)
    reason = _dead_letter_reason(original, message.headers)
    # The broker sets this on every enqueue, a move to a dead-letter queue included.
    enqueued_at = found.broker_in_time / 1000 if found.broker_in_time > 0 else None
    transport = {
        "JMSMessageID": found.id.jms_id,
        "JMSType": found.jms_type,
        "JMSCorrelationID": found.correlation_id,
        "JMSPriority": found.priority,
        "JMSXGroupID": found.group,
        "JMSXDeliveryCount": found.redeliveries + 1,
        "BodyType": found.kind.name.lower(),
        "OriginalDestination": original,
        "DeadLetterReason": reason,
    }
    return Arrival(
        broker=broker,
        queue=queue,
        # The key alone would repeat when an operator moves a dead letter back and it dies again.
        broker_id=f"{found.id.key}@{found.broker_in_time}",
        message=message,
        received_at=now,
        enqueued_at=enqueued_at,
        failed_at=enqueued_at,
        given_out_at=found.broker_out_time / 1000 if found.broker_out_time > 0 else None,
        origin=None if original is None else original.name if original.scheme == "queue" else str(original),
        transport={name: str(value) for name, value in transport.items() if value is not None},
        unsafe_to_retry=_why_unsafe(original, reason),
        handle=handle,
    )


def read_message(found: JmsMessage) -> Message:
    """Never fails. What cannot be read is kept in the envelope, and bars the message from being sent."""
    # Whether the content is compressed is among the fields that follow a nested command.
    kind = found.kind if found.unread is None else Kind.MESSAGE
    body, form = read_body(kind, found.content, compressed=found.compressed)
    envelope: dict[str, Any] = {
        "kind": found.kind.name.lower(),
        "form": form.value,
        "compressed": found.compressed,
        "message_id": found.id.jms_id,
        "correlation_id": found.correlation_id,
        "type": found.jms_type,
        "reply_to": found.reply_to and str(found.reply_to),
        "original_destination": found.original_destination and str(found.original_destination),
        "persistent": found.persistent,
        "priority": found.priority,
        "timestamp": found.timestamp,
        "expiration": found.expiration,
        "group_sequence": found.group_sequence,
        "user_id": found.user_id,
        "blob": found.blob and asdict(found.blob),
    }
    if found.unread is not None:
        envelope["unsendable"] = "it carries a broker command, as advisory messages do"
        envelope["unread_base64"] = base64.b64encode(found.unread).decode()
    try:
        headers = decode_properties(found.properties)
    except WireError as error:
        headers = {}
        envelope["unsendable"] = f"its properties cannot be read: {error}"
        envelope["properties_base64"] = base64.b64encode(found.properties or b"").decode()
    return Message(
        body, headers, found.group, {name: each for name, each in envelope.items() if each is not None}
    )


def write_message(outgoing: Outgoing, queue: Destination, new_id: MessageId, now: float) -> JmsMessage:
    """Raises `WireError` if the message is at fault. With no envelope it is a persistent TextMessage."""
    message, envelope = outgoing.message, outgoing.message.envelope
    if "unsendable" in envelope:
        raise WireError(envelope["unsendable"])
    compressed, expiration = envelope.get("compressed", False), _expiration(outgoing)
    headers = _headers_to_send(outgoing)
    return JmsMessage(
        kind=Kind[envelope.get("kind", "text").upper()],
        id=replace(new_id, shown_as=envelope.get("message_id")),
        destination=queue,
        original_destination=_destination(envelope, "original_destination")
        if outgoing.stamp is None
        else None,
        group=message.group,
        group_sequence=envelope.get("group_sequence", 0),
        correlation_id=envelope.get("correlation_id"),
        persistent=envelope.get("persistent", True),
        # The broker would confirm an expired message, and then drop it or dead-letter it.
        expiration=expiration if expiration > now * 1000 else 0,
        priority=envelope.get("priority", 4),
        reply_to=_destination(envelope, "reply_to"),
        timestamp=envelope.get("timestamp", round(now * 1000)),
        jms_type=envelope.get("type"),
        content=write_content(message.body, Form(envelope.get("form", Form.TEXT)), compressed=compressed),
        properties=encode_properties(headers) if headers else None,
        compressed=compressed,
        user_id=envelope.get("user_id"),
        blob=Blob(**envelope["blob"]) if "blob" in envelope else None,
    )


def _expiration(outgoing: Outgoing) -> int:
    """A dead letter's expiry is its dead-letter queue's, and would have the redrive dropped in time."""
    message = outgoing.message
    died = CAUSE in message.headers or message.envelope.get("original_destination", "").startswith("queue:")
    return 0 if died and outgoing.stamp is not None else message.envelope.get("expiration", 0)


def _headers_to_send(outgoing: Outgoing) -> Mapping[str, Header]:
    if outgoing.stamp is None:
        return outgoing.message.headers
    kept = {
        name: header
        for name, header in outgoing.message.headers.items()
        if name not in _BROKER_OWNED and not name.startswith(_SCHEDULING_PREFIX)
    }
    return kept | {STAMP: Header("String", outgoing.stamp)}


def _destination(envelope: Mapping[str, Any], name: str) -> Destination | None:
    return Destination.parse(envelope[name]) if name in envelope else None


def _died_on(found: JmsMessage, headers: Mapping[str, Header]) -> Destination | None:
    original = found.original_destination
    # A virtual topic also sets the field, and it stays when that queue's consumer forwards a failure.
    if original and original.scheme == "topic" and has_consumers_report(headers) and CAUSE not in headers:
        return None
    return original


def _dead_letter_reason(original: Destination | None, headers: Mapping[str, Header]) -> str | None:
    if original is None:
        return None
    cause = headers[CAUSE].text().partition(": ")[2] if CAUSE in headers else ""
    return next((reason for start, reason in _REASONS.items() if cause.startswith(start)), "rejected")


def _why_unsafe(original: Destination | None, reason: str | None) -> str | None:
    if reason == "expired":
        return "it expired before it was consumed"
    if reason == "duplicate":
        return "the broker set it aside as a duplicate"
    if original and original.scheme.endswith("topic"):
        return "it came from a topic, and the broker does not say which subscriber failed"
    return None
