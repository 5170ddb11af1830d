"""A short way past botocore for repeated calls, since its general machinery is half of a drain's CPU time.

botocore makes the first call of each kind, which shows where such calls go and how they are signed. Later
ones are written, signed and sent here. Anything but a plain success is handed to botocore as its first
attempt, so errors, retries and redirects are all still its own. Behind a proxy it makes every call.
"""

import re
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from botocore.awsrequest import AWSPreparedRequest, AWSResponse
from botocore.credentials import Credentials
from botocore.exceptions import BotoCoreError
from botocore.utils import get_environ_proxies

from redriver.aws.connections import Connections, Reply, Settings
from redriver.aws.protocols import OPERATIONS, Document, Operation, Request
from redriver.aws.signing import ALGORITHM, Scope, signed

_SCOPE = re.compile(rf"{ALGORITHM} Credential=[^/]+/\d+/([^/]+)/(sqs|dynamodb|s3)/aws4_request,")
_PLAIN_URL = re.compile(r"https?://[a-z0-9.-]+(:(?!80/|443/)\d+)?/([\w-][\w.-]*/)*", re.ASCII)
_SIGNATURE_REFUSED = re.compile(rb"InvalidSignatureException|SignatureDoesNotMatch|IncompleteSignature")


class _Route(NamedTuple):
    connections: Connections
    method: str
    path: str
    headers: dict[str, str]
    user_agent: str
    scope: Scope


class _ThisThread(threading.local):
    sent: AWSPreparedRequest | None = None
    first_attempt: Reply | BotoCoreError | None = None


def add_shortcuts(client: Any, service: str, credentials: Credentials | None, settings: Settings) -> None:
    if service in OPERATIONS and credentials:
        shortcuts = _Shortcuts(credentials, settings)
        client.meta.events.register("before-send", shortcuts.before_send)
        for name, operation in OPERATIONS[service].items():
            setattr(client, name, partial(shortcuts.call, name, operation, getattr(client, name)))


class _Shortcuts:
    def __init__(self, credentials: Credentials, settings: Settings) -> None:
        self._credentials = credentials
        self._connections = cache(partial(Connections, settings=settings))
        self._thread = _ThisThread()
        self._routes: dict[tuple[str, str | None], _Route | None] = {}
        """By operation and bucket. None where only the long way works."""

    def call(
        self, name: str, operation: Operation, long_way: Callable[..., Document], /, **arguments: Any
    ) -> Document:
        kind, request = (name, arguments.get("Bucket")), operation.write(arguments)
        route, thread = self._routes.get(kind), self._thread
        if request and route:
            attempt = self._attempt(route, request)
            if attempt is None:
                self._routes[kind] = None
            elif isinstance(attempt, Reply) and attempt.status == 200:
                with suppress(ValueError):
                    return operation.read(attempt.headers, attempt.body)
            thread.first_attempt = attempt
        try:
            result = long_way(**arguments)
            if request and thread.sent and kind not in self._routes:
                self._routes[kind] = self._route_of(thread.sent, request, operation)
            return result
        finally:
            thread.sent = thread.first_attempt = None

    def before_send(self, request: AWSPreparedRequest, **_: object) -> AWSResponse | None:
        thread = self._thread
        attempt, thread.first_attempt, thread.sent = thread.first_attempt, None, request
        if isinstance(attempt, BotoCoreError):
            raise attempt
        return attempt.for_botocore(request.url) if attempt else None

    def _attempt(self, route: _Route, request: Request) -> Reply | BotoCoreError | None:
        """None if the call was not taken, for a reason that botocore might not meet."""
        path, credentials = route.path + request.key, self._credentials.get_frozen_credentials()
        headers = signed(
            route.method,
            path,
            route.headers | request.headers,
            request.body,
            credentials,
            route.scope,
            time.time(),
        )
        headers |= {"user-agent": route.user_agent, "accept-encoding": "identity"}
        try:
            reply = route.connections.send(route.method, path, headers, request.body)
        except ssl.SSLError:
            return None
        except BotoCoreError as error:
            return error
        return None if reply.status in (400, 403) and _SIGNATURE_REFUSED.search(reply.body) else reply

    def _route_of(self, sent: AWSPreparedRequest, request: Request, operation: Operation) -> _Route | None:
        headers = {
            name.lower(): value.decode() if isinstance(value, bytes) else value
            for name, value in sent.headers.items()
        }
        url, scope = sent.url.removesuffix(request.key), _SCOPE.match(headers.get("authorization", ""))
        is_known = request.key or headers.get("content-type") == "application/x-amz-json-1.0"
        parts = urlsplit(url)
        if not (scope and is_known and _PLAIN_URL.fullmatch(url)) or parts.scheme in get_environ_proxies(url):
            return None
        copied = {name: headers[name] for name in operation.copied_headers if name in headers}
        return _Route(
            self._connections(url),
            sent.method,
            parts.path,
            {"host": parts.netloc, **copied},
            headers["user-agent"],
            Scope(*scope.groups()),
        )
