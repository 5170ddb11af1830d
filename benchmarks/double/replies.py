"""What a service hands back to the server."""

import json
from typing import NamedTuple


class Reply(NamedTuple):
    body: bytes = b""
    status: int = 200
    content_type: str = "text/xml"


def json_reply(document: object, status: int = 200) -> Reply:
    return Reply(json.dumps(document, separators=(",", ":")).encode(), status, "application/x-amz-json-1.0")


class ServiceError(Exception):
    def __init__(self, code: str, message: str = "", **fields: object) -> None:
        self.reply = json_reply({"__type": code, "message": message, **fields}, 400)
