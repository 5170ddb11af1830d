"""The configuration file. Descriptions end up in the published JSON Schema."""

from contextlib import suppress
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from redriver.config.brokers import SHARED_DLQ, BrokerSettings
from redriver.config.flow import (
    BreakerOrFlag,
    PoolSettings,
    Rate,
    ReceiverSettings,
    ShareSettings,
    Slots,
    TargetSettings,
)
from redriver.config.section import Section, problem_at
from redriver.config.values import (
    Addresses,
    BucketName,
    Duration,
    MaxAge,
    Moment,
    Name,
    Retries,
    Scalar,
    SelectorText,
    Texts,
    as_list,
)
from redriver.core.dialects.reading import Dialect
from redriver.core.errors import FormatError
from redriver.core.flow import Priority
from redriver.core.policy import SQS, Alerting, Backoff, Policy
from redriver.core.queue_names import is_sqs_queue, may_be_same_queue
from redriver.core.selectors import as_number

_DEFAULTS = Policy()


class Test(Section):
    """Every operator that is given must hold."""

    equals: Texts | None = Field(None, description="One of these values, with no wildcards.")
    glob: Texts | None = Field(None, description="One of these patterns: * is any text, ? any one character.")
    gt: Decimal | None = None
    gte: Decimal | None = None
    lt: Decimal | None = None
    lte: Decimal | None = None
    present: bool = Field(True, description="false: the message has no such value.")

    @model_validator(mode="after")
    def _is_decidable(self) -> Self:
        if not self.model_fields_set:
            raise ValueError("expected a value, a list, or an operator such as gt or present")
        if not self.present and len(self.model_fields_set) > 1:
            raise ValueError("present: false cannot be combined with another operator")
        return self


def _as_test(value: Any) -> Any:
    if value is None:
        raise ValueError("has no value; for a missing one write {present: false}")
    return value if isinstance(value, dict) else {"glob": value}


Tests = dict[
    SelectorText,
    Annotated[Test, BeforeValidator(_as_test, json_schema_input_type=Scalar | list[Scalar] | Test)],
]


class BackoffSettings(Section):
    initial: Duration = Field(Backoff().initial_seconds, description="The wait after the first failure.")
    factor: float = Field(Backoff().factor, ge=1, le=100)
    max: Duration | None = Field(None, description="The longest wait: 1h, or `initial` if that is longer.")
    jitter: float = Field(Backoff().jitter, ge=0, le=1, description="A wait is cut by up to this share.")

    @model_validator(mode="after")
    def _max_is_reachable(self) -> Self:
        if "initial" in self.model_fields_set and self.max is not None and self.max < self.initial:
            raise problem_at(("max",), "is shorter than initial")
        return self


def _as_backoff(value: Any) -> Any:
    return value if isinstance(value, dict) else {"initial": value, "factor": 1, "jitter": 0}


BackoffOrWait = Annotated[
    BackoffSettings, BeforeValidator(_as_backoff, json_schema_input_type=Duration | BackoffSettings)
]


class RuleSettings(Section):
    name: Name
    when: Tests = Field(min_length=1, description="By attribute name or JSON path. All must hold.")
    then: Literal["retry", "park", "discard"]
    max_retries: Retries | None = None
    backoff: BackoffOrWait | None = None
    priority: Priority | None = None

    @model_validator(mode="after")
    def _settings_have_an_effect(self) -> Self:
        for key in ("max_retries", "backoff", "priority"):
            if key in self.model_fields_set and self.then != "retry":
                raise problem_at((key,), "applies only with then: retry")
        return self


class AlertSettings(Section):
    subject: str = Field(Alerting().subject, min_length=1, description="May use {interface} and {count}.")
    recipients: Addresses = Field([], description="Who gets this interface's digests by e-mail.")
    include_error: bool = Field(False, description="Put error text in digests. It may quote the message.")


class SlaSettings(Section):
    """The time allowed for each stage, counted from a message's earliest receipt."""

    sent: Duration | None = None
    arrived: Duration | None = None
    delivered: Duration | None = None
    processed: Duration | None = None
    replied: Duration | None = None
    reply_arrived: Duration | None = None
    reply_received: Duration | None = None
    give_up_after: MaxAge | None = Field(None, description="Close a breach that stays open this long.")


def _as_labelled(value: Any) -> Any:
    return {each: each for each in map(str, value)} if isinstance(value, list) else value


BusinessIds = Annotated[
    dict[Annotated[str, Field(min_length=1, max_length=64)], SelectorText],
    Field(max_length=8),
    BeforeValidator(_as_labelled, json_schema_input_type=dict[str, str] | list[str]),
]


