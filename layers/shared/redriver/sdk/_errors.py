from redriver.core.errors import RedriverError


class MappingError(RedriverError):
    """Raise this for a message that no retry can help. Unless a rule says otherwise, it is parked at once."""


class ForwardError(RedriverError):
    """The retry queue did not confirm the message, so it must not be deleted from its source queue."""
