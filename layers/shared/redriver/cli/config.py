"""`redriver config`."""

from pathlib import Path

import click

from redriver.cli import output
from redriver.cli.session import Session, global_options, pass_session
from redriver.config.file import LoadedConfig, load_config_file
from redriver.config.grants import queues_not_granted
from redriver.config.schema import json_schema
from redriver.core.errors import FormatError, NotFoundError, StoreError
from redriver.services.config_store import ConfigStore, Revision
from redriver.wiring import Application

_file_argument = click.argument("file", required=False, type=click.Path(path_type=Path))


@click.group()
@global_options
def config() -> None:
    """Check, push and roll back the configuration."""


@config.command()
@_file_argument
@global_options
@pass_session
def check(session: Session, file: Path | None) -> None:
    """Validate FILE (default: --config, or redriver.yaml). Needs no AWS access."""
    names = list(_load(session, file).configuration.interfaces)
    session.report(
        {"valid": True, "interfaces": names}, lambda: output.say(f"Valid. Interfaces: {', '.join(names)}")
    )


@config.command()
@_file_argument
@global_options
@pass_session
def push(session: Session, file: Path | None) -> None:
    """Validate FILE and put it in force from the next run."""
    loaded = _load(session, file)
    application = session.application(use_config_file=False)
    store = ConfigStore(application.bucket)
    previous = _previous(store)
    _announce(
        session, application, store.push(loaded.text, loaded.settings, application.clock.now()), previous
    )


@config.command()
@click.option("--revision", type=click.IntRange(1), help="An earlier one, from `config history`.")
@global_options
@pass_session
def pull(session: Session, revision: int | None) -> None:
    """Print the configuration in force, as it was pushed."""
    store = ConfigStore(session.application(use_config_file=False).bucket)
    found = store.get(revision) if revision else store.current(_warn)
    if found is None:
        raise NotFoundError("no configuration has been pushed")
    session.report(_facts(found) | {"text": found.text}, lambda: click.echo(found.text, nl=False))


@config.command()
@click.option("--limit", type=click.IntRange(1), default=20, show_default=True)
@global_options
@pass_session
def history(session: Session, limit: int) -> None:
    """List the pushed revisions, newest first. The first is in force."""
    revisions = ConfigStore(session.application(use_config_file=False).bucket).history(_warn)
    found = [each for _, each in zip(range(limit), revisions, strict=False)]
    cells = [
        (each.revision, each.pushed_at, each.restores, ", ".join(each.settings["interfaces"]))
        for each in found
    ]
    session.report(
        [_facts(each) for each in found],
        lambda: output.table(("revision", "pushed_at", "restores", "interfaces"), cells),
    )


@config.command()
@click.argument("revision", required=False, type=click.IntRange(1))
@global_options
@pass_session
def rollback(session: Session, revision: int | None) -> None:
    """Put REVISION in force again (default: the one before the current)."""
    application = session.application(use_config_file=False)
    store = ConfigStore(application.bucket)
    previous = _previous(store)
    _announce(session, application, store.rollback(revision, application.clock.now()), previous)


@config.command()
@global_options
def schema() -> None:
    """Print the JSON Schema of the configuration file."""
    output.print_json(json_schema())


def _load(session: Session, file: Path | None) -> LoadedConfig:
    return load_config_file(file or session.config or Path("redriver.yaml"))


def _warn(error: FormatError) -> None:
    output.warn(str(error))


def _previous(store: ConfigStore) -> Revision | None:
    """An unreadable revision must not stand in the way of the push that mends it."""
    try:
        return store.current(_warn)
    except FormatError as error:
        _warn(error)
        return None


def _facts(revision: Revision) -> dict[str, object]:
    return {
        "revision": revision.revision,
        "pushed_at": revision.pushed_at,
        "restores": revision.restores,
        "interfaces": list(revision.settings["interfaces"]),
    }


def _announce(
    session: Session, application: Application, revision: Revision, previous: Revision | None
) -> None:
    config, environment = revision.configuration(), application.environment
    warnings = [
        f"the interface {name} is gone: the next run parks the messages that it holds"
        for name in (previous.settings["interfaces"] if previous else ())
        if name not in config.interfaces
    ]
    if (granted := environment.granted_queues) is not None:
        missing = queues_not_granted(config, granted, environment.require("REDRIVER_TOPIC_ARN"))
        warnings += [f"the stack is not granted {arn}: add it to QueueArns and deploy" for arn in missing]
    policies = (config.defaults, *(each.policy for each in config.interfaces.values()))
    try:
        new = application.stack.notifier.subscribe(
            {to for each in policies for to in each.alerting.recipients}
        )
        warnings += [f"{address} gets no alerts until it confirms the e-mail from SNS" for address in new]
    except StoreError as error:
        warnings.append(f"{error}; push again to subscribe them")
    for warning in warnings:
        output.warn(warning)
    restores = f", a copy of revision {revision.restores}," if revision.restores else ""
    text = f"Revision {revision.revision}{restores} is in force from the next run."
    session.report(_facts(revision) | {"warnings": warnings}, lambda: output.say(text))
