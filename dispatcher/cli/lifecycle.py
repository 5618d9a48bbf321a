"""Setting up and running the daemon. Each command imports what it needs only when it runs."""

import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from dispatcher.cli.invocation import Invocation, pass_invocation
from dispatcher.cli.output import plain, print_json, print_record, say
from dispatcher.clock import Clock
from dispatcher.errors import ConfigError

if TYPE_CHECKING:
    from dispatcher.admin.init import Setup

_DEV_BANNER = (
    "DEVELOPMENT MODE: endpoints may use plain http and reach this machine's loopback addresses.",
    "Never use --dev where customers can add endpoints.",
)


@click.command()
@click.argument("database", required=False, type=click.Path(dir_okay=False, path_type=Path))
@click.option("--wal", is_flag=True, help="Switch an existing database to WAL mode without asking.")
@click.option("--print-sql", is_flag=True, help="Only print the table's SQL, for your migrations.")
@pass_invocation
def init(invocation: Invocation, database: Path | None, wal: bool, print_sql: bool) -> None:
    """Set up the outbox table, a config and the state.

    DATABASE is the app's SQLite file, and is needed only while there is no config. Whatever
    exists already is kept, so this is safe to repeat.
    """
    from dispatcher.admin.init import WAL_AND_BACKUPS, initialise
    from dispatcher.outbox.schema import CREATE_TABLE

    def may_switch(path: Path) -> bool:
        if wal or not sys.stdin.isatty():
            return wal
        say(f"{path} must be in WAL mode, so that reading it never blocks the app.", err=True)
        say(WAL_AND_BACKUPS, err=True)
        return click.confirm(plain(f"Switch {path} to WAL mode?"), err=True)

    if print_sql:
        invocation.show({"sql": CREATE_TABLE}, lambda answer: click.echo(answer["sql"]))
        return
    if database is None and not invocation.config_path.exists():
        raise click.UsageError(f"There is no {invocation.config_path} yet, so name the DATABASE.")
    setup = initialise(invocation.config_path, database, may_switch, Clock())
    if invocation.as_json:
        print_json(msgspec.to_builtins(setup))
        return
    print_record(_what_was_done(setup))
    say()
    if setup.switched_to_wal and wal:
        say(WAL_AND_BACKUPS)
    for line in _about_the_rows(setup):
        say(line)
    named = invocation.config_option
    command = f"dispatcher --config {shlex.quote(str(named))}" if named else "dispatcher"
    say()
    say("Next:")
    say(f"  {command} run    # add --dev for a receiver on this machine")
    say(f"  {command} endpoint add https://example.com/hook --workspace acme")
    say("  INSERT INTO webhook_outbox (workspace_id, type, data) VALUES ('acme', 'ping', '{}');")


def _what_was_done(setup: "Setup") -> Iterator[tuple[str, str]]:
    def made(now: bool) -> str:
        return "created" if now else "already there"

    mode = "switched to WAL mode" if setup.switched_to_wal else "in WAL mode"
    yield "Config", f"{setup.config} ({made(setup.wrote_config)})"
    yield "Database", f"{setup.database} ({'created ' if setup.created_database else ''}{mode})"
    yield "Table", f"webhook_outbox ({made(setup.created_table)})"
    yield "State", f"{setup.state} ({made(setup.created_state)})"


def _about_the_rows(setup: "Setup") -> Iterator[str]:
    first, read, newest = setup.first_seq, setup.read_through_seq, setup.newest_seq
    if first is not None and setup.created_state:
        if read >= first:
            yield f"Rows up to seq {read} are older than the retention, and are passed over."
        if newest > read:
            yield (
                f"Rows up to seq {newest} reach an endpoint only through `dispatcher endpoint "
                "replay`, since it gets the events committed after it was added."
            )
    if first is not None and first < read <= newest:
        yield f"Rows {first} to {read - 1} can be trimmed: see `dispatcher outbox trim --help`."
    else:
        yield (
            "Nothing can be trimmed yet. The outbox grows until you trim it: "
            "see `dispatcher outbox trim --help`."
        )


@click.command()
@click.option("--dev", is_flag=True, help="Also allow plain http and loopback receivers.")
@pass_invocation
def run(invocation: Invocation, dev: bool) -> None:
    """Run the daemon in the foreground."""
    config = invocation.config
    from dispatcher import daemon
    from dispatcher.logs import configure_logging

    if dev:
        config = config.for_development()
        for line in _DEV_BANNER:
            say(line, err=True, colour="yellow")
    if invocation.as_json:
        log = msgspec.structs.replace(config.log, format="json")
        config = msgspec.structs.replace(config, log=log)
    configure_logging(config.log)
    try:
        daemon.run(config)
    except ConfigError as error:
        raise ConfigError(f"{invocation.config_path}: {error}", hint=error.hint) from None


@click.command()
@click.option(
    "--events", type=click.IntRange(min=1), metavar="N", help="End after N verified deliveries."
)
@click.option("--stay", is_flag=True, help="Run until Ctrl-C, even when not on a terminal.")
@pass_invocation
def demo(invocation: Invocation, events: int | None, stay: bool) -> None:
    """Watch the daemon deliver a throwaway app's events.

    It uses loopback and a temporary folder only. After a short tour it runs until Ctrl-C on a
    terminal, with a portal to explore, and ends by itself elsewhere.
    """
    from dispatcher.cli.demo import run_demo

    if events and stay:
        raise click.UsageError("Give --events or --stay, not both.")
    run_demo(events, stay=stay, as_json=invocation.as_json)
