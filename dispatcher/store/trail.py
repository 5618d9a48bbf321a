"""The outbox rows that were read. It outlives their events, and its last row is the cursor."""

from bisect import bisect_right
from collections.abc import Sequence

from dispatcher.model import BEFORE_ANY_ROW, Anchor
from dispatcher.store.sql import Db, as_json, insert_many, one

_ALWAYS_KEPT = 10_000  # so that a quiet app's old backup is still recognised
_COLUMNS = "seq, identity, created_at"


def extend(db: Db, anchors: Sequence[Anchor], now: int) -> None:
    insert_many(db, "trail", [(each.seq, each.identity, each.created_at, now) for each in anchors])


def at_or_before(db: Db, seq: int) -> Anchor:
    query = f"SELECT {_COLUMNS} FROM trail WHERE seq <= ? ORDER BY seq DESC LIMIT 1"
    rows = db.execute(query, (seq,)).fetchall()
    return Anchor(*rows[0]) if rows else BEFORE_ANY_ROW


def last(db: Db) -> Anchor:
    return at_or_before(db, 2**63 - 1)


def first(db: Db) -> Anchor:
    return at_or_before(db, one(db, "SELECT min(seq) FROM trail") or 0)


def last_taken_by(db: Db, moment: int) -> Anchor:
    query = "SELECT taken_at FROM trail WHERE seq >= ? ORDER BY seq LIMIT 1"
    seqs = range(1, last(db).seq + 1)
    return at_or_before(db, bisect_right(seqs, moment, key=lambda n: one(db, query, (n,)) or 0))


def move_cursor(db: Db, anchor: Anchor, now: int) -> None:
    """Go on from this row. Under another number than before, the older trail means nothing."""
    same_numbers = at_or_before(db, anchor.seq) == anchor
    db.execute("DELETE FROM trail WHERE seq > ?", (anchor.seq if same_numbers else -1,))
    if not same_numbers:
        extend(db, [anchor], now)


def prune(db: Db, horizon: int, limit: int) -> int:
    return db.execute(
        """DELETE FROM trail
           WHERE seq IN (SELECT seq FROM trail ORDER BY seq LIMIT ?)
             AND taken_at < ? AND seq < (SELECT max(seq) FROM trail) - ?""",
        (limit, horizon, _ALWAYS_KEPT),
    ).rowcount


def index_identities(db: Db) -> None:
    """Prepare this connection for ``find``, in a temporary file."""
    db.executescript("""
        CREATE TEMP TABLE known AS SELECT identity, seq FROM trail;
        CREATE INDEX temp.known_by_identity ON known (identity);
    """)


def find(db: Db, identities: Sequence[str]) -> dict[str, int]:
    """The number under which each of these rows was last read, for those that were."""
    query = """SELECT identity, max(seq) FROM known
               WHERE identity IN (SELECT value FROM json_each(?)) GROUP BY identity"""
    return dict(db.execute(query, (as_json(identities),)).fetchall())
