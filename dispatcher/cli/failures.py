"""The one place where a failure becomes a message and an exit status."""

import sqlite3
from typing import Any

import click

from dispatcher.cli.output import say
from dispatcher.errors import DispatcherError

_INTERRUPTED = 130


class ReportingGroup(click.Group):
    """Click itself ends quietly on a broken pipe, and with status 2 on wrong usage."""

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except BrokenPipeError:
            raise
        except KeyboardInterrupt:
            context.exit(_INTERRUPTED)
        except DispatcherError as error:
            _report(error.message, error.hint)
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            denied = isinstance(error, PermissionError)
            hint = "Run this as a user who may use that file." if denied else None
            _report(f"{place}{error.strerror or error}", hint)
        except UnicodeError:
            _report("a name or a path is not valid UTF-8", None)
        except sqlite3.Error as error:
            _report(f"SQLite: {error}", "`dispatcher doctor` checks both databases.")
        context.exit(1)


def _report(message: str, hint: str | None) -> None:
    say(f"error: {message}", err=True, colour="red")
    if hint:
        say(hint, err=True)
