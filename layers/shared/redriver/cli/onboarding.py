"""`redriver init` and `doctor`."""

import click

COMMANDS: tuple[click.Command, ...] = ()
