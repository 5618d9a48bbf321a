"""The two connections to the state: one that writes, and one for history and metrics."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from dispatcher.database import Database, connect
from dispatcher.store import files
from dispatcher.store.sql import Db, one
from dispatcher.store.writeback import Writeback

P = ParamSpec("P")
T = TypeVar("T")
Query = Callable[Concatenate[Db, P], T]

_WAL_PAUSES = (0, 0.01, 0.05, 0.2)  # seconds: enough to outlast the daemon's own reads


class Store:
    """Every method raises ``Unavailable`` when the disk or the file is at fault."""

    def __init__(self, path: Path, writer: Database, reader: Database) -> None:
        self.path, self._writer, self._reader = path, writer, reader
        self._inode = files.require_state(path)
        self.writeback = Writeback(path)
        self.wal_needs_emptying = False

    async def write(self, function: Query[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """One transaction, which survives a crash of the process."""
        files.require_same_state(self.path, self._inode)
        self.writeback.soon()
        return await self.read_latest(_transact, lambda db: function(db, *args, **kwargs))

    async def write_synced(self, function: Query[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """One transaction, which with all before it survives a power cut."""
        files.require_same_state(self.path, self._inode)
        return await self.read_latest(_transact_synced, lambda db: function(db, *args, **kwargs))

    async def read_latest(self, function: Query[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """A read that takes its turn among the writes."""
        with _explained(self.path):
            return await self._writer.call(function, *args, **kwargs)

    async def read(self, function: Query[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """A read that never holds up deliveries. All of its queries see the same commit."""
        with _explained(self.path):
            return await self._reader.call(_in_snapshot, lambda db: function(db, *args, **kwargs))

    @asynccontextmanager
    async def side_reader(self) -> AsyncIterator[Database]:
        """A connection of its own for a long job."""
        with _explained(self.path):
            database = await Database.open(lambda: connect(self.path, "ro"))
            try:
                yield database
            finally:
                await database.close()

    async def empty_wal(self) -> bool:
        """Leave no earlier version of a deleted row in the WAL. False beside a long reader."""
        self.wal_needs_emptying = True
        for pause in _WAL_PAUSES:
            await asyncio.sleep(pause)
            if await self.read_latest(_truncate_wal):
                self.wal_needs_emptying = False
                return True
        return False

    @property
    def seconds_busy(self) -> float:
        return self._writer.seconds_busy


@asynccontextmanager
async def open_store(path: Path) -> AsyncIterator[Store]:
    files.require_state(path)
    async with AsyncExitStack() as stack:
        stack.enter_context(files.lock_directory(path.parent))
        files.refuse_foreign_wal(path)
        with _explained(path):
            writer = await Database.open(lambda: files.open_writer(path))
            stack.push_async_callback(writer.close)
            reader = await Database.open(lambda: connect(path, "ro"))
            stack.push_async_callback(reader.close)
        store = Store(path, writer, reader)
        stack.push_async_callback(store.writeback.close)
        yield store


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        if fault := files.explain(path, error):
            raise fault from None
        raise


def _truncate_wal(db: Db) -> bool:
    """Gives way to a reader at once, since every write would wait behind it."""
    patience = one(db, "PRAGMA busy_timeout")
    db.execute("PRAGMA busy_timeout = 0")
    try:
        return not one(db, "PRAGMA wal_checkpoint(TRUNCATE)")
    finally:
        db.execute(f"PRAGMA busy_timeout = {patience}")


def _in_snapshot(db: Db, function: Callable[[Db], T]) -> T:
    db.execute("BEGIN")
    with db:
        return function(db)


def _transact(db: Db, function: Callable[[Db], T]) -> T:
    db.execute("BEGIN IMMEDIATE")
    with db:
        return function(db)


def _transact_synced(db: Db, function: Callable[[Db], T]) -> T:
    db.execute("PRAGMA synchronous = FULL")
    try:
        return _transact(db, function)
    finally:
        db.execute("PRAGMA synchronous = NORMAL")
