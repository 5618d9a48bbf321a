"""Expiring and pruning, by walking each table from its oldest row in small steps."""

from msgspec import Struct

from dispatcher.model import FAILED, SCHEDULED
from dispatcher.store.sql import Db, as_json, one, select


class Expired(Struct):
    delivery: int
    endpoint: int
    event_id: str
    type: str
    attempts: int


def step_end(db: Db, table: str, after: int, horizon: int, limit: int) -> int | None:
    """The last of the next rows that is older than the horizon, or None where the walk ends."""
    made_at = "taken_at" if table == "events" else "made_at"
    some = f"SELECT rowid AS n, {made_at} AS at FROM {table} WHERE rowid > ? ORDER BY 1 LIMIT ?"
    last: int | None = one(db, f"SELECT max(n) FROM ({some}) WHERE at < ?", (after, limit, horizon))
    return last


def expire(db: Db, after: int, last: int, horizon: int, now: int) -> list[Expired]:
    expired = select(
        db,
        Expired,
        f"""SELECT d.id AS delivery, d.endpoint, e.id AS event_id, e.type, d.attempts
            FROM deliveries AS d NOT INDEXED CROSS JOIN events AS e ON e.key = d.event
            WHERE d.id > ? AND d.id <= ? AND d.state < 4 AND d.state != {SCHEDULED}
              AND d.place < ? * 1000""",
        (after, last, horizon),
    )
    if expired:
        db.execute(
            f"""UPDATE deliveries SET state = {FAILED}, expired = 1, resend = 0, ended_at = ?
                WHERE id IN (SELECT value FROM json_each(?))""",
            (now, as_json([each.delivery for each in expired])),
        )
    return expired


def prune_deliveries(db: Db, after: int, last: int, horizon: int, keep_last: int) -> None:
    not_among_last = """AND id <= (SELECT id FROM deliveries WHERE endpoint = d.endpoint
                                   ORDER BY id DESC LIMIT 1 OFFSET :keep)"""
    doomed = one(
        db,
        f"""SELECT json_group_array(id) FROM deliveries AS d
            WHERE id > :after AND id <= :last AND ended_at < :horizon AND NOT resend
            {not_among_last if keep_last else ""}""",
        {"after": after, "last": last, "horizon": horizon, "keep": keep_last},
    )
    db.execute("DELETE FROM attempts WHERE delivery IN (SELECT value FROM json_each(?))", (doomed,))
    db.execute("DELETE FROM deliveries WHERE id IN (SELECT value FROM json_each(?))", (doomed,))


def prune_events(db: Db, after: int, last: int) -> None:
    db.execute(
        """DELETE FROM events WHERE key > ? AND key <= ?
           AND NOT EXISTS (SELECT 1 FROM deliveries WHERE event = events.key)""",
        (after, last),
    )
