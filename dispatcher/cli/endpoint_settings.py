"""The options that ``endpoint add`` and ``endpoint update`` share, named as the API's fields."""

import json
from contextlib import suppress
from typing import BinaryIO

import click

from dispatcher.cli.parameters import INPUT_FILE, F, read_text
from dispatcher.errors import Invalid
from dispatcher.web.header_lines import parse_header_lines

UNSETTABLE = [
    "events",
    "filter",
    "headers",
    "rate-per-minute",
    "concurrency",
    "description",
    "external-id",
    "api-key-id",
]


def _event_types(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> list[str] | None:
    return [name.strip() for each in given for name in each.split(",")] or None


def _filter(_: click.Context, __: click.Parameter, given: str | None) -> object:
    if given is None:
        return None
    with suppress(ValueError, RecursionError):
        if isinstance(conditions := json.loads(given), dict):
            return conditions
    raise click.BadParameter('it must be JSON such as {"data.priority": ["HIGH"]}')


def _secret(_: click.Context, __: click.Parameter, file: BinaryIO | None) -> str | None:
    if file is None:
        return None
    if file.isatty():
        return str(click.prompt("Secret", hide_input=True, err=True))
    return _filled(file).strip()


def _headers(_: click.Context, __: click.Parameter, file: BinaryIO | None) -> dict[str, str] | None:
    if file is None:
        return None
    text = _filled(file)
    try:
        return parse_header_lines(text)
    except Invalid as error:
        raise click.BadParameter(error.message) from None


def _filled(file: BinaryIO) -> str:
    if (text := read_text(file)).strip():
        return text
    raise click.BadParameter(f"there is nothing to read in {file.name}")


_OPTIONS = (
    click.option(
        "-e",
        "--events",
        "--event",
        multiple=True,
        metavar="TYPES",
        callback=_event_types,
        help="Send only these types, such as 'task.*,comment.created'.",
    ),
    click.option(
        "--filter",
        metavar="JSON",
        callback=_filter,
        help='Send only events with these values: {"data.priority": ["HIGH"]}.',
    ),
    click.option(
        "--headers-file",
        "headers",
        type=INPUT_FILE,
        metavar="FILE",
        callback=_headers,
        help="Extra headers, one `Name: value` a line; - is standard input.",
    ),
    click.option(
        "--secret-file",
        "secret",
        type=INPUT_FILE,
        metavar="FILE",
        callback=_secret,
        help="Sign with this secret; - is standard input.",
    ),
    click.option("--profile", metavar="NAME", help="The envelope, signature and retry policy."),
    click.option("--ordered/--unordered", default=None, help="One at a time, in commit order."),
    click.option("--rate-per-minute", type=int, metavar="N", help="Attempts a minute, at most."),
    click.option("--concurrency", type=int, metavar="N", help="Attempts at once, at most."),
    click.option("--status", type=click.Choice(["active", "paused", "disabled"])),
    click.option("--description", help="A note for people."),
    click.option("--external-id", metavar="ID", help="Your own id, unique in the workspace."),
    click.option("--api-key-id", metavar="ID", help="A label for the key that it belongs to."),
)


def settings_options(command: F) -> F:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command