def _as_ordering(value: Any) -> Any:
    """A word that YAML would read as a flag is one here too, and not the name of an attribute."""
    with suppress(ValidationError):
        return TypeAdapter(bool).validate_python(value)
    return value


Ordering = Annotated[StrictBool | SelectorText, BeforeValidator(_as_ordering)]


Masks = Annotated[
    list[SelectorText],
    Field(max_length=100),
    BeforeValidator(as_list, json_schema_input_type=str | list[str]),
]


Buckets = Annotated[
    list[BucketName], Field(max_length=10), BeforeValidator(as_list, json_schema_input_type=str | list[str])
]


class ReadSettings(Section):
    """Your own attributes or JSON paths. Where a message lacks one, the usual names are read."""

    error_type: SelectorText | None = None
    error_text: SelectorText | None = None
    retry_count: SelectorText | None = None


class PolicySettings(Section):
    dialect: Literal["auto", Dialect] = Field("auto", description="The one format to look for in a failure.")
    read: ReadSettings = Field(default_factory=lambda: ReadSettings.model_validate({}))
    payload_buckets: Buckets = Field([], description="S3 buckets to copy a parked pointer's payload from.")
    mode: Literal["active", "observe"] = Field(
        "active", description="observe: receive nothing from the retry queue, and report its depth."
    )
    start_from: Moment | None = Field(None, description="Park what was enqueued before this time.")
    mask: Masks = Field([], description="Attributes and JSON paths whose values are hidden on display.")
    rules: list[RuleSettings] = Field([], max_length=200, description="The first match wins.")
    otherwise: Literal["retry", "park"] = "retry"
    max_retries: Retries = _DEFAULTS.max_retries
    backoff: BackoffOrWait = Field(default_factory=lambda: BackoffSettings.model_validate({}))
    max_age: MaxAge | None = Field(None, description="Park a message this long after its first failure.")
    identity: SelectorText | None = Field(None, description="Tells messages apart when they lack a stamp.")
    business_ids: BusinessIds = Field({}, description="Values to show in histories and alerts, by label.")
    alert: AlertSettings = Field(default_factory=lambda: AlertSettings.model_validate({}))
    alert_interval: Duration = Field(
        Alerting().interval_seconds, description="The least time between digests."
    )
    sla: SlaSettings = Field(default_factory=lambda: SlaSettings.model_validate({}))
    breaker: BreakerOrFlag | None = Field(None, description="The outage breaker. On unless this is false.")
    priority: Priority = "normal"
    receiver: Name | None = Field(None, description="Interfaces that name one receiver share its limits.")
    max_concurrency: Slots | None = Field(
        None, description="Calls at once. For a direct target the default is 8."
    )
    rate: Rate | None = Field(None, description="Sends a second.")
    max_source_depth: Slots | None = Field(None, description="Send only while the source queue holds fewer.")
    max_unconfirmed: Slots | None = Field(
        None, description="Redrives in flight with no `processed` receipt yet."
    )
    ordered: Ordering = Field(False, description="true for the whole interface, or the key of its groups.")

    @field_validator("rules")
    @classmethod
    def _rule_names_differ(cls, rules: list[RuleSettings]) -> list[RuleSettings]:
        for position, rule in enumerate(rules):
            if any(earlier.name == rule.name for earlier in rules[:position]):
                raise problem_at((position, "name"), f"an earlier rule is named {rule.name} too")
        return rules


class InterfaceSettings(PolicySettings):
    broker: str = Field(SQS, description="A name under `brokers`.")
    retry_queue: str = Field(
        min_length=1, max_length=255, description="Where failures arrive. On SQS: a name, URL or ARN."
    )
    source_queue: str = Field("", min_length=1, max_length=255, description="Where they go back to.")
    deliver_to: TargetSettings | None = Field(
        None, description="An endpoint or function, in place of a source queue."
    )
    match: Tests = Field({}, description="Tells apart the interfaces that share a retry queue.")

    @model_validator(mode="after")
    def _queues_are_usable(self) -> Self:
        if not (self.source_queue or self.deliver_to):
            raise problem_at(("source_queue",), "is required, unless there is a deliver_to")
        if self.source_queue and self.deliver_to:
            raise problem_at(("deliver_to",), "takes the place of source_queue; give one of the two")
        for key in ("max_source_depth", "max_unconfirmed"):
            if self.deliver_to and key in self.model_fields_set:
                raise problem_at((key,), "applies only with a source_queue")
        for key in ("retry_queue", "source_queue") if self.source_queue else ("retry_queue",):
            if self.broker == SQS and not is_sqs_queue(getattr(self, key)):
                raise problem_at((key,), "expected an SQS queue name, URL or ARN")
        if may_be_same_queue(self.retry_queue, self.source_queue):
            raise problem_at(
                ("source_queue",), "is the retry queue itself, so no consumer would see a redrive"
            )
        return self


