"""An interface's say in how its failures are read."""

from dataclasses import dataclass

from redriver.core.selectors import Selector


@dataclass(frozen=True, slots=True)
class Reading:
    dialect: str | None = None
    """None detects it, message by message."""
    error_type: Selector | None = None
    error_text: Selector | None = None
    retry_count: Selector | None = None


AUTOMATIC = Reading()
