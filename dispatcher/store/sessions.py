"""Sessions, found by the digest of a token that is itself never stored."""

from msgspec import Struct

from dispatcher.store.sql import Db, save, select


class Session(Struct, frozen=True):
    digest: str
    workspace_id: str
    user_id: str
    role: str
    expires_at: int


def add(db: Db, session: Session, forget_before: int) -> None:
    db.execute("DELETE FROM sessions WHERE expires_at < ?", (forget_before,))
    save(db, "sessions", [session])


def find(db: Db, digest: str) -> Session | None:
    found = select(db, Session, "SELECT * FROM sessions WHERE digest = ?", (digest,))
    return found[0] if found else None


def remove(db: Db, digest: str) -> None:
    db.execute("DELETE FROM sessions WHERE digest = ?", (digest,))


def revoke(db: Db, workspace_id: str, user_id: str | None) -> int:
    query = "DELETE FROM sessions WHERE workspace_id = ? AND user_id = coalesce(?, user_id)"
    return db.execute(query, (workspace_id, user_id)).rowcount


def revoke_all(db: Db) -> None:
    db.execute("DELETE FROM sessions")
