"""Signature Version 4, for a request with no query string and a path that needs no escaping."""

import hashlib
import hmac
import time
from functools import lru_cache
from typing import NamedTuple

from botocore.credentials import ReadOnlyCredentials

ALGORITHM = "AWS4-HMAC-SHA256"


class Scope(NamedTuple):
    region: str
    service: str


def signed(
    method: str,
    path: str,
    headers: dict[str, str],
    body: bytes,
    credentials: ReadOnlyCredentials,
    scope: Scope,
    now: float,
) -> dict[str, str]:
    """`headers` has lower-case names, `host` among them, and values without runs of spaces."""
    moment, body_hash = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(now)), hashlib.sha256(body).hexdigest()
    headers = {**headers, "x-amz-date": moment}
    if credentials.token:
        headers["x-amz-security-token"] = credentials.token
    if scope.service == "s3":
        headers["x-amz-content-sha256"] = body_hash
    names = sorted(headers)
    listed, lines = ";".join(names), "".join([f"{name}:{headers[name]}\n" for name in names])
    request_hash = hashlib.sha256(f"{method}\n{path}\n\n{lines}\n{listed}\n{body_hash}".encode()).hexdigest()
    valid_for = f"{moment[:8]}/{scope.region}/{scope.service}/aws4_request"
    signature = _signer(credentials.secret_key, valid_for).copy()
    signature.update(f"{ALGORITHM}\n{moment}\n{valid_for}\n{request_hash}".encode())
    headers["authorization"] = (
        f"{ALGORITHM} Credential={credentials.access_key}/{valid_for}, "
        f"SignedHeaders={listed}, Signature={signature.hexdigest()}"
    )
    return headers


@lru_cache(maxsize=16)
def _signer(secret_key: str, valid_for: str) -> hmac.HMAC:
    key = f"AWS4{secret_key}".encode()
    for part in valid_for.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return hmac.new(key, digestmod="sha256")
