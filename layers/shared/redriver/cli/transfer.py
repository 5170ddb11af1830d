"""`redriver export`, `import` and `reindex`."""

import click

COMMANDS: tuple[click.Command, ...] = ()
