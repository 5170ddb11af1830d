"""AWS clients with Redriver's timeouts, and native errors turned into its own."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from redriver.core.errors import ConfigError, RedriverError
from redriver.core.text import one_line

# botocore's own defaults differ by release, and its 60 s timeout would outlast a lease.
_CONFIG = Config(
    connect_timeout=3,
    read_timeout=10,
    retries={"mode": "standard", "total_max_attempts": 3},
    max_pool_connections=128,
    parameter_validation=False,
)


class Clients:
    """Makes each client once, on first use. boto3 sessions are not thread-safe, though their clients are."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._session: boto3.Session | None = None
        self._clients: dict[tuple[object, ...], Any] = {}

    def get(
        self, service: str, region: str | None = None, one_try_within: tuple[float, float] | None = None
    ) -> Any:
        """`one_try_within` is the connect and the read timeout of a client that must not repeat a call."""
        with self._lock:
            self._session = self._session or boto3.Session()
            region = region or self._session.region_name or os.environ.get("AWS_REGION")
            key, config = (service, region, one_try_within), _CONFIG
            if key not in self._clients:
                if one_try_within:
                    connect, read = one_try_within
                    once = Config(
                        connect_timeout=connect, read_timeout=read, retries={"total_max_attempts": 1}
                    )
                    config = config.merge(once)
                try:
                    self._clients[key] = self._session.client(service, region, config=config)  # type: ignore[call-overload]
                except ValueError as error:
                    raise ConfigError(f"the AWS settings cannot be used: {error}") from error
                self._clients[key].meta.events.register("before-sign.sqs", _start_a_new_chain)
            return self._clients[key]


def _start_a_new_chain(request: Any, **_: object) -> None:
    """By this header Lambda would stop a message after some 16 invocations. Our own count bounds retries."""
    del request.headers["X-Amzn-Trace-Id"]


def region_of(name_or_arn: str) -> str | None:
    parts = name_or_arn.split(":")
    return parts[3] if parts[0] == "arn" and len(parts) > 5 else None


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
