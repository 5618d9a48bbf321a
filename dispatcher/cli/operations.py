"""The operator's commands."""

from pathlib import Path

import click

from dispatcher.cli import output
from dispatcher.cli.client import Json, NotRunning
from dispatcher.cli.invocation import Invocation, pass_invocation
from dispatcher.cli.output import Styled, say
from dispatcher.cli.status import size, status
from dispatcher.errors import ConfigError, DispatcherError

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "bold red"}


@click.command()
@pass_invocation
def doctor(invocation: Invocation) -> None:
    """Check the installation, changing nothing. Exits with 1 if there is a problem."""
    import msgspec

    from dispatcher.admin.doctor import examine

    findings: list[Json] = msgspec.to_builtins(examine(invocation.config_path))
    known = {each["message"] for each in findings}
    findings += [each for each in _ask_daemon(invocation) if each["message"] not in known]
    healthy = all(each["level"] != "problem" for each in findings)
    invocation.show({"healthy": healthy, "findings": findings}, _draw_findings)
    if not healthy:
        raise click.exceptions.Exit(1)


def _ask_daemon(invocation: Invocation) -> list[Json]:
    def finding(level: str, message: str, cure: str | None = None) -> Json:
        return {"check": "daemon", "level": level, "message": message, "cure": cure}

    try:
        problems = invocation.api.status()["problems"]
    except ConfigError:
        return []
    except NotRunning:
        cure = "Start it with `systemctl start dispatcher` or `dispatcher run`."
        return [finding("warning", "it is not running, so nothing is sent", cure)]
    except DispatcherError as error:
        problems = [{"message": error.message, "hint": error.hint}]
    found = [finding("problem", x["message"], x["hint"] or "See its log.") for x in problems]
    return found or [finding("ok", "it is running and healthy")]


def _draw_findings(answer: Json) -> None:
    rows: list[tuple[object, ...]] = []
    for each in answer["findings"]:
        rows.append(
            (Styled(each["level"], _COLOURS[each["level"]]), each["check"], each["message"])
        )
        if each["cure"]:
            rows.append(("", "", Styled(each["cure"], "bold")))
    output.print_table(("", "", ""), rows)


@click.command()
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@pass_invocation
def backup(invocation: Invocation, file: Path) -> None:
    """Copy the state, with its secrets, to FILE. The daemon may be running."""
    from dispatcher.admin.backup import back_up

    if file == Path("-"):
        raise click.UsageError("A backup cannot go to standard output: name a file instead of -.")
    written = back_up(invocation.config, file)
    invocation.show(
        {"file": str(file), "bytes": written},
        lambda _: say(f"Wrote {file} ({size(written)}). It holds the secrets: keep it private."),
    )


@click.group()
def outbox() -> None:
    """Trim the app's outbox, or go on after a restore."""


@outbox.command()
@pass_invocation
def trim(invocation: Invocation) -> None:
    """Delete the rows that the daemon safely holds.

    This writes to the app's database. An app that reads and then writes in one transaction must
    begin it with BEGIN IMMEDIATE, or it can fail with "database is locked".
    """
    invocation.show(
        invocation.api.post("/api/outbox/trim"),
        lambda done: say(f"Deleted {done['deleted']:,} rows before seq {done['anchorSeq']}."),
    )


@outbox.command()
@click.option("--after", type=click.IntRange(0), metavar="SEQ", help="Go on after this row.")
@click.option("--from-start", is_flag=True, help="Read every row that is in the outbox.")
@click.option("--from-now", is_flag=True, help="Skip every row that is in the outbox.")
@pass_invocation
def resume(invocation: Invocation, after: int | None, from_start: bool, from_now: bool) -> None:
    """Go on after a restore. With no option, a restored state goes on from where it was."""
    if (after is not None) + from_start + from_now > 1:
        raise click.UsageError("give only one of --after, --from-start and --from-now")
    position = "newest" if from_now else 0 if from_start else after
    invocation.show(
        invocation.api.post("/api/outbox/resume", {"after": position}),
        lambda done: say(f"Resumed after seq {done['afterSeq']}."),
    )


COMMANDS: list[click.Command] = [status, doctor, backup, outbox]
