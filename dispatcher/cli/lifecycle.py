"""Setting up and running the daemon."""

import sqlite3

import click

from dispatcher.cli.invocation import Invocation, pass_invocation
from dispatcher.cli.output import say
from dispatcher.clock import Clock


@click.command()
@pass_invocation
def init(invocation: Invocation) -> None:
    from dispatcher.admin.state import create_state
    from dispatcher.outbox.schema import CREATE_TABLE

    sqlite3.connect(invocation.config.outbox.database).executescript(CREATE_TABLE)
    create_state(invocation.config, Clock())


@click.command()
@click.option("--dev", is_flag=True, help="Also allow plain http and loopback receivers.")
@pass_invocation
def run(invocation: Invocation, dev: bool) -> None:
    """Run the daemon in the foreground."""
    config = invocation.config
    from dispatcher import daemon
    from dispatcher.logs import configure_logging

    if dev:
        say("DEVELOPMENT MODE: plain http and loopback are allowed.", err=True, colour="yellow")
        config = config.for_development()
    configure_logging(config.log)
    daemon.run(config)
