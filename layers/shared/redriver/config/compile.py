"""From the validated file to the core's policy objects."""

from redriver.config.brokers import SHARED_DLQ
from redriver.config.schema import (
    BackoffSettings,
    ConfigFile,
    PolicySettings,
    RuleSettings,
    SlaSettings,
    Tests,
)
from redriver.core.conditions import COMPARISONS, Condition
from redriver.core.policy import (
    SQS,
    UNLIMITED,
    Alerting,
    Backoff,
    Configuration,
    Interface,
    MqBroker,
    Policy,
    Rule,
    Sla,
)
from redriver.core.receipts import STAGES
from redriver.core.selectors import parse_selector


def compile_config(file: ConfigFile) -> Configuration:
    interfaces = {}
    for name, settings in file.interfaces.items():
        inherited = file.defaults.model_fields_set - settings.model_fields_set
        interfaces[name] = Interface(
            name=name,
            broker=settings.broker,
            retry_queue=settings.retry_queue,
            source_queue=settings.source_queue,
            ordered=settings.broker == SQS and settings.source_queue.endswith(".fifo"),
            shares_with_strangers=settings.retry_queue == SHARED_DLQ,
            match=_conditions(settings.match),
            policy=_policy(
                settings.model_copy(update={key: getattr(file.defaults, key) for key in inherited})
            ),
        )
    brokers = {
        name: MqBroker(
            name,
            each.engine,
            tuple(each.urls),
            each.secret,
            each.ca_pem,
            each.forward_to,
            each.receipts_queue,
        )
        for name, each in file.brokers.items()
    }
    return Configuration(interfaces, _policy(file.defaults), brokers)


def _policy(settings: PolicySettings) -> Policy:
    alert = settings.alert
    return Policy(
        rules=tuple(map(_rule, settings.rules)),
        otherwise=settings.otherwise,
        max_retries=settings.max_retries,
        backoff=_backoff(settings.backoff),
        max_age_seconds=UNLIMITED if settings.max_age is None else settings.max_age,
        identity=parse_selector(settings.identity) if settings.identity else None,
        business_ids={label: parse_selector(text) for label, text in settings.business_ids.items()},
        sla=_sla(settings.sla),
        alerting=Alerting(
            settings.alert_interval, alert.subject, tuple(alert.recipients), alert.include_error
        ),
    )


def _sla(sla: SlaSettings) -> Sla:
    limits = {stage: seconds for stage, seconds in sla if stage in STAGES and seconds is not None}
    return Sla(limits, sla.give_up_after or UNLIMITED)


def _rule(rule: RuleSettings) -> Rule:
    backoff = _backoff(rule.backoff) if rule.backoff else None
    return Rule(rule.name, _conditions(rule.when), rule.then, rule.max_retries, backoff)


def _backoff(backoff: BackoffSettings) -> Backoff:
    longest = max(Backoff().max_seconds, backoff.initial) if backoff.max is None else backoff.max
    return Backoff(backoff.initial, backoff.factor, longest, backoff.jitter)


def _conditions(tests: Tests) -> tuple[Condition, ...]:
    return tuple(
        Condition(
            selector=parse_selector(selector),
            present=test.present,
            equals=tuple(test.equals or ()),
            globs=tuple(test.glob or ()),
            bounds=tuple((name, bound) for name in COMPARISONS if (bound := getattr(test, name)) is not None),
        )
        for selector, test in tests.items()
    )
