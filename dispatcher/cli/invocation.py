"""The options that every command takes, and what follows from them."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import click

from dispatcher.cli import output
from dispatcher.cli.client import Client
from dispatcher.config import Config, find_config, load_config

T = TypeVar("T")


class Invocation:
    """A command gets this as its first argument from ``@pass_invocation``."""

    config_option: Path | None = None
    as_json = False

    @property
    def config_path(self) -> Path:
        return find_config(self.config_option)

    @cached_property
    def config(self) -> Config:
        return load_config(self.config_path)

    @cached_property
    def api(self) -> Client:
        return Client(self.config.state.control_socket)

    def show(self, answer: T, draw: Callable[[T], object]) -> None:
        """Print an answer as JSON for a program, or draw it for a person."""
        if self.as_json:
            output.print_json(answer)
        else:
            draw(answer)


pass_invocation = click.make_pass_decorator(Invocation, ensure=True)


def share_options(command: click.Command) -> None:
    """Let ``--config`` and ``--json`` stand before or after any subcommand."""
    command.params += [
        click.Option(
            ["--config", "config_option"],
            type=click.Path(path_type=Path, readable=False),
            metavar="FILE",
            help="The config file, instead of $DISPATCHER_CONFIG or ./dispatcher.toml.",
            expose_value=False,
            callback=_remember,
        ),
        click.Option(
            ["--json", "as_json"],
            is_flag=True,
            help="Print JSON.",
            expose_value=False,
            callback=_remember,
        ),
    ]
    if isinstance(command, click.Group):
        for subcommand in command.commands.values():
            share_options(subcommand)


def _remember(context: click.Context, option: click.Parameter, value: object) -> None:
    invocation = context.ensure_object(Invocation)
    if value:
        setattr(invocation, str(option.name), value)
