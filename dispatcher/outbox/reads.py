"""The queries on the outbox. Each is one short statement, so the app's WAL can always reset."""

import json
import sqlite3
from typing import Any

from msgspec import Struct

from dispatcher.model import Row
from dispatcher.outbox.rows import parse_row
from dispatcher.outbox.schema import TEXT_COLUMNS

_AS_TEXT = ", ".join(f"CAST({name} AS TEXT)" for name in TEXT_COLUMNS)
_ENDS = "(SELECT min(seq) FROM webhook_outbox), (SELECT max(seq) FROM webhook_outbox)"

# A batch comes back as two values, since fetching row by row fights the event loop for the GIL.
_BATCH = f"""
SELECT CAST(json_group_array(json_array(seq, length(CAST(data AS BLOB)), {_AS_TEXT})) AS BLOB),
       CAST(group_concat(data, '') AS BLOB),
       {_ENDS},
       (SELECT CAST(token AS BLOB) FROM webhook_outbox WHERE seq = :seq)
FROM (SELECT * FROM webhook_outbox WHERE {{}} LIMIT :limit)
"""
_FORWARD = "seq > :seq ORDER BY seq"
_BACKWARD = "seq BETWEEN 1 AND :seq ORDER BY seq DESC"


class Page(Struct):
    rows: list[Row]
    oldest_seq: int | None
    newest_seq: int
    token_at_seq: bytes | None  # of the row that the read started from
    size: int = 0


def bound_reads(db: sqlite3.Connection, max_bytes: int) -> None:
    """Have SQLite refuse a huge value or batch rather than load it."""
    db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, max_bytes + (3 << 20))


def read_page(
    db: sqlite3.Connection, seq: int, limit: int, now: int, max_bytes: int, backward: bool = False
) -> Page:
    """Up to ``limit`` rows after ``seq``, or from ``seq`` down. Fewer, if they are large."""
    where = _BACKWARD if backward else _FORWARD
    while limit:
        try:
            query = db.execute(_BATCH.format(where), {"seq": seq, "limit": limit})
            ((listing, payloads, oldest, newest, token),) = query.fetchall()
            break
        except sqlite3.DataError:
            limit = (limit + 6) // 8 if limit > 1 else 0
    else:
        return _read_one_row(db, where, seq, now, max_bytes)
    rows, start = [], 0
    for number, size, *columns in json.loads(listing.decode(errors="surrogateescape")):
        data = None if size is None else b""
        if size:
            data = payloads[start : start + size]
            start += size
        rows.append(parse_row(number, columns, data, now, max_bytes))
    if start != len(payloads or b""):  # some SQLite releases cut the joined text at a NUL
        return _read_one_row(db, where, seq, now, max_bytes)
    return Page(rows, oldest, newest or 0, token, start + len(listing))


def _read_one_row(db: sqlite3.Connection, where: str, seq: int, now: int, max_bytes: int) -> Page:
    """Read whichever of a row's columns fit, so that its rejection can say whose it is."""
    values: list[Any] = []
    query = f"SELECT (SELECT seq FROM webhook_outbox WHERE {where} LIMIT 1), {_ENDS}"
    ((number, oldest, newest),) = db.execute(query, {"seq": seq}).fetchall()
    if number is None:
        return Page([], oldest, newest or 0, None)
    oversized = False
    for name in (*TEXT_COLUMNS, "data"):
        query = f"SELECT (SELECT CAST({name} AS BLOB) FROM webhook_outbox WHERE seq = ?)"
        try:
            values.append(db.execute(query, (number,)).fetchall()[0][0])
        except sqlite3.DataError:
            values.append(b"")
            oversized = True
    data = values.pop()
    columns = [None if each is None else each.decode(errors="surrogateescape") for each in values]
    row = parse_row(number, columns, data, now, max_bytes, oversized)
    return Page([row], oldest, newest, None, len(data or b"") + 1)


def last_number_given(db: sqlite3.Connection) -> int:
    """The highest seq so far, even if its row is gone."""
    query = "SELECT max(seq) FROM webhook_outbox"
    if db.execute("SELECT 1 FROM sqlite_master WHERE name = 'sqlite_sequence'").fetchall():
        query += " UNION ALL SELECT seq + 0 FROM sqlite_sequence WHERE name = 'webhook_outbox'"
    return int(max(seq or 0 for (seq,) in db.execute(query).fetchall()))


def first_number(db: sqlite3.Connection) -> int | None:
    seq: int | None = db.execute("SELECT min(seq) FROM webhook_outbox").fetchall()[0][0]
    return seq


def last_number_before(db: sqlite3.Connection, cutoff: int) -> int:
    """The seq up to which every row is known to be older than ``cutoff``."""
    young = db.execute(
        """SELECT seq - 1 FROM webhook_outbox
           WHERE seq > 0
             AND NOT coalesce(julianday(created_at) < julianday(? / 1000, 'unixepoch'), false)
           ORDER BY seq LIMIT 1""",
        (cutoff,),
    ).fetchall()
    return int(young[0][0]) if young else last_number_given(db)
