"""The deliveries table as a queue: what is due, and what falls due next."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct

from dispatcher.model import AUTOMATIC, QUEUED, REPLAYING, RESEND, RETRYING, SCHEDULED, Event, Job
from dispatcher.store.sql import Db, as_json, one

_UNCLAIMED = "endpoint = lane.value AND id NOT IN claimed"
_PENDING = f"deliveries INDEXED BY deliveries_pending WHERE {_UNCLAIMED}"
_RESENDS = (
    f"SELECT id FROM deliveries INDEXED BY deliveries_to_resend WHERE {_UNCLAIMED} AND resend"
)


def _next_in(state: int, condition: str = "true") -> str:
    return f"""SELECT id FROM {_PENDING} AND state = {state} AND {condition}
               ORDER BY due_at, id LIMIT :limit"""


def _pick_query(retry_at: str, *sources: str) -> str:
    picks = " UNION ALL ".join(f"SELECT id FROM ({each})" for each in sources)
    return f"""
    WITH claimed AS MATERIALIZED (SELECT value FROM json_each(:claimed))
    SELECT CAST(json_group_array(json_array(
             d.endpoint, d.place, d.id, d.due_at, d.event, d.state, d.attempts, d.tries, d.resend,
             length(e.data) + coalesce(length(e.meta), 0), length(e.data), e.workspace_id, e.id,
             e.type, iif(length(e.data) + length(e.meta) <= :inline, e.meta, NULL),
             e.occurred_at, e.created_at, e.deliver_at)) AS BLOB),
           CAST(group_concat(
             iif(length(e.data) + coalesce(length(e.meta), 0) <= :inline, e.data, NULL), ''
           ) AS BLOB),
           (SELECT json_group_object(lane.value, ({retry_at})) FROM json_each(:lanes) AS lane)
    FROM json_each(:lanes) AS lane
    CROSS JOIN deliveries AS d ON d.id IN ({picks})
    CROSS JOIN events AS e ON e.key = d.event"""


_PICK = {
    (False, False): _pick_query(
        f"SELECT min(due_at) FROM {_PENDING} AND state = {RETRYING} AND due_at > :now",
        f"{_RESENDS} LIMIT :limit",
        _next_in(RETRYING, "due_at <= :now"),
        _next_in(QUEUED),
    ),
    (True, False): _pick_query(
        "NULL",
        f"{_RESENDS} LIMIT :limit",
        f"""SELECT id FROM deliveries INDEXED BY deliveries_retrying
            WHERE {_UNCLAIMED} AND state = {RETRYING} ORDER BY place, id LIMIT :limit""",
        _next_in(QUEUED),
    ),
    (False, True): f"""{_pick_query("NULL", _next_in(REPLAYING))}
        WHERE NOT EXISTS (SELECT 1 FROM replays WHERE endpoint = lane.value AND clearing)""",
}
_PICK[True, True] = _PICK[False, True]

_Optional = int | None
_decode_listing = msgspec.json.Decoder(
    list[tuple[*(int,) * 11, str, str, str, str | None, int, int, _Optional]]  # type: ignore[misc]
).decode
_decode_retry_times = msgspec.json.Decoder(dict[int, _Optional]).decode


class Want(Struct):
    """Work for several lanes of one kind, but for the deliveries that they already hold."""

    ordered: bool
    replays: bool
    limit: int  # for each lane and state
    inline: int  # a payload larger than this stays in the store
    lanes: list[int] = []
    claimed: list[int] = []


class Picked(Struct):
    jobs: list[Job]
    retry_at: int | None


def pick(db: Db, want: Want, now: int) -> dict[int, Picked]:
    values = {
        "lanes": as_json(want.lanes),
        "claimed": as_json(want.claimed),
        "limit": want.limit,
        "inline": want.inline,
        "now": now,
    }
    query = _PICK[want.ordered, want.replays]
    ((listing, payloads, retry_times),) = db.execute(query, values).fetchall()
    found, start = [], 0
    for (
        endpoint, place, id, due_at, key, state, attempts, tries, resend, size, data_size,
        workspace_id, event_id, type, meta, occurred_at, created_at, deliver_at,
    ) in _decode_listing(listing):  # fmt: skip
        data = b""
        if size <= want.inline:
            data = payloads[start : start + data_size]
            start += data_size
        event = Event(workspace_id, event_id, type, data, meta, occurred_at, created_at)
        kind = RESEND if resend else AUTOMATIC
        job = Job(id, key, event, size, state, attempts, tries, kind, deliver_at)
        found.append((place, id, endpoint, due_at, job))
    picked = {lane: Picked([], at) for lane, at in _decode_retry_times(retry_times).items()}
    for _, _, endpoint, due_at, job in sorted(found):
        line = picked[endpoint]
        if want.ordered and job.kind != RESEND:
            # The line ends at a retry that is not due, or where one state's rows may have run out.
            if line.retry_at is not None or len(line.jobs) >= want.limit:
                continue
            if job.state == RETRYING and due_at > now:
                line.retry_at = due_at
                continue
        line.jobs.append(job)
    return picked


def endpoints_with_work(db: Db) -> tuple[list[int], list[int]]:
    """Those with live deliveries pending, and those with replayed ones."""
    with_state = "SELECT endpoint FROM backlog WHERE count > 0 AND state"
    live = (
        f"{with_state} IN ({QUEUED}, {RETRYING}) UNION SELECT endpoint FROM deliveries WHERE resend"
    )
    return _column(db, live), _column(db, f"{with_state} = {REPLAYING}")


def _column(db: Db, query: str, values: object = ()) -> list[int]:
    listing = one(db, f"SELECT json_group_array(endpoint) FROM ({query})", values)
    return msgspec.json.decode(listing, type=list[int])


class Moment(Struct):
    """What turns a deliver_at, which is wall time, into a place in line."""

    wall: int
    skew: int
    earliest: int  # steady; keeps a clock that was set forward from making a delivery look old


def release_scheduled(db: Db, moment: Moment, limit: int, endpoint: int | None = None) -> set[int]:
    """Queue deliveries whose deliver_at has come, earliest first, and return their endpoints."""
    source = "deliveries_scheduled WHERE"
    if endpoint is not None:
        source = "deliveries_pending WHERE endpoint = :endpoint AND"
    values = {"endpoint": endpoint, "limit": limit, **msgspec.structs.asdict(moment)}
    due = f"""SELECT id, endpoint FROM deliveries INDEXED BY {source}
              state = {SCHEDULED} AND due_at <= :wall ORDER BY due_at, id LIMIT :limit"""
    if endpoints := set(_column(db, due, values)):
        place = "max(due_at - :skew, made_at, :earliest) * 1000"
        db.execute(
            f"""UPDATE deliveries SET state = {QUEUED}, place = {place}, due_at = {place}
                WHERE id IN (SELECT id FROM ({due}))""",
            values,
        )
    return endpoints


def next_scheduled(db: Db) -> int | None:
    at: int | None = one(db, f"SELECT min(due_at) FROM deliveries WHERE state = {SCHEDULED}")
    return at


def bring_forward(db: Db, endpoint: int, through_attempt: int, now: int, limit: int) -> int:
    """Make waiting retries due, but not those that have failed again since it was asked."""
    return db.execute(
        f"""UPDATE deliveries SET due_at = :now WHERE id IN (
              SELECT id FROM deliveries INDEXED BY deliveries_pending
              WHERE endpoint = :endpoint AND state = {RETRYING}
                AND due_at > :now AND last_attempt <= :through
              ORDER BY due_at DESC LIMIT :limit)""",
        {"endpoint": endpoint, "through": through_attempt, "now": now, "limit": limit},
    ).rowcount


def request_resend(db: Db, delivery: int) -> bool:
    return bool(db.execute("UPDATE deliveries SET resend = 1 WHERE id = ?", (delivery,)).rowcount)


def backlog(db: Db, endpoints: Sequence[int] | None = None) -> dict[int, list[int]]:
    """For each endpoint that has any, its pending deliveries, indexed by state."""
    some = "AND endpoint IN (SELECT value FROM json_each(:keys))" if endpoints is not None else ""
    listing = one(
        db,
        f"""SELECT json_group_array(json_array(endpoint, state, count)) FROM backlog
            WHERE count > 0 AND endpoint NOT IN purges {some}""",
        {"keys": as_json(endpoints)},
    )
    counts: dict[int, list[int]] = {}
    for endpoint, state, count in msgspec.json.decode(listing):
        counts.setdefault(endpoint, [0, 0, 0, 0])[state] = count
    return counts


def oldest_due(db: Db) -> int | None:
    """When the live delivery that has waited longest for an active endpoint fell due."""
    first = """SELECT min(due_at) FROM deliveries INDEXED BY deliveries_pending
               WHERE endpoint = b.endpoint AND state"""
    at: int | None = one(
        db,
        f"""SELECT min(iif(b.state = {QUEUED}, ({first} = {QUEUED}) / 1000, ({first} = {RETRYING})))
            FROM backlog AS b CROSS JOIN standings AS s ON s.endpoint = b.endpoint
            WHERE b.count > 0 AND b.state IN ({QUEUED}, {RETRYING}) AND s.status = 'active'
              AND b.endpoint NOT IN purges""",
    )
    return at
