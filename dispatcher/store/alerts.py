"""Alerts between the transaction of their cause and their publication as events."""

from collections.abc import Sequence

from dispatcher.store.sql import Db, insert_many, one

Alert = tuple[str, bytes]  # its type, and its data as JSON


def add(db: Db, alerts: Sequence[Alert]) -> None:
    insert_many(db, "alerts (type, data)", alerts)


def waiting(db: Db, type: str, limit: int) -> list[tuple[int, bytes]]:
    query = "SELECT id, data FROM alerts WHERE type = ? ORDER BY id LIMIT ?"
    return db.execute(query, (type, limit)).fetchall()


def count_and_last(db: Db, type: str) -> tuple[int, int]:
    count = one(db, "SELECT count(*) FROM alerts WHERE type = ?", (type,))
    return count, one(db, "SELECT max(id) FROM alerts WHERE type = ?", (type,))


def remove(db: Db, type: str, through: int) -> None:
    db.execute("DELETE FROM alerts WHERE type = ? AND id <= ?", (type, through))
