"""The operator's commands."""

import click

COMMANDS: list[click.Command] = []
