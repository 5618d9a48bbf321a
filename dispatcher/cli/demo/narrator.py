"""What the demo says, and at what pace."""

import shutil
import time
from pathlib import Path

import click
from msgspec import Struct

from dispatcher.cli.demo.app import Change
from dispatcher.cli.demo.receiver import Arrival
from dispatcher.cli.output import plain

_COLOURS = {"app": "cyan", "daemon": "magenta", "receiver": "blue"}
_WIPE_LINE = "\r\x1b[K"


class Tally(Struct, rename="camel"):
    committed: int = 0
    rolled_back: int = 0
    verified: int = 0
    failed: int = 0


class Narrator:
    """Pauses only for a person at a terminal, and there can keep to one changing line."""

    def __init__(self, *, watched: bool, to_stderr: bool) -> None:
        self._watched, self._to_stderr = watched, to_stderr
        self._steps = 0
        self._in_place = False

    def opening(self, folder: Path) -> None:
        self._print(click.style("dispatcher demo", bold=True))
        self.aside("A task tracker, its customers' receivers and the real daemon, on loopback.")
        self.aside(f"Everything is in {folder}, which is removed at the end.")

    def step(self, title: str) -> None:
        self._pause(0.9)
        self._steps += 1
        self._print(click.style(f"\n{self._steps}. {title}", bold=True))
        self._pause(0.3)

    def aside(self, text: str) -> None:
        self._print(click.style(plain(text), dim=True))

    def link(self, text: str) -> None:
        self._print("\n" + click.style(plain(text), fg="cyan", underline=True) + "\n")

    def report(self, who: str, text: str, verdict: str = "", colour: str | None = None) -> None:
        if self._in_place:
            room = max(0, shutil.get_terminal_size().columns - 14)
            text, verdict = text[:room], verdict[: max(0, room - len(text))]
        speaker = click.style(f"{who:<9}", fg=_COLOURS[who])
        self._print(f"   {speaker} {plain(text)}{click.style(plain(verdict), fg=colour)}")
        self._pause(0.05)

    def transaction(self, workspace: str, change: Change, *, committed: bool) -> None:
        verdict, colour = ("COMMIT", None) if committed else ("ROLLBACK", "yellow")
        text = f"{workspace:<10} {change.type:<15} task {change.task} and its outbox row: "
        self.report("app", text, verdict, colour)

    def arrival(self, arrival: Arrival, committed_at: float | None) -> None:
        if arrival.genuine is None:
            verdict, colour = "200 unchecked, as its secret is yours", "yellow"
        elif not arrival.genuine:
            verdict, colour = "401 the signature does not match", "red"
        elif arrival.status != 200:
            verdict, colour = f"{arrival.status} on purpose", "red"
        else:
            verdict, colour = "200 signature verified", "green"
            if committed_at is not None:
                verdict += f" (+{_span(arrival.at - committed_at)})"
        self.report("receiver", f"{arrival.path:<10} {arrival.type:<15} ", verdict, colour)

    def keep_to_one_line(self) -> None:
        """From here on, so that the portal's link stays on the screen."""
        self._in_place = self._watched

    def closing(self, tally: Tally) -> None:
        if self._in_place:
            self._print("")
            self._in_place = False
        self._print(click.style(f"\n{tally.verified} deliveries verified.", fg="green", bold=True))
        self._print(
            f"Transactions: {tally.committed} committed, {tally.rolled_back} rolled back. "
            f"Failed attempts: {tally.failed}."
        )
        self.aside("The daemon is stopped and its folder removed.")
        self.aside("For your own app, start with `dispatcher init DATABASE`.")

    def _print(self, styled: str) -> None:
        if self._in_place:
            click.echo(_WIPE_LINE + styled, nl=False)
        else:
            click.echo(styled, err=self._to_stderr)

    def _pause(self, seconds: float) -> None:
        if self._watched:
            time.sleep(seconds)


def _span(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"
