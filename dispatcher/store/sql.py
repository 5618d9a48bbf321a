"""Moving many rows in one statement, since each statement and row takes the GIL anew."""

import sqlite3
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, TypeVar

import msgspec

Db = sqlite3.Connection
S = TypeVar("S", bound=msgspec.Struct)

_ROWS_A_STATEMENT = (256, 64, 16, 4, 1)  # few sizes, so that each stays prepared


def insert_many(db: Db, into: str, rows: Sequence[Sequence[Any]], on_conflict: str = "FAIL") -> int:
    """Insert the rows, and return the first of the consecutive rowids that they get."""
    done = last = 0
    for size in _ROWS_A_STATEMENT:
        while len(rows) - done >= size:
            values = list(chain.from_iterable(rows[done : done + size]))
            statement = _insert(into, on_conflict, len(values) // size, size)
            last = db.execute(statement, values).lastrowid or 0
            done += size
    return last - len(rows) + 1


@lru_cache(maxsize=128)
def _insert(into: str, on_conflict: str, width: int, height: int) -> str:
    row = f"({','.join('?' * width)})"
    return f"INSERT OR {on_conflict} INTO {into} VALUES {','.join([row] * height)}"


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def one(db: Db, query: str, values: Any = ()) -> Any:
    """The first column of the first row, or None."""
    rows = db.execute(query, values).fetchall()
    return rows[0][0] if rows else None


def select(db: Db, kind: type[S], query: str, values: Any = ()) -> list[S]:
    """Rows as records. The query has a column, holding no BLOB, for each field."""
    fields = ", ".join(f"'{name}', \"{name}\"" for name in kind.__struct_fields__)
    listing = one(db, f"SELECT json_group_array(json_object({fields})) FROM ({query})", values)
    return msgspec.json.decode(listing, type=list[kind], strict=False)  # type: ignore[valid-type]


def save(db: Db, table: str, records: Sequence[msgspec.Struct]) -> None:
    """Insert or replace records whose fields are the table's columns, in order."""
    insert_many(db, table, [msgspec.structs.astuple(each) for each in records], "REPLACE")


def last_id(db: Db, table: str) -> int:
    return int(one(db, "SELECT seq FROM sqlite_sequence WHERE name = ?", (table,)) or 0)


def from_json(listing: str) -> Any:
    return msgspec.json.decode(listing)
