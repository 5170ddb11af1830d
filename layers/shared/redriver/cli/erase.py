"""`redriver erase`."""

import click

COMMANDS: tuple[click.Command, ...] = ()
