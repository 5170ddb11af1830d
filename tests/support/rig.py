"""A real broker as the shared suites drive it, through a client that is not Redriver's."""

from typing import Protocol

Sent = tuple[bytes, dict[str, str | int]]
"""A text body and its attributes."""


class Rig(Protocol):
    engine: str
    settings: dict
    """The entry under `brokers:`, over TLS, less `secret`."""
    login: dict
    """The content of the secret."""
    plain_port: int
    """Without TLS, on 127.0.0.1."""

    def queue(self, label: str) -> str:
        """Creates a durable queue with a new name."""

    def put(self, queue: str, messages: list[Sent]) -> None:
        """Returns once the broker has confirmed them, as persistent messages."""

    def take_all(self, queue: str) -> list[Sent]:
        """Empties the queue."""

    def restart(self) -> None:
        """Kills the broker, and returns once it serves again with the same ports and data."""
