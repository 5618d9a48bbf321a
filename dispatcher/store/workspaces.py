"""Workspaces' own quotas, and their erasure."""

import hashlib

from msgspec import Struct

from dispatcher.store.sql import Db, as_json, one, save, select

_LARGEST_TO_COMPACT = 64 << 20


class Quotas(Struct, frozen=True):
    id: str
    endpoint_limit: int | None = None
    deliveries_per_minute: int | None = None


class Tombstone(Struct):
    digest: str
    erased_at: int
    after_seq: int
    reopened: bool = False
    purging: str | None = None


def digest(workspace_id: str) -> str:
    return hashlib.sha256(workspace_id.encode()).hexdigest()


def load_quotas(db: Db) -> dict[str, Quotas]:
    return {each.id: each for each in select(db, Quotas, "SELECT * FROM workspaces")}


def save_quotas(db: Db, quotas: Quotas) -> None:
    save(db, "workspaces", [quotas])


def load_tombstones(db: Db) -> dict[str, Tombstone]:
    return {each.digest: each for each in select(db, Tombstone, "SELECT * FROM tombstones")}


def reopen(db: Db, digest: str) -> None:
    db.execute("UPDATE tombstones SET reopened = 1 WHERE digest = ?", (digest,))


def erase(db: Db, tombstone: Tombstone) -> None:
    """Leave the tombstone, and the workspace's events to ``purge``."""
    save(db, "tombstones", [tombstone])
    db.execute("DELETE FROM workspaces WHERE id = ?", (tombstone.purging,))
    db.execute("DELETE FROM sessions WHERE workspace_id = ?", (tombstone.purging,))
    _forget_waiting_alerts(db, tombstone.purging or "")


def purge(db: Db, workspace_id: str, limit: int) -> bool:
    """Remove some of an erased workspace's events. False when there are none left."""
    some = "SELECT key FROM events WHERE workspace_id = ? LIMIT ?"
    return bool(
        db.execute(f"DELETE FROM events WHERE key IN ({some})", (workspace_id, limit)).rowcount
    )


def finish_purge(db: Db, workspace_id: str, alerts_workspace: str) -> None:
    """Remove the alerts that name the workspace, and with them the last copy of its id."""
    _forget_waiting_alerts(db, workspace_id)
    query = "SELECT json_group_array(key) FROM events WHERE workspace_id = ? AND instr(data, ?)"
    keys = (one(db, query, (alerts_workspace, _mention(workspace_id))),)
    of_alerts = "FROM deliveries WHERE event IN (SELECT value FROM json_each(?))"
    # Ending them first keeps the backlog's counts true.
    db.execute(
        f"UPDATE deliveries SET state = 5, ended_at = 0 WHERE id IN (SELECT id {of_alerts})", keys
    )
    db.execute(f"DELETE FROM attempts WHERE delivery IN (SELECT id {of_alerts})", keys)
    db.execute(f"DELETE {of_alerts}", keys)
    db.execute("DELETE FROM events WHERE key IN (SELECT value FROM json_each(?))", keys)
    db.execute("UPDATE tombstones SET purging = NULL WHERE digest = ?", (digest(workspace_id),))


def compact(db: Db) -> bool:
    """Rewrite the file unless that would stall deliveries, and say whether it was done.

    ``secure_delete`` wipes a row, but not the copies left where pages were once rebalanced.
    """
    in_use = one(db, "PRAGMA page_count") - one(db, "PRAGMA freelist_count")
    if in_use * one(db, "PRAGMA page_size") > _LARGEST_TO_COMPACT:
        return False
    db.execute("VACUUM")
    return True


def _forget_waiting_alerts(db: Db, workspace_id: str) -> None:
    db.execute("DELETE FROM alerts WHERE instr(data, ?)", (_mention(workspace_id),))


def _mention(workspace_id: str) -> bytes:
    return f'"workspaceId":{as_json(workspace_id)}'.encode()
