"""The status screen."""

import time
from collections.abc import Iterator

import click

from dispatcher.cli import output
from dispatcher.cli.client import Json
from dispatcher.cli.invocation import Invocation, pass_invocation
from dispatcher.cli.output import Styled
from dispatcher.errors import Unavailable

_UNKNOWN = Styled("cannot be read just now", "yellow")

Line = tuple[str, object]


@click.command()
@click.option("--watch", is_flag=True, help="Refresh every second, until interrupted.")
@pass_invocation
def status(invocation: Invocation, watch: bool) -> None:
    """Show how the daemon is doing. Exits with 1 unless it is healthy."""
    if watch:
        _watch(invocation)
    answer = invocation.api.status()
    invocation.show(answer, lambda answer: output.print_record(_lines(answer)))
    if not answer["healthy"]:
        raise click.exceptions.Exit(1)


def _watch(invocation: Invocation) -> None:
    screen = output.console()
    if invocation.as_json or not screen.is_terminal:
        for answer in _each_second(invocation):
            invocation.show(answer, lambda answer: output.print_record([*_lines(answer), ("", "")]))
    else:
        from rich.live import Live

        with Live(console=screen, auto_refresh=False) as live:
            for answer in _each_second(invocation):
                live.update(output.record(_lines(answer)), refresh=True)


def _each_second(invocation: Invocation) -> Iterator[Json]:
    """Goes on through a restart of the daemon."""
    while True:
        try:
            yield invocation.api.status()
        except Unavailable as error:
            problem = {"part": "daemon", "code": error.code, "message": error.message}
            yield {"healthy": False, "problems": [problem | {"hint": error.hint}]}
        time.sleep(1)


def _lines(status: Json) -> Iterator[Line]:
    yield "Health", Styled("ok", "green") if status["healthy"] else Styled("unhealthy", "bold red")
    for problem in status["problems"]:
        yield "Problem", Styled(problem["message"], "red")
        yield "Cure", problem["hint"]
    if "totals" not in status:
        return
    lag = status["loopLagSeconds"]
    yield "Running", f"for {_span(status['uptimeSeconds'])}, event loop lag {_span(lag)}"
    yield from _outbox_lines(status)
    endpoints = _counts(status["endpoints"])
    yield "Endpoints", f"{endpoints}; {status['failingEndpoints']:,} of the active are failing"
    yield from _delivery_lines(status["deliveries"], status["inFlight"])
    totals = status["totals"]
    rows = {"stored": "events", "rejected": "rejectedRows", "deleted unread": "vanishedRows"}
    attempts = {"succeeded": "successfulAttempts", "failed": "failedAttempts"}
    ends = {"out of attempts": "failedDeliveries", "expired": "expiredDeliveries"}
    for title, names in [("Events", rows), ("Attempts", attempts), ("Given up", ends)]:
        yield (
            title,
            _counts({word: totals[key] for word, key in names.items()}) + " since the start",
        )
    disk = status["disk"]
    sizes = disk and f"{size(disk['stateBytes'])} of state, {size(disk['freeBytes'])} free"
    yield "Disk", sizes or _UNKNOWN


def _outbox_lines(status: Json) -> Iterator[Line]:
    if (rows := status["outbox"]) is None:
        yield "Outbox", _UNKNOWN
        return
    behind = f"{rows['lagRows']:,} unread, the oldest for {_span(rows['lagSeconds'])}"
    yield (
        "Outbox",
        f"read to seq {status['cursorSeq']}, {behind if rows['lagRows'] else 'up to date'}",
    )
    yield "Trimming", f"{rows['trimmableRows']:,} rows can go; trim_after is {status['trimAfter']}"


def _delivery_lines(waiting: Json | None, in_flight: int) -> Iterator[Line]:
    if waiting is None:
        yield "Pending", _UNKNOWN
        return
    states = {key: waiting[key] for key in ("queued", "retrying", "scheduled", "replaying")}
    yield "Pending", f"{waiting['pending']:,} ({_counts(states)}); {waiting['held']:,} of them held"
    oldest = waiting["oldestDueSeconds"]
    due = f"the oldest due has waited {_span(oldest)}" if oldest else "nothing is overdue"
    yield "Sending", f"{in_flight:,} in flight; {due}"


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {word}" for word, count in counts.items())


def _span(seconds: float) -> str:
    for unit, length in [("d", 86400), ("h", 3600), ("m", 60)]:
        if seconds >= 2 * length:
            return f"{seconds // length:.0f}{unit}"
    return f"{seconds:.0f}s" if seconds >= 1 else f"{seconds * 1000:.0f}ms"


def size(count: int) -> str:
    unit, scale = next(
        (each for each in [("GiB", 1 << 30), ("MiB", 1 << 20)] if count >= each[1]), ("KiB", 1024)
    )
    return f"{count / scale:.1f} {unit}"
