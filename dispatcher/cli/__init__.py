"""The command line."""

import sqlite3
import sys

import click

from dispatcher.clock import Clock
from dispatcher.config import find_config, load_config
from dispatcher.errors import DispatcherError


@click.group()
def main() -> None:
    pass


@main.command()
def init() -> None:
    from dispatcher.admin.state import create_state
    from dispatcher.outbox.schema import CREATE_TABLE

    config = load_config(find_config())
    sqlite3.connect(config.outbox.database).executescript(CREATE_TABLE)
    create_state(config, Clock())


@main.command()
def run() -> None:
    from dispatcher import daemon
    from dispatcher.logs import configure_logging

    try:
        config = load_config(find_config())
        configure_logging(config.log)
        daemon.run(config)
    except DispatcherError as error:
        sys.exit(f"error: {error.message}\n{error.hint or ''}")
