"""Deleting rows that the daemon holds: the only write to the app's database, and only if asked."""

import asyncio
import sqlite3
import time
from pathlib import Path

from dispatcher.database import Database, connect
from dispatcher.errors import Unavailable
from dispatcher.model import Anchor
from dispatcher.outbox import reads
from dispatcher.outbox.schema import check_outbox

_DELETE = """DELETE FROM webhook_outbox
             WHERE seq IN (SELECT seq FROM webhook_outbox WHERE seq < ? ORDER BY seq LIMIT ?)"""
_HAS_TOKEN = "SELECT 1 FROM webhook_outbox WHERE seq = ? AND CAST(token AS TEXT) = ?"
_FIRST_BATCH, _LARGEST_BATCH = 16, 1024
_LOCK_SECONDS, _PAUSE = 0.005, 0.02  # the write lock is the app's most of the time


async def trim(path: Path, anchor: Anchor) -> int:
    """Delete the rows before the anchor in short transactions, and count them."""
    total, size = 0, _FIRST_BATCH
    try:
        database = await Database.open(lambda: connect(path, "rw"))
        try:
            await database.call(_prepare, path)
            while await database.call(_has_rows_before, anchor):
                count, seconds = await database.call(_delete_some, anchor, size)
                total += count
                if count < size:
                    break
                size = min(2 * size, _LARGEST_BATCH) if seconds < _LOCK_SECONDS else (size + 1) // 2
                await asyncio.sleep(max(_PAUSE, 3 * seconds))
        finally:
            await database.close()
    except sqlite3.Error as error:
        raise Unavailable(
            f"cannot trim the outbox in {path}: {error}",
            code="outbox_not_trimmed",
            hint="Trimming needs write access to the database, and a moment with its write lock.",
        ) from None
    return total


def _prepare(db: sqlite3.Connection, path: Path) -> None:
    check_outbox(db, path)
    db.execute("PRAGMA synchronous = NORMAL")  # no fsync under the lock; a lost DELETE is harmless


def _has_rows_before(db: sqlite3.Connection, anchor: Anchor) -> bool:
    first = reads.first_number(db)
    return first is not None and first < anchor.seq


def _delete_some(db: sqlite3.Connection, anchor: Anchor, limit: int) -> tuple[int, float]:
    db.execute("BEGIN IMMEDIATE")
    began = time.monotonic()
    with db:
        count = db.execute(_DELETE, (anchor.seq, limit)).rowcount if _holds(db, anchor) else 0
    return count, time.monotonic() - began


def _holds(db: sqlite3.Connection, anchor: Anchor) -> bool:
    """A database that was restored in the meantime has other, unread rows under these numbers."""
    if anchor.token:
        return bool(db.execute(_HAS_TOKEN, (anchor.seq, anchor.token)).fetchall())
    page = reads.read_page(db, anchor.seq, 1, now=0, max_bytes=0, backward=True)
    return [row.anchor for row in page.rows] == [anchor]
