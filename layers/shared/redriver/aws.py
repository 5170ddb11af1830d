"""AWS clients with Redriver's timeouts, and native errors turned into its own."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from redriver.core.errors import RedriverError
from redriver.core.text import one_line

# botocore's own defaults differ by release, and its 60 s timeout would outlast a lease.
_CONFIG = Config(
    connect_timeout=3,
    read_timeout=10,
    retries={"mode": "standard", "total_max_attempts": 3},
    max_pool_connections=64,
    parameter_validation=False,
)


class Clients:
    """Makes each client once, on first use. boto3 sessions are not thread-safe, though their clients are."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._session: boto3.Session | None = None
        self._clients: dict[tuple[str, str | None], Any] = {}

    def get(self, service: str, region: str | None = None) -> Any:
        with self._lock:
            self._session = self._session or boto3.Session()
            key = (service, region or self._session.region_name)
            if key not in self._clients:
                self._clients[key] = self._session.client(service, key[1], config=_CONFIG)  # type: ignore[call-overload]
            return self._clients[key]


def error_code(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


def error_text(error: ClientError) -> str:
    return one_line(f"{error_code(error)}: {error.response.get('Error', {}).get('Message', '')}", 400)


@contextmanager
def translated(kind: type[RedriverError], doing: str) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        raise kind(f"cannot {doing}: {error_text(error)}") from error
    except BotoCoreError as error:
        raise kind(f"cannot {doing}: {error}") from error
