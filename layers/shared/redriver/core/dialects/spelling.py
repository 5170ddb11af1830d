"""`errorType`, `error_type` and `ERROR-TYPE` are one name."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

_SEPARATORS = str.maketrans("", "", "_- \t")
_MAX_CACHED_LENGTH = 4096


def folded(name: str) -> str:
    # SAP's AMQP adapter spells out the characters that a JMS name cannot have.
    return name.replace("_HYPHEN_", "").replace("_DOT_", ".").translate(_SEPARATORS).casefold()


folded_name = lru_cache(maxsize=1024)(folded)
"""For names from the code and the configuration, which are few and short."""


def spellings(names: Iterable[str]) -> Mapping[str, tuple[str, ...]]:
    """The names by their folded form. Most messages on a queue have the same few, so it is cached."""
    listed = tuple(names)
    return (_cached if sum(map(len, listed)) <= _MAX_CACHED_LENGTH else _grouped)(listed)


def trimmed(text: str) -> str:
    return text.strip("\ufeff\x00").strip()


def _grouped(names: tuple[str, ...]) -> Mapping[str, tuple[str, ...]]:
    groups: dict[str, list[str]] = {}
    for name in sorted(names):
        groups.setdefault(folded(name), []).append(name)
    return {key: tuple(group) for key, group in groups.items()}


_cached = lru_cache(maxsize=256)(_grouped)
