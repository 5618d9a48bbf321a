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
from dispatcher.outbox.hints import Hints, Signature, Stamp
from dispatcher.outbox.reads import Page
from dispatcher.outbox.schema import check_outbox, unreadable

T = TypeVar("T")

_BATCH_ROWS = 1024
_BATCH_BYTES = 1 << 20
# These pace the file system, not deliveries, so they are real seconds and not the injected clock's.
_QUIET = 1.0  # then the connection closes, so that the app's last close can fold in its WAL
_PATIENCE = 0.004  # a hint comes before its commit is visible, by the length of the app's fsync
_FIRST_RECHECK, _LONGEST_RECHECK = 0.004, 60.0
_POLL_WITHOUT_HINTS = 0.05
_LOOK_INTERVAL, _LOOK_BURST = 0.004, 0.05  # an app that writes flat out is read 250 times a second


class Tail:
    def __init__(self, path: Path, clock: Clock, max_event_bytes: int) -> None:
        self._path, self._clock, self._max_bytes = path, clock, max_event_bytes
        self._hints = Hints(path)
        self._lock = asyncio.Lock()
        self._db: Database | None = None
        self._inodes: tuple[int, int | None] | None = None  # of the open database and its WAL
        self._opened_on: Stamp | None = None
        self._version: int | None = None
        self._signature: Signature | None = None  # of the files, as last read before closing
        self._limit = 64
        self._hinted = self._saw_commit = False
        self._active_at = self._paced_to = self._recheck_at = self._checked_at = time.monotonic()

    async def read(self, after_seq: int) -> Page:
        """The next rows. Like every query here it raises ``Unavailable`` with the cause."""
        patience, self._hinted = _PATIENCE if self._hinted else 0, False

        def read_once_visible(db: sqlite3.Connection) -> Page:
            if time.monotonic() - self._checked_at >= _QUIET:  # a migration may have run
                self._check(db)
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
                if self._db is None or (inode, self._hints.wal_inode()) != self._inodes:
                    await self._disconnect()  # a replaced file would be read, stale, for ever
                    self._opened_on, self._version = self._hints.signature().database, None
                    self._db = await Database.open(self._connect)
                    self._hints.watch()
                    self._inodes = inode, self._hints.wal_inode()
                return await self._db.call(function)
            except (OSError, sqlite3.Error) as error:
                await self._disconnect()
                raise unreadable(self._path, error) from None

    async def wait(self) -> bool:
        """Wait a second at most, and say whether the outbox is worth reading."""
        now = time.monotonic()
        self._paced_to = max(self._paced_to, now - _LOOK_BURST) + _LOOK_INTERVAL
        if paced := self._paced_to > now:
            await asyncio.sleep(self._paced_to - now)
        if self._db is None:
            return await self._wait_closed()
        if self._hints.drain():
            # If a commit was read just now, the hints are most likely its own.
            self._mark_active(hinted=not paced and not self._saw_commit)
            if paced or self._hinted:
                return True
        if now - self._active_at >= _QUIET:
            return await self._rest()
        await self._nap()
        if self._hints.drain():
            self._mark_active(hinted=True)
            return True
        self._paced_to -= _LOOK_INTERVAL  # rechecks thin out by themselves
        return self._recheck_is_due(growth=2) or not self._hints.instant

    async def let_go(self) -> None:
        """Close the connection until the next query."""
        async with self._lock:
            await self._disconnect()

    async def close(self) -> None:
        await self.let_go()
        self._hints.close()

    async def _wait_closed(self) -> bool:
        """Only a write is worth opening for: opening can collide with an app that is connecting."""
        await self._nap()
        self._hints.drain()
        self._hints.watch()
        signature = self._hints.signature()
        if signature != self._signature:
            self._mark_active(hinted=True)
            return True
        return self._recheck_is_due(growth=4) and signature.wal is not None

    async def _rest(self) -> bool:
        """Close the connection, unless a commit slips in before the files are noted."""
        signature = self._hints.signature()
        if await self.query(_data_version) != self._version:
            return True
        await self.let_go()
        self._signature = signature
        # A file that was copied over in place shows only to a new connection.
        return signature.database != self._opened_on

    async def _nap(self) -> None:
        poll = _QUIET if self._hints.instant else _POLL_WITHOUT_HINTS
        await self._hints.wait(max(0.001, min(poll, self._recheck_at - time.monotonic())))

    def _recheck_is_due(self, growth: int) -> bool:
        """A commit shows when its fsync ends, which no hint tells and can take any time."""
        now = time.monotonic()
        if now < self._recheck_at - 0.001:
            return False
        since = max(now - self._active_at, _FIRST_RECHECK)
        self._recheck_at = now + min(since * (growth - 1), _LONGEST_RECHECK)
        if since < _QUIET:
            self._recheck_at = min(self._recheck_at, self._active_at + _QUIET)
        return True

    def _mark_active(self, hinted: bool = False) -> None:
        self._active_at, self._hinted = time.monotonic(), hinted
        self._recheck_at = self._active_at + _FIRST_RECHECK

    def _await_commit(self, db: sqlite3.Connection, patience: float) -> None:
        give_up_at = time.monotonic() + patience
        while (version := _data_version(db)) == self._version and time.monotonic() < give_up_at:
            time.sleep(0.00005)
        self._version, self._saw_commit = version, version != self._version

    def _connect(self) -> sqlite3.Connection:
        db = connect(self._path, "ro", timeout=1)
        try:
            self._check(db)
            reads.bound_reads(db, self._max_bytes)
        except BaseException:
            db.close()
            raise
        return db

    def _check(self, db: sqlite3.Connection) -> None:
        check_outbox(db, self._path)
        self._checked_at = time.monotonic()

    async def _disconnect(self) -> None:
        db, self._db = self._db, None
        if db is not None:
            await db.close()


def _data_version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA data_version").fetchall()[0][0])
