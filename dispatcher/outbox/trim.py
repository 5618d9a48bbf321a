"""Deleting rows that the daemon holds: the only write to the app's database, and only if asked."""

import asyncio
import sqlite3
from pathlib import Path

from dispatcher.database import Database, connect
from dispatcher.errors import Unavailable
from dispatcher.model import Anchor

# The token makes this delete nothing from a database that was restored in the meantime.
_DELETE = """
DELETE FROM webhook_outbox
WHERE seq IN (SELECT seq FROM webhook_outbox WHERE seq < :seq ORDER BY seq LIMIT 200)
  AND EXISTS (SELECT 1 FROM webhook_outbox WHERE seq = :seq AND coalesce(token, '') = :token)
"""
_PAUSE = 0.02  # leaves the write lock to the app most of the time


async def trim(path: Path, anchor: Anchor) -> int:
    """Delete the rows before the anchor in small transactions, and count them."""
    values = {"seq": anchor.seq, "token": anchor.token}
    total = 0
    try:
        database = await Database.open(lambda: connect(path, "rw"))
        try:
            while count := await database.call(lambda db: db.execute(_DELETE, values).rowcount):
                total += count
                await asyncio.sleep(_PAUSE)
        finally:
            await database.close()
    except sqlite3.Error as error:
        raise Unavailable(
            f"cannot trim the outbox in {path}: {error}",
            code="outbox_not_trimmed",
            hint="Trimming needs write access to the database, and a moment with its write lock.",
        ) from None
    return total
