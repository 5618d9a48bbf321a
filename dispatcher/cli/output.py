"""What commands print. All text passes through ``plain``, and none is read as markup."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import click

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

_UNWRAPPED = 1_000_000


class Styled(NamedTuple):
    """A cell with a style in rich's words, such as ``"bold red"``."""

    text: object
    style: str


def plain(value: object) -> str:
    """One line of text, with whatever a terminal would act on written out as an escape."""
    text = "-" if value is None else str(value)
    if text.isprintable():
        return text
    return "".join(x if x.isprintable() else x.encode("unicode_escape").decode() for x in text)


def say(line: str = "", *, err: bool = False, colour: str | None = None) -> None:
    click.secho(plain(line), err=err, fg=colour)


def print_json(value: object) -> None:
    """In ASCII, so that it is as harmless on a terminal as it is exact in a pipe."""
    click.echo(json.dumps(value, indent=2))


def print_block(title: str, text: str) -> None:
    """Several lines, indented so that none can pass for the command's own."""
    click.secho(f"\n{plain(title)}", bold=True)
    lines = text.replace("\r\n", "\n").rstrip("\n").split("\n")
    click.echo("\n".join("  " + plain(line.expandtabs(4)) for line in lines))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    _draw(table(headings, rows))


def print_record(fields: Iterable[tuple[str, object]]) -> None:
    _draw(record(fields))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> "Table":
    from rich.table import Table

    drawn = Table(box=None, pad_edge=False, show_header=any(headings))
    for place, heading in enumerate(headings):
        # The first column holds what people copy, so a narrow terminal folds the others.
        drawn.add_column(text(heading.upper()), overflow="fold", no_wrap=place == 0)
    for row in rows:
        drawn.add_row(*map(text, row))
    return drawn


def record(fields: Iterable[tuple[str, object]]) -> "Table":
    """Names beside their values. A field whose value is None is left out."""
    return table(("", ""), ((Styled(k, "bold"), v) for k, v in fields if v is not None))


def text(cell: object) -> "Text":
    from rich.text import Text

    return Text(plain(cell.text), cell.style) if isinstance(cell, Styled) else Text(plain(cell))


def console() -> "Console":
    """Wraps to a terminal's width, and not at all in a pipe."""
    from rich.console import Console

    width = None if sys.stdout.isatty() else _UNWRAPPED
    return Console(markup=False, emoji=False, highlight=False, width=width)


def _draw(drawn: "Table") -> None:
    screen = console()
    with screen.capture() as captured:
        screen.print(drawn)
    click.echo("\n".join(line.rstrip(" ") for line in captured.get().splitlines()))
