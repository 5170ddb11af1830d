"""A short way through botocore for repeated calls, whose general machinery is half of a drain's CPU time.

botocore makes the first call of each kind, which shows where such calls go and how they are signed. Later
ones are written and signed here, and sent on botocore's own connections. Anything but a plain success is
handed to botocore as its first attempt, so errors, retries and redirects are all still its own.
"""

import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from botocore.awsrequest import AWSPreparedRequest, AWSResponse
from botocore.credentials import Credentials
from botocore.exceptions import BotoCoreError

from redriver.aws.protocols import OPERATIONS, Document, Operation, Request
from redriver.aws.signing import ALGORITHM, Scope, signed

_SCOPE = re.compile(rf"{ALGORITHM} Credential=[^/]+/\d+/([^/]+)/(sqs|dynamodb|s3)/aws4_request,")
_PLAIN_URL = re.compile(r"https?://[a-z0-9.-]+(:(?!80/|443/)\d+)?/([\w-][\w.-]*/)*", re.ASCII)
_SIGNATURE_REFUSED = re.compile(rb"InvalidSignatureException|SignatureDoesNotMatch|IncompleteSignature")


class _Route(NamedTuple):
    method: str
    url: str
    path: str
    headers: dict[str, str]
    user_agent: str
    scope: Scope


class _ThisThread(threading.local):
    sent: AWSPreparedRequest | None = None
    first_attempt: AWSResponse | BotoCoreError | None = None


def add_shortcuts(client: Any, service: str, credentials: Credentials | None) -> None:
    # botocore has no public name for its connections. Without them every call takes the long way.
    connections = getattr(getattr(client, "_endpoint", None), "http_session", None)
    if service not in OPERATIONS or connections is None or credentials is None:
        return
    shortcuts = _Shortcuts(connections.send, credentials)
    client.meta.events.register("before-send", shortcuts.before_send)
    for name, operation in OPERATIONS[service].items():
        setattr(client, name, partial(shortcuts.call, name, operation, getattr(client, name)))


class _Shortcuts:
    def __init__(self, send: Callable[[AWSPreparedRequest], AWSResponse], credentials: Credentials) -> None:
        self._send = send
        self._credentials = credentials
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
            if isinstance(attempt, AWSResponse) and attempt.status_code == 200:
                with suppress(ValueError):
                    return operation.read(attempt.headers, attempt.content)
                # botocore would want to stream this object, and reading it again does no harm.
                thread.first_attempt = None if route.method == "GET" else attempt
            elif isinstance(attempt, AWSResponse) and _SIGNATURE_REFUSED.search(attempt.content):
                self._routes[kind] = None
            else:
                thread.first_attempt = attempt
        try:
            result = long_way(**arguments)
            if request and thread.sent and kind not in self._routes:
                self._routes[kind] = _route_of(thread.sent, request, operation)
            return result
        finally:
            thread.sent = thread.first_attempt = None

    def before_send(self, request: AWSPreparedRequest, **_: object) -> AWSResponse | None:
        thread = self._thread
        attempt, thread.first_attempt, thread.sent = thread.first_attempt, None, request
        if isinstance(attempt, BotoCoreError):
            raise attempt
        return attempt

    def _attempt(self, route: _Route, request: Request) -> AWSResponse | BotoCoreError:
        headers = signed(
            route.method,
            route.path + request.key,
            route.headers | request.headers,
            request.body,
            self._credentials.get_frozen_credentials(),
            route.scope,
            time.time(),
        )
        headers["user-agent"] = route.user_agent
        prepared = AWSPreparedRequest(route.method, route.url + request.key, {}, request.body or None, False)  # type: ignore[arg-type]
        prepared.headers = headers  # type: ignore[assignment]
        try:
            return self._send(prepared)
        except BotoCoreError as error:
            return error


def _route_of(sent: AWSPreparedRequest, request: Request, operation: Operation) -> _Route | None:
    headers = {
        name.lower(): value.decode() if isinstance(value, bytes) else value
        for name, value in sent.headers.items()
    }
    url, scope = sent.url.removesuffix(request.key), _SCOPE.match(headers.get("authorization", ""))
    speaks_json = headers.get("content-type") == "application/x-amz-json-1.0"
    if not (scope and _PLAIN_URL.fullmatch(url) and (request.key or speaks_json)):
        return None
    parts = urlsplit(url)
    copied = {name: headers[name] for name in operation.copied_headers if name in headers}
    return _Route(
        sent.method,
        url,
        parts.path,
        {"host": parts.netloc, **copied},
        headers["user-agent"],
        Scope(*scope.groups()),
    )
