"""The envelope that SNS puts round a message, unless delivery is raw."""

import base64
from typing import Any

from redriver.core.dialects.bodies import as_bytes, fields_at, text_at
from redriver.core.dialects.report import Evidence, Origin, Report


def read_envelope(found: Evidence) -> Report | None:
    if b'"TopicArn"' not in found.body:
        return None
    envelope = found.json
    topic, message = text_at(envelope, "TopicArn") or "", text_at(envelope, "Message")
    if text_at(envelope, "Type") != "Notification" or not topic.startswith("arn:") or message is None:
        return None
    values = {name: _value(each) for name, each in fields_at(envelope, "MessageAttributes").items()}
    return Report(
        "sns",
        origin=Origin("other", topic),
        identity=text_at(envelope, "MessageId"),
        # Otherwise a consumer may be publishing its failures, each in a new envelope.
        keeps_identity=found.arrival.origin is not None,
        attributes={name: value for name, value in values.items() if value is not None},
        payload=as_bytes(message),
    )


def _value(attribute: Any) -> str | None:
    value = text_at(attribute, "Value")
    if value is None or text_at(attribute, "Type") != "Binary":
        return value
    try:
        return base64.b64decode(value).decode(errors="replace")
    except ValueError:
        return value
