"""The flow control sections of the configuration file."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from redriver.config.section import Section, problem_at
from redriver.config.values import Duration, SelectorText
from redriver.core.broker_urls import Address
from redriver.core.flow import DEFAULT_SHARES, BreakerPolicy, VerdictKind

MAX_TIMEOUT_SECONDS = 780
DEFAULT_DIRECT_CONCURRENCY = 8
DEFAULT_DIRECT_POOL = 64
_BREAKER = BreakerPolicy()
_HTTP_ONLY = ("method", "headers", "message_headers", "secret", "outcomes", "allow_plaintext")
_OUR_HEADERS = ("content-length", "transfer-encoding", "connection", "host", "idempotency-key")

Slots = Annotated[int, Field(ge=1, le=100_000)]
Rate = Annotated[float, Field(ge=0.001, le=100_000)]


class BreakerSettings(Section):
    enabled: bool = True
    min_failures: int = Field(
        _BREAKER.min_failures, ge=1, description="Distinct messages that must have failed."
    )
    failure_share: float = Field(_BREAKER.failure_share, gt=0, lt=1, description="It opens above this share.")
    window: Duration = Field(_BREAKER.window_seconds, description="How long a send counts, up to 1h.")
    probe_interval: Duration = _BREAKER.probe_seconds
    quiet_period: Duration = Field(
        _BREAKER.quiet_seconds, description="A redrive not back by then succeeded."
    )
    max_open: Duration = Field(
        _BREAKER.max_open_seconds, description="Ramp up after this long, whatever probes say."
    )

    @model_validator(mode="after")
    def _times_are_usable(self) -> Self:
        if not 30 <= self.window <= 3600:
            raise problem_at(("window",), "expected 30s to 1h")
        for key in ("probe_interval", "quiet_period", "max_open"):
            if getattr(self, key) < 1:
                raise problem_at((key,), "expected at least 1s")
        return self


BreakerOrFlag = Annotated[
    BreakerSettings,
    BeforeValidator(
        lambda value: value if isinstance(value, dict) else {"enabled": value},
        json_schema_input_type=bool | BreakerSettings,
    ),
]


class ReceiverSettings(Section):
    max_concurrency: Slots | None = None
    rate: Rate | None = Field(None, description="Sends a second.")
    breaker: BreakerOrFlag | None = Field(None, description="One breaker for all its interfaces.")


class PoolSettings(Section):
    """Calls at once for each kind of transport. The queue pools have no limit unless one is set."""

    http: Slots = DEFAULT_DIRECT_POOL
    function: Slots = Field(DEFAULT_DIRECT_POOL, alias="lambda")
    sqs: Slots | None = None
    rabbitmq: Slots | None = None
    activemq: Slots | None = None


class ShareSettings(Section):
    """Each class's share of a contended limit."""

    high: float = Field(DEFAULT_SHARES["high"], gt=0)
    normal: float = Field(DEFAULT_SHARES["normal"], gt=0)
    low: float = Field(DEFAULT_SHARES["low"], gt=0)


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9!#$%&'*+.^_`|~-]{1,128}", name):
        raise ValueError("is not a header name")
    if name.lower() in _OUR_HEADERS:
        raise ValueError("is set by Redriver")
    return name


def _header_value(value: str) -> str:
    if not re.fullmatch(r"[ -~]{0,4096}", value):
        raise ValueError("expected one line of ASCII text")
    return value


def _status(text: Any) -> Any:
    if not re.fullmatch(r"[2-5](xx|[0-9]{2})", str(text).lower()):
        raise ValueError("expected a status such as 404, or a class such as 4xx")
    return str(text).lower()


HeaderName = Annotated[str, AfterValidator(_header_name)]


class TargetSettings(Section):
    http: str | None = Field(None, description="A URL. Redirects are not followed.")
    function: str | None = Field(
        None, alias="lambda", pattern=r"^[A-Za-z0-9_:$.-]{1,256}$", description="A name or ARN."
    )
    timeout: Duration = Field(30, description="For the whole call.")
    connect_timeout: Duration = 5
    method: Literal["POST", "PUT", "PATCH", "DELETE"] = "POST"
    headers: dict[HeaderName, Annotated[str, AfterValidator(_header_value)]] = Field({})
    message_headers: dict[HeaderName, SelectorText] = Field({}, description="Headers taken from the message.")
    secret: str | None = Field(None, min_length=1, description="Credentials in Secrets Manager.")
    outcomes: dict[Annotated[str, BeforeValidator(_status)], VerdictKind] = Field({})
    allow_plaintext: bool = Field(
        False, description="Allow a secret over http:// to hosts other than loopback."
    )

    @model_validator(mode="after")
    def _is_one_usable_target(self) -> Self:
        if (self.http is None) == (self.function is None):
            raise ValueError("expected either http or lambda")
        for key in ("timeout", "connect_timeout"):
            if not 0 < getattr(self, key) <= MAX_TIMEOUT_SECONDS:
                raise problem_at((key,), f"expected more than 0s and at most {MAX_TIMEOUT_SECONDS}s")
        if self.http is not None:
            self._check_url(self.http)
        elif misplaced := [key for key in _HTTP_ONLY if key in self.model_fields_set]:
            raise problem_at((misplaced[0],), "applies only to http")
        return self

    def _check_url(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            address = Address(parts.hostname or "", parts.port or 0, parts.scheme == "https")
        except ValueError:
            raise problem_at(("http",), "is not a URL") from None
        if parts.scheme not in ("http", "https") or not address.host or not re.fullmatch(r"[!-~]+", url):
            raise problem_at(("http",), "expected an http:// or https:// URL, in ASCII and without spaces")
        if parts.username is not None:
            raise problem_at(("http",), "holds a login; put that in a secret")
        if self.secret and not (address.tls or address.is_loopback or self.allow_plaintext):
            raise problem_at(
                ("http",), "would send the secret in the clear; use https, or set allow_plaintext"
            )
