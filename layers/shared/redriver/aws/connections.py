"""Kept-alive connections to one AWS endpoint. They fail with the errors that botocore retries."""

import io
import socket
import ssl
import time
import weakref
from collections import deque
from contextlib import closing, suppress
from functools import cache
from http.client import HTTPException, HTTPResponse
from typing import NamedTuple
from urllib.parse import urlsplit

import urllib3
from botocore.awsrequest import AWSResponse
from botocore.exceptions import ConnectionClosedError, EndpointConnectionError, ReadTimeoutError

# Shorter than a server keeps an idle connection, so that none need be tested before use.
MAX_IDLE_SECONDS = 4


class Settings(NamedTuple):
    connect_seconds: float
    read_seconds: float
    ca_file: str


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    """With lower-case names."""
    body: bytes

    def for_botocore(self, url: str) -> AWSResponse:
        raw = urllib3.HTTPResponse(io.BytesIO(self.body), preload_content=False)
        return AWSResponse(url, self.status, self.headers, raw)  # type: ignore[arg-type]


class Connections:
    def __init__(self, url: str, settings: Settings) -> None:
        self._url = url
        self._settings = settings
        self._idle: deque[tuple[float, socket.socket]] = deque()
        weakref.finalize(self, _close_all, self._idle)

    def send(self, method: str, path: str, headers: dict[str, str], body: bytes) -> Reply:
        """Raises `ssl.SSLError` only where nothing was sent."""
        lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        length = "" if method == "GET" else f"content-length: {len(body)}\r\n"
        connection, is_reusable = self._kept() or self._connect(), False
        try:
            connection.sendall(f"{method} {path} HTTP/1.1\r\n{lines}{length}\r\n".encode() + body)
            with closing(HTTPResponse(connection, method=method)) as response:
                response.begin()
                found = {name.lower(): value for name, value in response.headers.raw_items()}
                reply = Reply(response.status, found, response.read())
            is_reusable = not response.will_close and reply.status < 500
            return reply
        except TimeoutError as error:
            raise ReadTimeoutError(endpoint_url=self._url, error=error) from error
        except (OSError, HTTPException) as error:
            raise ConnectionClosedError(endpoint_url=self._url, error=error) from error
        finally:
            if is_reusable:
                self._idle.append((time.time(), connection))
            else:
                connection.close()

    def _kept(self) -> socket.socket | None:
        with suppress(IndexError):
            while True:
                used_at, connection = self._idle.pop()
                # By the wall clock, which also runs while Lambda has the process frozen.
                if 0 <= time.time() - used_at < MAX_IDLE_SECONDS:
                    return connection
                connection.close()
        return None

    def _connect(self) -> socket.socket:
        parts, settings = urlsplit(self._url), self._settings
        is_secure = parts.scheme == "https"
        try:
            address = parts.hostname, parts.port or (443 if is_secure else 80)
            connection = socket.create_connection(address, settings.connect_seconds)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if is_secure:
                connection = _tls(settings.ca_file).wrap_socket(connection, server_hostname=parts.hostname)
        except ssl.SSLError:
            raise
        except OSError as error:
            raise EndpointConnectionError(endpoint_url=self._url, error=error) from error
        connection.settimeout(settings.read_seconds)
        return connection


@cache
def _tls(ca_file: str) -> ssl.SSLContext:
    """Shared, since reading the authorities costs more than a handshake."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(ca_file)
    return context


def _close_all(idle: deque[tuple[float, socket.socket]]) -> None:
    for _, connection in idle:
        connection.close()
