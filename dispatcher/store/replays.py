"""Each endpoint's latest replay, and the events that it has still to consider."""

from collections.abc import Sequence

from msgspec import Struct

from dispatcher.model import FAILED
from dispatcher.store.eras import LOST
from dispatcher.store.sql import Db, as_json, one, save, select


class Replay(Struct):
    endpoint: int
    since: int
    until: int | None
    only_failed: bool
    last_event: int
    at_time: int
    at_event: int = 0
    queued: int = 0
    searching: bool = True


class Candidate(Struct):
    key: int
    type: str
    created_at: int
    deliver_at: int | None
    eligible: bool


def put(db: Db, replay: Replay) -> None:
    save(db, "replays", [replay])


def of(db: Db, endpoints: Sequence[int]) -> dict[int, Replay]:
    query = "SELECT * FROM replays WHERE endpoint IN (SELECT value FROM json_each(?))"
    return {each.endpoint: each for each in select(db, Replay, query, (as_json(endpoints),))}


def searching(db: Db) -> list[int]:
    query = "SELECT endpoint FROM replays WHERE searching"
    return [endpoint for (endpoint,) in db.execute(query).fetchall()]


def candidates(db: Db, replay: Replay, workspace_id: str, limit: int) -> list[Candidate]:
    """The next events in the range. One that is lost, or already on its way, is not eligible."""
    latest = """(SELECT state FROM deliveries INDEXED BY deliveries_by_event
                 WHERE event = e.key AND endpoint = :endpoint ORDER BY id DESC LIMIT 1)"""
    wanted = f"{latest} IS {FAILED}" if replay.only_failed else f"coalesce({latest}, 4) >= 4"

    def within(position: str) -> str:
        return f"""SELECT * FROM (
            SELECT key, type, created_at, deliver_at,
                   key <= :last AND rejection IS NULL AND NOT is_test
                   AND NOT {LOST} AND {wanted} AS eligible
            FROM events AS e INDEXED BY events_by_workspace
            WHERE workspace_id = :workspace AND {position}
            ORDER BY created_at, key LIMIT :limit)"""

    # Two seeks, since one transaction can give any number of rows the same time.
    query = f"""{within("created_at = :time AND key > :event")}
                UNION ALL {within("created_at > :time AND created_at < :until")} LIMIT :limit"""
    values = {
        "endpoint": replay.endpoint,
        "workspace": workspace_id,
        "last": replay.last_event,
        "time": replay.at_time,
        "event": replay.at_event,
        "until": 1 << 62 if replay.until is None else replay.until,
        "limit": limit,
    }
    return select(db, Candidate, query, values)


def is_running(db: Db, replay: Replay) -> bool:
    query = "SELECT count FROM backlog WHERE endpoint = ? AND state = 3"
    return replay.searching or bool(one(db, query, (replay.endpoint,)))
