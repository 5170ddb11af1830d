"""Lambda's two accounts of an asynchronous invocation that failed."""

import re
from dataclasses import replace

from redriver.core.dialects.bodies import ABSENT, fields_at, member_as_written, text_at
from redriver.core.dialects.report import Evidence, Origin, Report
from redriver.core.times import parse_time

_STATUS = re.compile(r"\s*[1-5][0-9]{2}\s*")
_BATCHES = ("DDBStreamBatchInfo", "KinesisBatchInfo", "KafkaBatchInfo")


def read_dead_letter(found: Evidence) -> Report | None:
    """`ErrorCode` is an HTTP status, and 200 when the handler threw, so it is no error type."""
    if not (found.has("RequestID") and _STATUS.fullmatch(found.text("ErrorCode") or "")):
        return None
    return Report("lambda-dlq", error_text=found.text("ErrorMessage"), identity=found.text("RequestID"))


def read_destination(found: Evidence) -> Report | None:
    if b'"functionArn"' not in found.body or not found.may_unwrap:
        return None
    record = found.json
    if record is ABSENT and _starts_like_a_record(found.body):
        return Report("lambda-destination", unsendable="the record is cut short or nested too deeply to read")
    context = fields_at(record, "requestContext")
    function, condition = text_at(context, "functionArn"), text_at(context, "condition")
    if not (function and function.startswith("arn:") and (condition or "approximateInvokeCount" in context)):
        return None
    report = Report(
        "lambda-destination",
        error_type=text_at(record, "responsePayload", "errorType"),
        error_text=text_at(record, "responsePayload", "errorMessage") or condition,
        count=text_at(context, "approximateInvokeCount"),
        origin=Origin("function", function),
        identity=text_at(context, "requestId"),
        failed_at=parse_time(text_at(record, "timestamp") or ""),
        unsafe_to_retry="it is the record of a success" if condition == "Success" else None,
    )
    has_payload = record.get("requestPayload") is not None
    if has_payload and (payload := member_as_written(found.body, "requestPayload")):
        return replace(report, payload=payload, unwrapped=replace(found.arrival.message, body=payload))
    if any(name in record for name in _BATCHES):
        return replace(report, unsendable="the record of a stream failure has positions, but no payload")
    return replace(report, unsendable="the record has no requestPayload")


def _starts_like_a_record(body: bytes) -> bool:
    start = body[:1024].lstrip()
    return start.startswith(b"{") and b'"requestContext"' in start and b'"approximateInvokeCount"' in start
