"""Following the outbox, read-only, with a connection that is open only while the app writes."""

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from dispatcher.clock import Clock
from dispatcher.database import Database, connect
from dispatcher.model import Row
from dispatcher.outbox import reads
from dispatcher.outbox.hints import Hints, Signature
from dispatcher.outbox.reads import Page
from dispatcher.outbox.schema import check_outbox, unreadable

T = TypeVar("T")

_BATCH_ROWS = 512
_BATCH_BYTES = 1 << 20
# These pace the file system, not deliveries, so they are real seconds and not the injected clock's.
_QUIET = 1.0  # then the connection closes, so that the app's last close can fold in its WAL
_PATIENCE = 0.004  # a hint comes before its commit is visible, by the length of the app's fsync
_FIRST_RECHECK, _LAST_RECHECK = 0.004, 70.0  # for a commit whose fsync takes longer
_LOOK_INTERVAL, _LOOK_BURST = 0.004, 0.05  # an app that writes flat out is read 250 times a second


class Tail:
    def __init__(self, path: Path, clock: Clock, max_event_bytes: int) -> None:
        self._path, self._clock, self._max_bytes = path, clock, max_event_bytes
        self._hints = Hints(path)
        self._lock = asyncio.Lock()
        self._db: Database | None = None
        self._inode = 0
        self._version: int | None = None
        self._signature: Signature | None = None  # of the files, as last read before closing
        self._limit = 64
        self._hinted = False
        self._active_at = self._paced_to = time.monotonic()
        self._recheck = _FIRST_RECHECK

    async def read(self, after_seq: int) -> Page:
        """The next rows. Like every query here it raises ``Unavailable`` with the cause."""
        patience, self._hinted = _PATIENCE if self._hinted else 0, False

        def read_once_visible(db: sqlite3.Connection) -> Page:
            self._await_commit(db, patience)
            return reads.read_page(db, after_seq, self._limit, self._clock.wall(), self._max_bytes)

        page = await self.query(read_once_visible)
        if page.rows:
            self._mark_active()
            fitting = _BATCH_BYTES * len(page.rows) // page.size
            self._limit = max(1, min(_BATCH_ROWS, self._limit * 2, fitting))
        return page

    async def rows_down_from(self, seq: int, limit: int) -> list[Row]:
        now = self._clock.wall()
        page = await self.query(
            lambda db: reads.read_page(db, seq, limit, now, self._max_bytes, backward=True)
        )
        return page.rows

    async def query(self, function: Callable[[sqlite3.Connection], T]) -> T:
        async with self._lock:
            try:
                inode = os.stat(self._path).st_ino
                if self._db is None or inode != self._inode:
                    await self._disconnect()  # a replaced file would be read, stale, for ever
                    self._inode, self._version = inode, None
                    self._db = await Database.open(self._connect)
                    self._hints.watch()
                return await self._db.call(function)
            except (OSError, sqlite3.Error) as error:
                await self._disconnect()
                raise unreadable(self._path, error) from None

    async def wait(self) -> bool:
        """Wait a second at most, and say whether the outbox is worth reading."""
        now = time.monotonic()
        self._paced_to = max(self._paced_to, now - _LOOK_BURST) + _LOOK_INTERVAL
        if self._paced_to > now:
            await asyncio.sleep(self._paced_to - now)
            if self._hints.drain():
                self._mark_active()
                return True
        if self._hints.drain():  # most likely from the commit that was just read
            self._mark_active()
        if self._db is not None and now - self._active_at >= _QUIET:
            return await self._rest()
        poll = _QUIET if self._hints.instant else 0.05
        recheck_at = self._active_at + self._recheck
        pending = self._recheck <= _LAST_RECHECK
        hinted = await self._hints.wait(
            max(0.001, min(poll, recheck_at - now)) if pending else poll
        )
        if self._db is None:
            hinted = self._hints.signature() != self._signature
        if hinted:
            self._hints.drain()
            self._mark_active()
            self._hinted = True
            return True
        if pending and time.monotonic() >= recheck_at - 0.001:
            self._recheck *= 4
            return self._db is not None or self._wal_has_commits()
        return self._db is not None

    async def close(self) -> None:
        async with self._lock:
            await self._disconnect()
        self._hints.close()

    async def _rest(self) -> bool:
        """Close the connection, unless a commit slips in before the files are noted."""
        signature = self._hints.signature()
        version = self._version
        if await self.query(_data_version) != version:
            return True
        async with self._lock:
            await self._disconnect()
        self._signature = signature
        return False

    def _wal_has_commits(self) -> bool:
        wal = self._signature and self._signature[1]
        return bool(wal and wal[1])

    def _mark_active(self) -> None:
        self._active_at, self._recheck = time.monotonic(), _FIRST_RECHECK

    def _await_commit(self, db: sqlite3.Connection, patience: float) -> None:
        give_up_at = time.monotonic() + patience
        while (version := _data_version(db)) == self._version and time.monotonic() < give_up_at:
            time.sleep(0.00005)
        self._version = version

    def _connect(self) -> sqlite3.Connection:
        db = connect(self._path, "ro", timeout=1)
        try:
            check_outbox(db, self._path)
            reads.bound_reads(db, self._max_bytes)
        except BaseException:
            db.close()
            raise
        return db

    async def _disconnect(self) -> None:
        db, self._db, self._signature = self._db, None, None
        if db is not None:
            await db.close()


def _data_version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA data_version").fetchall()[0][0])