class ConfigFile(Section):
    """Redriver's configuration."""

    model_config = ConfigDict(title="Redriver configuration")

    version: Annotated[Literal[1], BeforeValidator(lambda value: 1 if as_number(str(value)) == 1 else value)]
    defaults: PolicySettings = Field(
        default_factory=lambda: PolicySettings.model_validate({}),
        description="For each setting that an interface leaves out.",
    )
    brokers: dict[Name, BrokerSettings] = Field(
        {}, max_length=20, description="Amazon MQ. `sqs` is built in."
    )
    receivers: dict[Name, ReceiverSettings] = Field({}, max_length=500)
    pools: PoolSettings = Field(default_factory=lambda: PoolSettings.model_validate({}))
    priorities: ShareSettings = Field(default_factory=lambda: ShareSettings.model_validate({}))
    max_workers: int = Field(4, ge=1, le=100, description="The scheduled run included.")
    interfaces: dict[Name, InterfaceSettings] = Field(min_length=1, max_length=500)

    @model_validator(mode="after")
    def _brokers_fit_their_interfaces(self) -> Self:
        if SQS in self.brokers:
            raise problem_at(("brokers", SQS), "is built in; give this broker another name")
        for name, each in self.interfaces.items():
            broker = self.brokers.get(each.broker)
            if broker is None and each.broker != SQS:
                raise problem_at(
                    ("interfaces", name, "broker"), f"expected one of {', '.join([SQS, *self.brokers])}"
                )
            if broker and each.retry_queue == SHARED_DLQ and broker.unmatched is None:
                raise problem_at(
                    ("interfaces", name, "retry_queue"),
                    f"holds other teams' messages too; say what becomes of them in brokers.{each.broker}: "
                    "`unmatched: park` or `unmatched: {forward: QUEUE}`",
                )
            if broker and broker.receipts_queue in (each.retry_queue, each.source_queue):
                raise problem_at(("brokers", each.broker, "receipts_queue"), f"is a queue of {name}")
            if broker and broker.forward_to == each.retry_queue:
                raise problem_at(("brokers", each.broker, "unmatched"), f"is the retry queue of {name}")
        return self

    def with_defaults(self, name: str) -> InterfaceSettings:
        settings = self.interfaces[name]
        inherited = self.defaults.model_fields_set - settings.model_fields_set
        return settings.model_copy(update={key: getattr(self.defaults, key) for key in inherited})

    @model_validator(mode="after")
    def _limits_can_work(self) -> Self:
        for name, own in self.interfaces.items():
            each = self.with_defaults(name)
            if each.receiver and each.receiver not in self.receivers:
                raise problem_at(
                    ("interfaces", name, "receiver"), f"{each.receiver} is not under `receivers`"
                )
            if each.receiver and own.breaker and own.breaker.model_fields_set - {"enabled"}:
                raise problem_at(
                    ("interfaces", name, "breaker"), f"is shared; set it in receivers.{each.receiver}"
                )
            if each.max_unconfirmed and not each.deliver_to and each.sla.processed is None:
                raise problem_at(
                    ("interfaces", name, "max_unconfirmed"), "needs receipts: set sla.processed too"
                )
        return self

    @model_validator(mode="after")
    def _interfaces_can_be_told_apart(self) -> Self:
        seen: dict[tuple[str, ...], str] = {}
        for name, each in self.interfaces.items():
            # Lambda's records name their function, as a broker names a source queue.
            origin = each.source_queue or f"function {each.deliver_to and each.deliver_to.function}"
            other = seen.setdefault(
                (each.broker, each.retry_queue, origin, repr(sorted(each.match.items()))), name
            )
            if other != name:
                raise problem_at(
                    ("interfaces", name), f"has the same queues as {other}; give each its own match"
                )
        return self


def validate_stored(settings: Any, what: str) -> ConfigFile:
    try:
        return ConfigFile.model_validate(settings)
    except ValidationError as error:
        first = error.errors()[0]
        raise FormatError(
            f"{what} is not valid: {'.'.join(map(str, first['loc']))}: {first['msg']}"
        ) from error


def json_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **ConfigFile.model_json_schema()}
