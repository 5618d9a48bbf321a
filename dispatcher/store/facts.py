"""What the daemon remembers about itself: its run, its timeline and its downtimes."""

from msgspec import Struct

from dispatcher.store.sql import Db, one, select

_MOST_DOWNTIMES = 10_000


class Facts(Struct):
    run: int
    restored: bool
    last_seen: int
    skew: int


def load(db: Db) -> Facts:
    (facts,) = select(db, Facts, "SELECT * FROM facts")
    last_intake = one(db, "SELECT taken_at FROM trail ORDER BY seq DESC LIMIT 1")
    facts.last_seen = max(facts.last_seen, last_intake or 0)
    return facts


def begin_run(db: Db, run: int, down_since: int, now: int) -> list[tuple[int, int]]:
    """Note the downtime that just ended, and return them all, newest first."""
    db.execute("UPDATE facts SET run = ?, last_seen = ?", (run, now))
    if down_since:
        db.execute("INSERT OR REPLACE INTO downtimes VALUES (?, ?)", (down_since, now))
    query = "SELECT began, ended FROM downtimes ORDER BY began DESC LIMIT ?"
    downtimes = db.execute(query, (_MOST_DOWNTIMES,)).fetchall()
    if downtimes:
        db.execute("DELETE FROM downtimes WHERE began < ?", (downtimes[-1][0],))
    return downtimes


def save_time(db: Db, now: int, skew: int) -> None:
    db.execute("UPDATE facts SET saves = saves + 1, last_seen = ?, skew = ?", (now, skew))


def set_restored(db: Db, restored: bool) -> None:
    db.execute("UPDATE facts SET restored = ?", (restored,))
