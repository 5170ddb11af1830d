"""Naming a failure after the part of the work in which it happened."""

import re
from contextlib import AbstractContextManager
from dataclasses import dataclass

_MARK = "_redriver_error_type"


def step(name: str, *, error_type: str | None = None) -> AbstractContextManager[None, None]:
    """Give failures in this block an error type: `step("erp call")` gives `ErpCallError`.

    The exception itself goes on unchanged, so `except` clauses around the block still match it.
    """
    if error_type:
        return _Step(error_type)
    stem = "".join(word[0].upper() + word[1:] for word in re.findall(r"[^\W_]+", name))
    if not stem:
        raise ValueError(f"a step's name needs a letter or a digit, and {name!r} has none")
    return _Step(stem.removesuffix("Error") + "Error")


@dataclass(frozen=True, slots=True)
class _Step:
    error_type: str

    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # The mark travels on the exception, so it crosses threads and tasks, and dies with a handled error.
        if error is not None:
            vars(error).setdefault(_MARK, self.error_type)


def error_type_of(error: BaseException) -> str:
    """The innermost step that failed, looking through `raise ... from`; else the name of the class."""
    found = type(error).__name__
    seen: set[int] = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        found = vars(link).get(_MARK, found)
        link = link.__cause__
    return found
