"""A receipt: a producer's or consumer's report that a message reached a stage."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from redriver.core import times
from redriver.core.errors import RedriverError
from redriver.core.text import digest, escaped, one_line

VERSION = 1
TRACKING_ID = "RedriverId"
"""The attribute in which a tracked message carries its id."""
STAGES = (
    "sending",
    "sent",
    "arrived",
    "delivered",
    "processed",
    "failed",
    "replied",
    "reply_arrived",
    "reply_received",
)
MAX_RECEIPT_BYTES = 16 * 1024
MAX_ID_LENGTH = 256


class MalformedReceiptError(RedriverError):
    """The text names the field at fault."""


@dataclass(frozen=True, slots=True)
class Receipt:
    interface: str
    id: str
    stage: str
    at: float
    business_id: str | None = None
    reply_id: str | None = None
    """On a receipt about the request: the id of its reply."""
    stamp: str | None = None
    """The `RedriverStamp` of the delivery that it reports on."""

    def to_json(self) -> str:
        at = datetime.fromtimestamp(self.at, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        fields = {"v": VERSION, "interface": self.interface, "id": self.id, "stage": self.stage, "at": at}
        optional = {"business_id": self.business_id, "reply_id": self.reply_id, "stamp": self.stamp}
        return json.dumps(fields | {name: value for name, value in optional.items() if value})


def copy_key(interface: str, tracking_id: str) -> str:
    """Where in the bucket a producer keeps a copy of a tracked message."""
    return f"copies/{interface}/{digest(tracking_id)}.json"


def parse_receipt(data: bytes) -> Receipt:
    if len(data) > MAX_RECEIPT_BYTES:
        raise MalformedReceiptError(f"it is over the limit of {MAX_RECEIPT_BYTES // 1024} KiB")
    try:
        fields = json.loads(data, parse_int=str, parse_float=str)
    except (ValueError, RecursionError) as error:
        raise MalformedReceiptError("it is not JSON") from error
    if not isinstance(fields, dict):
        raise MalformedReceiptError("it is not a JSON object")
    if (version := _required(fields, "v")) != str(VERSION):
        raise MalformedReceiptError(f"v is {one_line(version, 20)}, and this release reads {VERSION}")
    if (stage := _required(fields, "stage")) not in STAGES:
        raise MalformedReceiptError(f"stage is '{one_line(stage, 40)}'; expected one of {', '.join(STAGES)}")
    return Receipt(
        interface=_required(fields, "interface"),
        id=_required(fields, "id"),
        stage=stage,
        at=_time(_required(fields, "at")),
        business_id=_optional(fields, "business_id"),
        reply_id=_optional(fields, "reply_id"),
        stamp=_optional(fields, "stamp"),
    )


def _optional(fields: dict[str, Any], name: str) -> str | None:
    value = fields.get(name)
    if value is not None and not (isinstance(value, str) and len(value) <= MAX_ID_LENGTH):
        raise MalformedReceiptError(f"{name} must be text of at most {MAX_ID_LENGTH} characters")
    return escaped(value) if value else None


def _required(fields: dict[str, Any], name: str) -> str:
    if value := _optional(fields, name):
        return value
    raise MalformedReceiptError(f"{name} is missing")


def _time(text: str) -> float:
    seconds = times.parse_time(text)
    if seconds is None:
        raise MalformedReceiptError(f"at is '{one_line(text, 40)}'; {times.EXPECTED}")
    return seconds
