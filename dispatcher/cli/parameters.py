"""Options and argument types that several commands share."""

import sys
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO, TypeVar

import click

from dispatcher.cli.client import Json
from dispatcher.cli.output import plain
from dispatcher.clock import Clock, format_time, parse_time
from dispatcher.config import Duration
from dispatcher.errors import Invalid

F = TypeVar("F", bound=Callable[..., Any])

INPUT_FILE = click.File("rb")


def moment(given: str) -> str:
    """A time as the API reads it, or a duration that counts back from now."""
    text, now = given.strip().removesuffix(" ago"), Clock().wall()
    try:
        if text.endswith(("s", "m", "h", "d")):
            return format_time(max(0, now - Duration.parse(text)))
        return format_time(now if text == "now" else parse_time(text))
    except ValueError:
        problem = f"{given!r} is not a time such as 2h, 7d or 2026-09-09T14:00Z"
        raise click.BadParameter(problem) from None


def name(given: str) -> str:
    """An id. An empty one, as from an unset shell variable, must not come to mean all."""
    if not given:
        raise click.BadParameter("it is empty")
    return given


def workspace_option(help: str, *, required: bool = False) -> Callable[[F], F]:
    return click.option("-w", "--workspace", type=name, required=required, help=help)


def limit_option(default: int) -> Callable[[F], F]:
    return click.option(
        "-n",
        "--limit",
        type=click.IntRange(min=1),
        default=default,
        metavar="N",
        help=f"Show the newest N, instead of {default}.",
    )


def unset_option(names: list[str], help: str) -> Callable[[F], F]:
    return click.option(
        "--unset",
        type=click.Choice(names),
        multiple=True,
        metavar="NAME",
        help=f"{help}: {', '.join(names)}.",
    )


yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask first.")


def api_fields(options: Mapping[str, object], unset: tuple[str, ...] = ()) -> Json:
    """The options that were given, under the API's names, and a null for each one unset."""
    fields = {_camel(key): value for key, value in options.items() if value is not None}
    for key in unset:
        if _camel(key) in fields:
            raise click.UsageError(f"{key} cannot be both set and unset.")
    return fields | dict.fromkeys(map(_camel, unset))


def api_changes(options: Mapping[str, object], unset: tuple[str, ...]) -> Json:
    if changes := api_fields(options, unset):
        return changes
    raise click.UsageError("Name at least one thing to change.")


def read_text(file: BinaryIO) -> str:
    try:
        return file.read().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Invalid(f"{file.name} is not UTF-8 text", hint="Save it as UTF-8.") from None


def confirm(question: str) -> None:
    """Stop unless a person agrees. A script has to say ``--yes``."""
    if not sys.stdin.isatty():
        raise click.UsageError("This cannot be undone, so without a terminal it needs --yes.")
    click.confirm(plain(question), abort=True, err=True)


def _camel(key: str) -> str:
    first, *rest = key.replace("-", "_").split("_")
    return first + "".join(map(str.title, rest))
