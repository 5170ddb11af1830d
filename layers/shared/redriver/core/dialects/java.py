"""Finding an exception's class in the text that Java prints for it."""

import re

MAX_TRACE_LENGTH = 128 * 1024
_CLASS = re.compile(r"\s{0,8}((?:[A-Za-z_$][\w$]{0,127}\.){1,24}[A-Z][\w$]{0,127})(?=:|\s|$)")


def class_at_start(text: str) -> str | None:
    found = _CLASS.match(text)
    return found[1] if found else None


def innermost_class(trace: str) -> str | None:
    """The first line is usually a framework's wrapper."""
    return class_at_start(trace[:MAX_TRACE_LENGTH].rpartition("\nCaused by:")[2])
