"""What every section of the configuration file has in common."""

import difflib
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator
from pydantic_core import PydanticCustomError

Path = tuple[str | int, ...]


def problem_at(path: Path, message: str) -> PydanticCustomError:
    """An error from a check of a whole section, which points at one key inside it."""
    return PydanticCustomError("at_key", "{message}", {"path": path, "message": message})


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data if isinstance(data, dict) else ():
            if key not in known:
                close = difflib.get_close_matches(str(key).lower(), known, n=1)
                hint = f"did you mean {close[0]}?" if close else f"expected one of {', '.join(known)}"
                raise problem_at((key,), f"unknown key; {hint}")
            if data[key] is None:
                raise problem_at((key,), "has no value")
        return data
