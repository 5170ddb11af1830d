"""An alarm on a metric that nobody emits never fires, so each is checked against what the handlers print."""

import contextlib
import io
import json
import re
from dataclasses import dataclass
from types import SimpleNamespace
from unittest import mock

import pytest

from redriver.handlers import archive_handler, drain_handler
from redriver.local.aws import EmbeddedAws
from scripts.invoke import provision_sample_stack
from scripts.toolchain import ROOT
from tests.deploy.resolved import STACK_NAME, ResolvedStack

STACK = ResolvedStack()
ALARMS = STACK.of_type("AWS::CloudWatch::Alarm")
WIDGETS = {
    widget["properties"]["title"]: widget["properties"]["metrics"]
    for widget in json.loads(STACK["Dashboard"]["DashboardBody"])["widgets"]
}
SEARCH = re.compile(r"""SEARCH\('\{(\w+),([\w,]+)\} MetricName="(\w+)" Stack="([\w-]+)"', 'Sum', 300\)""")


@dataclass(frozen=True)
class Metric:
    namespace: str
    name: str
    dimensions: frozenset[tuple[str, str]]


LAMBDA_METRICS = {
    Metric("AWS/Lambda", name, frozenset({("FunctionName", f"<{function}>")}))
    for function in STACK.of_type("AWS::Lambda::Function")
    for name in ("Duration", "Errors", "Throttles")
} | {
    Metric("AWS/Lambda", "IteratorAge", frozenset({("FunctionName", mapping["FunctionName"])}))
    for mapping in STACK.of_type("AWS::Lambda::EventSourceMapping").values()
}


def metrics_printed(aws: EmbeddedAws, resources: dict[str, str], function: str) -> set[Metric]:
    """Run a handler with the template's own variables, its references replaced by local resources."""
    handler, event = {
        "DrainFunction": (drain_handler, "drain.json"),
        "ArchiveFunction": (archive_handler, "archive.json"),
    }[function]
    variables = {
        name: resources[name] if value.startswith("<") else value
        for name, value in STACK[function]["Environment"]["Variables"].items()
    }
    context = SimpleNamespace(aws_request_id="request", get_remaining_time_in_millis=lambda: 900_000)
    with (
        aws.activated(),
        mock.patch.dict("os.environ", variables),
        # Powertools would take over the logger that other tests in this process listen to.
        mock.patch("redriver.handlers._logger"),
        contextlib.redirect_stdout(io.StringIO()) as output,
    ):
        handler(json.loads((ROOT / "events" / event).read_text()), context)
    return {
        Metric(directive["Namespace"], metric["Name"], frozenset((name, line[name]) for name in names))
        for line in map(json.loads, output.getvalue().splitlines())
        for directive in line["_aws"]["CloudWatchMetrics"]
        for names in directive["Dimensions"]
        for metric in directive["Metrics"]
        if metric["Name"] in line
    }


@pytest.fixture(scope="module")
def emitted() -> dict[str, set[Metric]]:
    with EmbeddedAws() as aws:
        resources = provision_sample_stack(aws)
        missing_queue = {"REDRIVER_DEFAULT_RETRY_QUEUE": "no-such-queue"}
        return {
            "busy": metrics_printed(aws, resources, "DrainFunction"),
            "idle": metrics_printed(aws, resources, "DrainFunction"),
            "failing": metrics_printed(aws, resources | missing_queue, "DrainFunction"),
            "archive": metrics_printed(aws, resources, "ArchiveFunction"),
        }


def test_every_alarm_watches_a_metric_that_each_run_reports(emitted):
    every_run = (emitted["idle"] & emitted["busy"] & emitted["failing"]) | LAMBDA_METRICS
    watched = {
        name: Metric(
            alarm["Namespace"],
            alarm["MetricName"],
            frozenset((each["Name"], each["Value"]) for each in alarm["Dimensions"]),
        )
        for name, alarm in ALARMS.items()
    }
    assert {name: metric for name, metric in watched.items() if metric not in every_run} == {}


def metric_drawn(line: list) -> Metric:
    if isinstance(line[0], dict):
        namespace, names, metric, stack = SEARCH.fullmatch(line[0]["expression"]).groups()
        values = {"Stack": stack, "Interface": "default"}
        return Metric(namespace, metric, frozenset((name, values[name]) for name in names.split(",")))
    namespace, metric, *pairs = [each for each in line if isinstance(each, str)]
    return Metric(namespace, metric, frozenset(zip(pairs[::2], pairs[1::2], strict=True)))


def test_the_dashboard_draws_only_real_metrics_and_all_of_the_stack_wide_ones(emitted):
    drawn = {metric_drawn(line) for lines in WIDGETS.values() for line in lines}
    assert drawn - LAMBDA_METRICS.union(*emitted.values()) == set()
    assert (emitted["idle"] | emitted["archive"]) - drawn == set()


def test_an_idle_stack_pays_for_no_metric_by_interface(emitted):
    assert {metric.dimensions for metric in emitted["idle"]} == {frozenset({("Stack", STACK_NAME)})}


@pytest.mark.parametrize("name", ALARMS)
def test_an_alarm_notifies_and_says_what_to_do_first(name):
    assert ALARMS[name]["AlarmActions"] == ["<AlertTopic>"]
    assert " First " in ALARMS[name]["AlarmDescription"]


@pytest.mark.parametrize("minutes", [1, 2, 7, 15, 60])
def test_the_silent_drain_alarm_outwaits_a_healthy_gap_on_any_schedule(minutes):
    stack = ResolvedStack(ScheduleMinutes=str(minutes))
    alarm = stack["DrainSilentAlarm"]
    # A short run, then one that starts a minute late and works until the next tick or its timeout.
    longest_gap = minutes * 60 + 60 + min(minutes * 60 + 60, stack["DrainFunction"]["Timeout"])
    window = alarm["Period"] * int(alarm["EvaluationPeriods"])
    assert longest_gap < window <= 5 * minutes * 60
    assert alarm["TreatMissingData"] == "breaching"


@pytest.mark.parametrize(
    ("alarm", "function"), [("DrainCrashedAlarm", "DrainFunction"), ("ArchiveFailedAlarm", "ArchiveFunction")]
)
def test_a_timeout_is_still_in_view_when_it_is_reported(alarm, function):
    settings = ALARMS[alarm]
    assert settings["Dimensions"] == [{"Name": "FunctionName", "Value": f"<{function}>"}]
    assert settings["Period"] * settings["EvaluationPeriods"] > STACK[function]["Timeout"]
    assert settings["DatapointsToAlarm"] == 1
