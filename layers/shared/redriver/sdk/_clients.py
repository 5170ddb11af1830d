"""The AWS clients that the SDK builds when it is given none."""

import os
import threading
from functools import lru_cache
from typing import Any, Literal

_lock = threading.Lock()


def aws_client(service: Literal["sqs", "s3"], region: str | None = None, *, hurried: bool = False) -> Any:
    """A `hurried` client waits briefly and leaves retries to its caller."""
    region = region or os.environ.get("AWS_DEFAULT_REGION")
    endpoints = (os.environ.get("AWS_ENDPOINT_URL"), os.environ.get(f"AWS_ENDPOINT_URL_{service.upper()}"))
    with _lock:
        return _client_for(service, region, hurried, endpoints)


@lru_cache(maxsize=16)
def _client_for(service: Literal["sqs", "s3"], region: str | None, hurried: bool, _endpoints: object) -> Any:
    """The endpoints are part of the cache key, so that no client outlives a switch to an emulator."""
    import boto3
    from botocore.config import Config

    # The SDK runs inside a message's visibility timeout, which botocore's 60 s waits would use up.
    config = Config(
        connect_timeout=1 if hurried else 3,
        read_timeout=1 if hurried else 10,
        retries={"mode": "standard", "total_max_attempts": 1 if hurried else 3},
    )
    return boto3.Session().client(service, region_name=region, config=config)
