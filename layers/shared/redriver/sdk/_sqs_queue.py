"""Finding an SQS retry queue and sending to it."""

import os
import threading
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

from redriver.core.queue_names import parse_queue
from redriver.sdk._errors import ForwardError
from redriver.sdk._report import Report
from redriver.sdk._sqs_message import MAX_MESSAGE_BYTES, Received, logger, send_arguments, size_with

# No queue can be set to take less, so a message up to this size needs no look-up.
_SMALLEST_SIZE_LIMIT = 1024
_DENIED_CODES = ("AccessDenied", "AccessDeniedException")


@dataclass(slots=True)
class _KnownQueue:
    url: str
    max_bytes: int | None = None


_known_queues: WeakKeyDictionary[Any, dict[str, _KnownQueue]] = WeakKeyDictionary()
_lock = threading.Lock()


def send(received: Received, report: Report, retry_queue: str, client: Any) -> None:
    try:
        _send(received, report, retry_queue, _default_client(retry_queue) if client is None else client)
    except ForwardError:
        raise
    except Exception as error:
        raise ForwardError(f"Message {received.id} was not forwarded to {retry_queue}: {error}") from error


def _send(received: Received, report: Report, retry_queue: str, client: Any) -> None:
    with _lock:
        known = _known_queues.setdefault(client, {})
    queue = known.get(retry_queue) or _KnownQueue(_url_of(retry_queue, client))
    if queue.max_bytes is None and size_with(received, report) > _SMALLEST_SIZE_LIMIT:
        queue.max_bytes = _size_limit(queue.url, client)
    max_bytes = queue.max_bytes or _SMALLEST_SIZE_LIMIT
    arguments = send_arguments(received, report, fifo=queue.url.endswith(".fifo"), max_bytes=max_bytes)
    try:
        client.send_message(QueueUrl=queue.url, **arguments)
    except Exception:
        # The queue's limit may have been lowered since it was read.
        known.pop(retry_queue, None)
        raise
    known[retry_queue] = queue


def _url_of(retry_queue: str, client: Any) -> str:
    queue = parse_queue(retry_queue)
    # Calls go to the client's region, where they could reach another queue of the same name.
    if queue.region and queue.region != client.meta.region_name:
        raise ForwardError(f"{retry_queue} is not in the client's region, {client.meta.region_name}")
    if retry_queue.startswith(("https://", "http://")):
        return retry_queue
    owner = {"QueueOwnerAWSAccountId": queue.account} if queue.account else {}
    return str(client.get_queue_url(QueueName=queue.name, **owner)["QueueUrl"])


def _size_limit(url: str, client: Any) -> int:
    try:
        reply = client.get_queue_attributes(QueueUrl=url, AttributeNames=["MaximumMessageSize"])
    except client.exceptions.ClientError as error:
        if error.response["Error"]["Code"] not in _DENIED_CODES:
            raise
        # Failing here would break only large messages, long after the policy had seemed to work.
        logger.warning("sqs:GetQueueAttributes is denied on %s; taking its size limit to be 1 MiB", url)
        return MAX_MESSAGE_BYTES
    return int(reply["Attributes"]["MaximumMessageSize"])


def _default_client(retry_queue: str) -> Any:
    region = parse_queue(retry_queue).region or os.environ.get("AWS_DEFAULT_REGION")
    endpoints = (os.environ.get("AWS_ENDPOINT_URL"), os.environ.get("AWS_ENDPOINT_URL_SQS"))
    with _lock:
        return _client_for(region, endpoints)


@lru_cache(maxsize=16)
def _client_for(region: str | None, _endpoints: object) -> Any:
    """The endpoints are part of the cache key, so that no client outlives a switch to an emulator."""
    import boto3
    from botocore.config import Config

    # Forwarding runs inside the message's visibility timeout, which botocore's 60 s waits would use up.
    config = Config(connect_timeout=3, read_timeout=10, retries={"mode": "standard", "total_max_attempts": 3})
    return boto3.Session().client("sqs", region_name=region, config=config)
