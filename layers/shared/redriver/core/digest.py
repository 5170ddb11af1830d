"""The wording of an alert. It names messages and never quotes a body."""

from collections.abc import Sequence
from dataclasses import dataclass

from redriver.core.policy import Alerting
from redriver.core.records import NoticeLine
from redriver.core.text import iso_time, one_line

MAX_LINES = 50
MAX_SUBJECT_LENGTH = 99


@dataclass(frozen=True, slots=True)
class Alert:
    interface: str
    subject: str
    text: str
    recipients: tuple[str, ...]


def parked_digest(
    interface: str, lines: Sequence[NoticeLine], count: int, alerting: Alerting, command: str
) -> Alert:
    subject = alerting.subject.replace("{interface}", interface).replace("{count}", str(count))
    text = [f"{count} {'message was' if count == 1 else 'messages were'} parked on {interface}.", ""]
    for line in lines:
        ids = ", ".join(f"{name}={value}" for name, value in line.business_ids.items())
        text.append(f"{line.id}  {iso_time(line.at)}  {ids}".rstrip())
        text.append(f"    {line.error_type or 'no error type'}: {line.reason}")
        if alerting.include_error and line.error_text:
            text.append(f"    {line.error_text}")
    if count > len(lines):
        text.append(f"... and {count - len(lines)} more.")
    text += [
        "",
        f"List them:  {command} list --state parked --interface '{interface}'",
        f"Read one:   {command} show ID",
        f"Send again: {command} replay ID",
    ]
    return Alert(interface, one_line(subject, MAX_SUBJECT_LENGTH), "\n".join(text), alerting.recipients)
