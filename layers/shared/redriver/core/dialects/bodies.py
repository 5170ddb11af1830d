"""Looking into JSON that a stranger wrote."""

import json
import re
from collections.abc import Iterable
from typing import Any

MAX_JSON_BYTES = 2 * 1024 * 1024
ABSENT = object()
_PUNCTUATION = re.compile(r"\s*[{:,]\s*")
_SKIPPER = json.JSONDecoder(parse_int=len, parse_float=len)


class JsonNumber(str):
    """A number from a JSON body, as it was written."""

    __slots__ = ()


def parsed(data: str | bytes) -> Any:
    """`ABSENT` for what is not JSON, is too large, or is nested too deeply."""
    if len(data) > MAX_JSON_BYTES:
        return ABSENT
    try:
        return json.loads(data, parse_int=JsonNumber, parse_float=JsonNumber)
    except (ValueError, RecursionError):
        return ABSENT


def node_at(node: Any, path: Iterable[str | int]) -> Any:
    for step in path:
        if isinstance(step, int):
            node = node[step] if isinstance(node, list) and step < len(node) else ABSENT
        else:
            node = node.get(step, ABSENT) if isinstance(node, dict) else ABSENT
    return node


def text_at(node: Any, *path: str | int) -> str | None:
    """A string or a number. None for anything else."""
    found = node_at(node, path)
    return found if isinstance(found, str) else None


def fields_at(node: Any, *path: str | int) -> dict[str, Any]:
    found = node_at(node, path)
    return found if isinstance(found, dict) else {}


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def member_as_written(body: bytes, name: str) -> bytes | None:
    """Cut from a JSON object, since writing it anew could alter numbers, escapes and repeated keys."""
    found, position = None, 0
    try:
        text = body.decode("utf-8-sig", errors="surrogatepass")
        while opening := _PUNCTUATION.match(text, position):
            key, position = _SKIPPER.raw_decode(text, opening.end())
            start = colon.end() if (colon := _PUNCTUATION.match(text, position)) else position
            _, position = _SKIPPER.raw_decode(text, start)
            if key == name:
                found = text[start:position]
    except (ValueError, RecursionError):
        return None
    return None if found is None else as_bytes(found)
