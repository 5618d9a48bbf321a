"""Each endpoint's latest replay, the events that it has still to consider, and its cancelling."""

from collections.abc import Sequence

from msgspec import Struct

from dispatcher.model import FAILED, QUEUED, REPLAYING, SCHEDULED
from dispatcher.store.eras import LOST
from dispatcher.store.sql import Db, as_json, from_json, one, save, select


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
    number: int = 1
    cancelled: bool = False
    dropped: int = 0
    clearing: int | None = None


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


def latest(db: Db, endpoint: int) -> Replay | None:
    return of(db, [endpoint]).get(endpoint)


def with_work(db: Db) -> list[int]:
    query = "SELECT endpoint FROM replays WHERE searching OR clearing"
    return [endpoint for (endpoint,) in db.execute(query).fetchall()]


def any_can_search(db: Db) -> bool:
    return bool(one(db, "SELECT 1 FROM replays WHERE searching AND clearing IS NULL LIMIT 1"))


def candidates(db: Db, replay: Replay, workspace_id: str, limit: int) -> list[Candidate]:
    """The next events in the range. One that is lost, or already on its way, is not eligible."""
    state = """(SELECT state FROM deliveries INDEXED BY deliveries_by_event
                WHERE event = e.key AND endpoint = :endpoint ORDER BY id DESC LIMIT 1)"""
    wanted = f"{state} IS {FAILED}" if replay.only_failed else f"coalesce({state}, 4) >= 4"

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
    return not replay.cancelled and (replay.searching or bool(one(db, query, (replay.endpoint,))))


def claim_scheduled(db: Db, replay: Replay, first_delivery: int) -> None:
    """Tell the scheduled ones among the deliveries just added from live ones."""
    db.execute(
        f"UPDATE deliveries NOT INDEXED SET replay = ? WHERE id >= ? AND state = {SCHEDULED}",
        (replay.number, first_delivery),
    )


def cancel(db: Db, endpoint: int) -> bool:
    """Stop the search and the sending, and leave the rest to ``clear``. False if none is left."""
    replay = latest(db, endpoint)
    if replay is None:
        return False
    if replay.searching or _waiting(db, endpoint, replay.number, 1):
        replay.searching, replay.cancelled = False, True
        replay.clearing = replay.clearing or replay.number  # behind another, it has queued nothing
        put(db, replay)
    return replay.cancelled


def clear(db: Db, endpoint: int, under_way: Sequence[int], limit: int) -> bool:
    """Drop some of a cancelled replay's untried deliveries. True if more can go at once."""
    replay = latest(db, endpoint)
    if replay is None or replay.clearing is None:
        return False
    waiting = _waiting(db, endpoint, replay.clearing, limit + len(under_way))
    spared = set(under_way)
    batch = [each for each in waiting if each not in spared][:limit]
    chosen, ids = "id IN (SELECT value FROM json_each(?))", (as_json(batch),)
    # One with a resend, tried or not, goes on. The rest end first, which keeps the counts.
    db.execute(
        f"""UPDATE deliveries SET state = iif(attempts OR resend, {QUEUED}, {FAILED}),
                                  ended_at = iif(attempts OR resend, NULL, 0), replay = NULL
            WHERE {chosen}""",
        ids,
    )
    dropped = db.execute(f"DELETE FROM deliveries WHERE {chosen} AND ended_at = 0", ids).rowcount
    if replay.clearing == replay.number:
        replay.dropped += dropped
    if len(waiting) == len(batch) < limit:
        replay.clearing = None
    put(db, replay)
    return len(batch) == limit


def _waiting(db: Db, endpoint: int, number: int, limit: int) -> list[int]:
    """Those that it scheduled come first, since nothing else holds them back."""
    query = f"""SELECT id FROM deliveries INDEXED BY deliveries_of_replay
                WHERE endpoint = :endpoint AND replay = :number AND state < 2 AND attempts = 0
                UNION ALL SELECT id FROM deliveries INDEXED BY deliveries_pending
                WHERE endpoint = :endpoint AND state = {REPLAYING} LIMIT :limit"""
    values = {"endpoint": endpoint, "number": number, "limit": limit}
    ids: list[int] = from_json(one(db, f"SELECT json_group_array(id) FROM ({query})", values))
    return ids
