"""`redriver console`."""

import click

COMMANDS: tuple[click.Command, ...] = ()
