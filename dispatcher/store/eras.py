"""Which events came from outbox rows that a restore of the app's database took away.

An era is the reading between two moves of the cursor. Within one, a seq names one row, so a
restore marks any number of events as lost by writing one number for each era.
"""

from dispatcher.store.sql import Db, last_id, one

# A condition on a row of `events AS e`.
LOST = """coalesce(e.seq > (SELECT lost_after FROM eras
                            WHERE last_event >= e.key AND number >= e.reread_in
                            ORDER BY number LIMIT 1), false)"""


def end(db: Db, lost_after: int | None, *, renumbered: bool) -> None:
    db.execute("INSERT INTO eras (last_event) VALUES (?)", (last_id(db, "events"),))
    if lost_after is not None:
        db.execute(
            """UPDATE eras SET lost_after = :seq
               WHERE NOT renumbered AND (lost_after IS NULL OR lost_after > :seq)""",
            {"seq": lost_after},
        )
    if renumbered:
        db.execute("UPDATE eras SET renumbered = true")


def regain(db: Db, event: int, seq: int) -> None:
    """A lost event's row is back, under this number."""
    current = one(db, "SELECT max(number) + 1 FROM eras")
    db.execute("UPDATE events SET seq = ?, reread_in = ? WHERE key = ?", (seq, current, event))
