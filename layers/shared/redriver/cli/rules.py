"""`redriver explain` and `what-if`."""

import click

COMMANDS: tuple[click.Command, ...] = ()
