class RedriverError(Exception):
    """Root of every error that Redriver raises. The text names the cause."""


class ConfigError(RedriverError):
    """Bad configuration or usage."""


class NotFoundError(RedriverError):
    """No such message or object."""


class EnvironmentFaultError(RedriverError):
    """Not the message's fault: it stays safe, spends no attempt, and an alarm fires."""


class BrokerError(EnvironmentFaultError):
    """A queue or its broker cannot be used."""


class StoreError(EnvironmentFaultError):
    """The ledger, the bucket or the topic cannot be used."""


class ThrottledError(StoreError):
    """The ledger is over its capacity. It passes, so try again."""


class FormatError(EnvironmentFaultError):
    """Stored data that this release cannot read. It is left untouched."""


class NewerFormatError(FormatError):
    def __init__(self, what: str, version: object) -> None:
        super().__init__(f"{what} has format version {version}, from a newer release: upgrade Redriver")


class ConflictError(RedriverError):
    """Another worker changed a record first. Read again and retry."""
