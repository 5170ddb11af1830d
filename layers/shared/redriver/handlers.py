"""The Lambda handlers, and the metrics that they emit."""

import os
from collections.abc import Mapping
from functools import cache
from typing import Any, Protocol

from aws_lambda_powertools import Logger
from aws_lambda_powertools.metrics import EphemeralMetrics, MetricUnit

from redriver.aws import Clients
from redriver.services.archive import archive
from redriver.services.tally import Figure
from redriver.stores.stream import expired_records
from redriver.wiring import Application

NAMESPACE = "Redriver"


class Context(Protocol):
    @property
    def aws_request_id(self) -> str: ...

    def get_remaining_time_in_millis(self) -> int: ...


def drain_handler(event: object, context: Context) -> dict[Figure, int]:
    application = _application(context)
    tally = application.drain(deadline_seconds=context.get_remaining_time_in_millis() / 1000)
    totals = tally.totals()
    # Zeros keep the alarms supplied. By interface and queue they are left out, since each series is billed.
    run = {
        "Runs": 1,
        "BacklogAgeSeconds": tally.backlog_age_seconds,
        "QueueDepth": sum(tally.queue_depths.values()),
    }
    _emit(application, run | _metric_names(totals))
    for interface, figures in tally.by_interface().items():
        _emit(application, _metric_names(figures), Interface=interface)
    for queue, depth in tally.queue_depths.items():
        if depth:
            _emit(application, {"QueueDepth": depth}, Queue=queue)
    return totals


def archive_handler(event: Mapping[str, Any], context: Context) -> dict[str, int]:
    application = _application(context)
    archived = archive(application.bucket, expired_records(event, application.clock.now()))
    _emit(application, {"Archived": archived})
    return {"archived": archived}


def _application(context: Context) -> Application:
    _logger().append_keys(request_id=context.aws_request_id)
    variables = tuple(sorted((name, value) for name, value in os.environ.items() if name.startswith("AWS_")))
    return Application(os.environ, clients=_clients(variables))


@cache
def _logger() -> Logger:
    """Named like the services' own logger, which it thereby formats."""
    return Logger(service="redriver")


@cache
def _clients(aws_variables: tuple[tuple[str, str], ...]) -> Clients:
    """Kept across warm invocations, for as long as endpoint and credentials stay the same."""
    return Clients()


def _metric_names(figures: Mapping[Figure, int]) -> dict[str, float]:
    return {figure.capitalize(): amount for figure, amount in figures.items()}


def _emit(application: Application, values: Mapping[str, float], **dimensions: str) -> None:
    metrics = EphemeralMetrics(namespace=NAMESPACE)
    metrics.add_dimension("Stack", application.environment.stack_name or "local")
    for dimension, label in dimensions.items():
        metrics.add_dimension(dimension, label)
    for name, value in values.items():
        metrics.add_metric(name, MetricUnit.Seconds if name.endswith("Seconds") else MetricUnit.Count, value)
    metrics.flush_metrics()
