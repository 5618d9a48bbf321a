"""A tiny task tracker, which publishes its events as any app would."""

import sqlite3
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

from dispatcher import publish

_TITLES = (
    "Ship the pricing page",
    "Fix the login redirect",
    "Renew the certificate",
    "Write the release notes",
    "Speed up the search",
    "Translate the invoices",
)
_LIFE = (("task.created", "todo"), ("task.moved", "doing"), ("task.completed", "done"))


class Change(NamedTuple):
    type: str
    task: int
    title: str
    column: str


def changes() -> Iterator[Change]:
    """One task after another crosses the board."""
    for task, title in enumerate(cycle(_TITLES), 401):
        for type, column in _LIFE:
            yield Change(type, task, title, column)


class App:
    def __init__(self, database: Path) -> None:
        self._db = sqlite3.connect(database)
        self._db.execute("CREATE TABLE tasks (id INTEGER PRIMARY KEY, title TEXT, state TEXT)")

    def transact(self, workspace: str, change: Change, *, commit: bool) -> str:
        """Save a task and its event together, and return the event's id."""
        row = change.task, change.title, change.column
        self._db.execute("REPLACE INTO tasks VALUES (?, ?, ?)", row)
        data = {"id": change.task, "title": change.title, "column": change.column}
        event_id = publish(self._db, workspace, change.type, data)
        if commit:
            self._db.commit()
        else:
            self._db.rollback()
        return event_id

    def close(self) -> None:
        self._db.close()
