"""``dispatcher endpoint import``: a JSON Lines file, sent in parts that fit a request."""

import json
import re
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

import click

from dispatcher.cli.client import Client, Json, route
from dispatcher.cli.invocation import Invocation, pass_invocation
from dispatcher.cli.output import print_json, say
from dispatcher.cli.parameters import INPUT_FILE, read_text, workspace_option
from dispatcher.errors import Invalid

_PART_LINES = 200
_PART_BYTES = 63 << 10  # leaves room in 64 KiB for the rest of the request
_TOO_LONG = {"result": "refused", "error": "the line is over 63 KiB", "code": "body_too_large"}
_WORDS = {
    "created": "created",
    "would_create": "would be created",
    "exists": "already there",
    "refused": "refused",
}

Lines = dict[int, str]  # by their numbers in the file


@click.command("import")
@click.argument("file", type=INPUT_FILE)
@workspace_option("For the lines that have no workspaceId.")
@click.option("--dry-run", is_flag=True, help="Check every line, and change nothing.")
@pass_invocation
def import_endpoints(
    invocation: Invocation, file: BinaryIO, workspace: str | None, dry_run: bool
) -> None:
    """Bring in existing endpoints with their secrets.

    FILE (- is standard input) has one JSON object a line, with the fields of POST /api/webhooks.
    Running it again changes nothing. Exits 1 if any line is refused.
    """
    results: list[Json] = []
    try:
        for result in _send(invocation.api, _read_lines(file, workspace), dry_run):
            results.append(result)
            if not invocation.as_json:
                _draw(result)
    finally:
        # Even after a failure, since the secrets made so far are never shown again.
        if invocation.as_json and results:
            print_json({"items": results})
    counts = Counter(result["result"] for result in results)
    if not invocation.as_json:
        totals = ", ".join(f"{counts[key]} {words}" for key, words in _WORDS.items() if counts[key])
        say(f"{totals}. Nothing was changed." if dry_run else f"{totals}.")
    if counts["refused"]:
        raise click.exceptions.Exit(1)


def _read_lines(file: BinaryIO, workspace: str | None) -> Lines:
    text = read_text(file)
    if not text.strip():
        raise Invalid(f"{file.name} holds no endpoints")
    if text.lstrip().startswith("["):
        raise Invalid(
            f"{file.name} is a JSON array, not one JSON object a line",
            hint="Convert it with `jq -c '.[]'`.",
        )
    # Not splitlines, which also cuts at characters that a JSON string may hold.
    numbered = enumerate(re.split("\r\n|\r|\n", text), 1)
    return {number: _placed(line, workspace) for number, line in numbered if line.strip()}


def _placed(line: str, workspace: str | None) -> str:
    """With the default workspace. What is not a JSON object is left for the daemon to refuse."""
    with suppress(ValueError, AttributeError, RecursionError):
        if workspace and (fields := json.loads(line)).get("workspaceId") is None:
            return json.dumps(fields | {"workspaceId": workspace})
    return line


def _send(api: Client, lines: Lines, dry_run: bool) -> Iterator[Json]:
    options = {"dryRun": dry_run, "run": str(uuid.uuid4())}
    for part in _parts(lines):
        texts = list(part.values())
        if _size(texts[0]) > _PART_BYTES:
            results = [_TOO_LONG]
        else:
            results = api.post(route("imports"), {"lines": texts, **options})["items"]
        for number, result in zip(part, results, strict=True):
            yield {"line": number, **result}


def _parts(lines: Lines) -> Iterator[Lines]:
    """A line that fits no request is a part by itself."""
    part: Lines = {}
    size = 0
    for number, line in lines.items():
        if part and (len(part) == _PART_LINES or size + _size(line) > _PART_BYTES):
            yield part
            part, size = {}, 0
        part[number] = line
        size += _size(line)
    yield part


def _size(line: str) -> int:
    return len(json.dumps(line) + ", ")


def _draw(result: Json) -> None:
    line = f"line {result['line']}: {_WORDS[result['result']]}"
    if result["result"] == "refused":
        hint = f" ({result['hint']})" if result.get("hint") else ""
        say(f"{line}: {result['error']}{hint}", colour="red")
    else:
        made = f", with the new secret {result['secret']}" if "secret" in result else ""
        say(f"{line} as {result['id']}{made}" if result["id"] else line)
    for warning in result.get("warnings", ()):
        say(f"line {result['line']}: warning: {warning}", colour="yellow")
