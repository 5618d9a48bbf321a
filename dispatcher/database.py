"""A SQLite connection that runs whole functions on its thread."""

import asyncio
import sqlite3
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Concatenate, Literal, ParamSpec, Self, TypeVar

import aiosqlite

from dispatcher.errors import Unavailable

P = ParamSpec("P")
T = TypeVar("T")

OLDEST_SQLITE = (3, 37)


def connect(path: Path, mode: Literal["ro", "rw", "rwc"], timeout: float = 5) -> sqlite3.Connection:
    """Open a file in autocommit mode. Only ``rwc`` creates it."""
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        raise Unavailable(
            f"this Python has SQLite {sqlite3.sqlite_version}, which is too old",
            hint="Use a Python with SQLite 3.37 or later.",
        )
    uri = f"{path.absolute().as_uri()}?mode={mode}"
    return sqlite3.connect(uri, uri=True, isolation_level=None, timeout=timeout)


class Database(aiosqlite.Connection):
    """Calls run one at a time and end in order.

    A transaction is one call, so it costs one thread hop, no other coroutine can step into it,
    and cancelling its caller cannot leave it half done.
    """

    def __init__(self, opener: Callable[[], sqlite3.Connection]) -> None:
        super().__init__(opener, iter_chunk_size=64)
        self._calls_began: deque[float] = deque()

    @classmethod
    async def open(cls, opener: Callable[[], sqlite3.Connection]) -> Self:
        database = cls(opener)
        try:
            await database
        except BaseException:
            # Its thread has yet to report that it stopped, which it cannot once the loop is closed.
            await asyncio.to_thread(database._thread.join)
            raise
        return database

    async def call(
        self,
        function: Callable[Concatenate[sqlite3.Connection, P], T],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        connection = self._conn
        self._calls_began.append(time.monotonic())
        try:
            # A closure keeps the arguments out of aiosqlite's debug log.
            result: T = await self._execute(  # type: ignore[no-untyped-call]
                lambda: function(connection, *args, **kwargs)
            )
            return result
        finally:
            self._calls_began.popleft()

    @property
    def seconds_busy(self) -> float:
        """How long the oldest unfinished call has waited."""
        return time.monotonic() - self._calls_began[0] if self._calls_began else 0
