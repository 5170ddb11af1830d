"""`redriver pause` and `resume`."""

import click

from redriver.cli import output
from redriver.cli.session import Session, global_options, pass_session
from redriver.services.breakers import set_paused

_names_argument = click.argument("names", metavar="NAME...", nargs=-1, required=True)


@click.command()
@_names_argument
@global_options
@pass_session
def pause(session: Session, names: tuple[str, ...]) -> None:
    """Stop sending for these interfaces or receivers. Failures are still taken in, and held."""
    with session.application().start_run() as run:
        paused = set_paused(run, names, paused=True)
    session.report({"paused": paused}, lambda: output.say(f"Paused: {', '.join(paused)}"))


@click.command()
@_names_argument
@global_options
@pass_session
def resume(session: Session, names: tuple[str, ...]) -> None:
    """Send again for these interfaces or receivers, and close their breakers."""
    with session.application().start_run() as run:
        resumed = set_paused(run, names, paused=False)
    session.report({"resumed": resumed}, lambda: output.say(f"Resumed: {', '.join(resumed)}"))


COMMANDS = (pause, resume)
