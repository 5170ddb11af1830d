"""Printing. Text from a message is never markup, and its terminal escapes are spelt out."""

import json
import sys
from collections.abc import Iterable, Sequence

import click
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from redriver.core.text import escaped

_PIPE_WIDTH = 240
_ID_WIDTHS = {"id": 24, "sample": 24, "group": 10, "job": 20}


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def say(text: str = "") -> None:
    click.echo(escaped(text, keep="\n\t"))


def note(text: str) -> None:
    click.echo(escaped(text, keep="\n"), err=True)


def warn(text: str) -> None:
    note(f"warning: {text}")


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    # An id that is cut or folded cannot be copied.
    columns = (
        Column(name, overflow="fold", no_wrap=name in _ID_WIDTHS, min_width=_ID_WIDTHS.get(name))
        for name in headings
    )
    grid = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for row in rows:
        grid.add_row(*(Text("-" if cell in (None, "") else escaped(str(cell))) for cell in row))
    Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH).print(grid)


def labelled(values: dict[str, str]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())


def spreadsheet_cell(value: object) -> object:
    """A leading apostrophe keeps text that starts like a formula from being run."""
    if isinstance(value, str):
        return f"'{escaped(value)}" if value.lstrip().startswith(("=", "+", "-", "@")) else escaped(value)
    return value
