"""Pages of events, deliveries and attempts, newest first."""

import time
from collections.abc import Mapping, Sequence
from typing import Generic, Literal, TypeVar

from msgspec import Struct
from msgspec.structs import asdict

from dispatcher.model import DELIVERED, FAILED, RETRYING, SCHEDULED
from dispatcher.store.eras import LOST
from dispatcher.store.sql import Db, as_json, from_json, one, select

S = TypeVar("S", bound=Struct)
Position = tuple[int, ...]
Status = Literal["pending", "delivered", "failed"]

_SEARCH_SECONDS = 0.008
_LONGEST_STEP = 1024
_FIRST_STEP_THROUGH_PAYLOADS = 4  # each may be a megabyte
_SORTABLE = 2000


class Order(Struct):
    columns: tuple[str, ...]  # the last is the rowid
    seeks: tuple[str, ...]  # together, the rows below the position :at0, :at1


_BY_ID = Order(("id",), ("id < :at0",))
# Two seeks, since one transaction can give any number of rows the same time.
_BY_TIME = Order(
    ("created_at", "key"),
    (
        "created_at = :at0 AND key < :at1 AND :at0 >= :since",
        "created_at < :at0 AND created_at >= :since",
    ),
)


class Found(Struct, Generic[S]):
    rows: list[S]
    next: Position | None


class EventRecord(Struct):
    key: int
    workspace_id: str
    id: str
    type: str
    seq: int | None
    occurred_at: int
    created_at: int
    deliver_at: int | None
    is_test: bool
    rejection: str | None
    skipped: str | None
    lost: bool


class DeliveryRecord(Struct):
    id: int
    endpoint: int
    event_key: int
    event_id: str
    type: str
    is_test: bool
    state: int
    due_at: int
    created_at: int
    delivered_at: int | None
    attempts: int
    resend: bool
    expired: bool
    status: int | None
    excerpt: str | None
    error_code: str | None
    error: str | None


class AttemptRecord(Struct):
    id: int
    delivery: int
    event_id: str
    type: str
    number: int
    kind: int
    started_at: int
    duration: int
    status: int | None
    excerpt: str
    error_code: str | None
    error: str | None


class EventFilter(Struct):
    workspace_id: str | None = None
    id: str | None = None
    type: str | None = None  # ending in * for every type with that start
    rejected: bool | None = None
    since: int | None = None
    until: int | None = None
    contains: str | None = None
    hide_lost: bool = False


_DELIVERIES = """
SELECT d.*, d.event AS event_key, e.id AS event_id, e.type, e.is_test,
       a.status, a.excerpt, a.error_code, a.error
FROM deliveries AS d CROSS JOIN events AS e ON e.key = d.event
LEFT JOIN attempts AS a ON a.id = d.last_attempt"""
_ATTEMPTS = """
SELECT a.*, e.id AS event_id, e.type
FROM attempts AS a CROSS JOIN deliveries AS d ON d.id = a.delivery
CROSS JOIN events AS e ON e.key = d.event"""
_AMONG = "IN (SELECT value FROM json_each(?))"
_CONTAINS = "instr(data, :contains)"
_OF_TYPE = """iif(:type GLOB '*[*]', substr(type, 1, length(:type) - 1) || '*', type) = :type"""


def _step_query(source: str, order: Order, conditions: Sequence[str]) -> str:
    """The next rows of an index below a position, each with whether it meets the conditions."""
    columns = ", ".join(order.columns)
    rows = " UNION ALL ".join(
        f"""SELECT * FROM (
              SELECT {columns}, {" AND ".join(conditions) or "true"} AS hit FROM {source} AND {seek}
              ORDER BY {", ".join(f"{name} DESC" for name in order.columns)} LIMIT :step)"""
        for seek in order.seeks
    )
    return f"SELECT json_group_array(json_array({columns}, hit)) FROM ({rows} LIMIT :step)"


def _search(
    db: Db,
    source: str,
    order: Order,
    conditions: Sequence[str],
    values: Mapping[str, object],
    after: Position | None,
    limit: int,
) -> tuple[list[int], Position | None]:
    """Walk an index downwards for the rowids that meet conditions which it does not cover.

    A search that runs out of time returns what it has, with the position to go on from.
    """
    query = _step_query(source, order, conditions)
    step = _FIRST_STEP_THROUGH_PAYLOADS if _CONTAINS in conditions else limit + 1
    at = after or (2**63 - 1,) * len(order.columns)
    # The thread's own time, so that a busy machine does not shorten the page.
    give_up_at = time.thread_time() + _SEARCH_SECONDS
    hits: list[Position] = []
    while True:
        position = {f"at{n}": value for n, value in enumerate(at)}
        rows = sorted(from_json(one(db, query, {**values, **position, "step": step})), reverse=True)
        hits += [tuple(row[:-1]) for row in rows if row[-1]]
        ids = [hit[-1] for hit in hits[:limit]]
        if len(hits) > limit:
            return ids, hits[limit - 1]
        if len(rows) < step:
            return ids, None
        at, step = tuple(rows[-1][:-1]), min(2 * step, _LONGEST_STEP)
        if time.thread_time() > give_up_at:
            return ids, at


def _is_sortable(db: Db, source: str, values: Mapping[str, object]) -> bool:
    """Whether there are so few rows that an index in another order is the quickest way."""
    return one(db, f"SELECT 1 FROM {source} LIMIT 1 OFFSET {_SORTABLE}", values) is None


def find_events(
    db: Db, wanted: EventFilter, after: Position | None, limit: int
) -> Found[EventRecord]:
    values = asdict(wanted) | {
        "since": wanted.since or 0,
        "contains": (wanted.contains or "").encode(),
    }
    own = "workspace_id = :workspace_id" if wanted.workspace_id is not None else "true"
    given = {
        own: wanted.workspace_id is not None,
        "id = :id": wanted.id is not None,
        "rejection IS NOT NULL": wanted.rejected is True,
        "rejection IS NULL": wanted.rejected is False,
        f"NOT {LOST}": wanted.hide_lost,
        _OF_TYPE: wanted.type is not None,
        _CONTAINS: wanted.contains is not None,
    }
    conditions = [condition for condition, applies in given.items() if applies]
    by_id = f"events AS e INDEXED BY events_by_id WHERE id = :id AND {own}"
    rejected = "events AS e INDEXED BY events_rejected WHERE rejection IS NOT NULL"
    if wanted.id is not None and _is_sortable(db, by_id, values):
        source = by_id
    elif wanted.rejected and (wanted.workspace_id is None or _is_sortable(db, rejected, values)):
        source = rejected
    elif wanted.workspace_id is not None:
        source = f"events AS e INDEXED BY events_by_workspace WHERE {own}"
    else:
        source = "events AS e INDEXED BY events_by_time WHERE true"
    if wanted.until is not None:
        after = min(after or (wanted.until, 0), (wanted.until, 0))
    keys, following = _search(db, source, _BY_TIME, conditions, values, after, limit)
    return Found(sorted(events(db, keys), key=lambda e: (-e.created_at, -e.key)), following)


def events(db: Db, keys: Sequence[int]) -> list[EventRecord]:
    query = f"SELECT *, {LOST} AS lost FROM events AS e WHERE key {_AMONG}"
    return select(db, EventRecord, query, (as_json(keys),))


def find_deliveries(
    db: Db, endpoint: int, status: Status | None, after: Position | None, limit: int
) -> Found[DeliveryRecord]:
    def among(index: str, condition: str) -> str:
        return f"deliveries INDEXED BY {index} WHERE endpoint = :endpoint AND {condition}"

    values, pending = {"endpoint": endpoint}, among("deliveries_pending", "state < 4")
    source, conditions = among("deliveries_by_endpoint", "true"), []
    if status == "failed":
        source = among("deliveries_failed", f"state = {FAILED}")
    elif status == "pending" and _is_sortable(db, pending, values):
        source = pending
    elif status is not None:
        conditions = ["state < 4" if status == "pending" else f"state = {DELIVERED}"]
    ids, following = _search(db, source, _BY_ID, conditions, values, after, limit)
    return Found(deliveries(db, ids), following)


def deliveries(db: Db, ids: Sequence[int]) -> list[DeliveryRecord]:
    found = select(db, DeliveryRecord, f"{_DELIVERIES} WHERE d.id {_AMONG}", (as_json(ids),))
    return sorted(found, key=lambda each: -each.id)


def deliveries_of_event(db: Db, key: int) -> list[DeliveryRecord]:
    found = select(db, DeliveryRecord, f"{_DELIVERIES} WHERE d.event = ?", (key,))
    return sorted(found, key=lambda each: each.id)


def head_of_line(db: Db, endpoint: int) -> DeliveryRecord | None:
    """The delivery that an ordered endpoint has to get before any other."""
    retrying = f"""SELECT id FROM deliveries INDEXED BY deliveries_retrying
                   WHERE endpoint = :endpoint AND state = {RETRYING} ORDER BY place, id LIMIT 1"""
    waiting = f"""SELECT id FROM deliveries INDEXED BY deliveries_pending
                  WHERE endpoint = :endpoint AND state < 4 AND state > {SCHEDULED}
                  ORDER BY state, due_at, id LIMIT 1"""
    head = one(db, f"SELECT coalesce(({retrying}), ({waiting}), 0)", {"endpoint": endpoint})
    return next(iter(deliveries(db, [head])), None)


def find_attempts(
    db: Db,
    endpoint: int,
    succeeded: bool | None,
    type: str | None,
    after: Position | None,
    limit: int,
) -> Found[AttemptRecord]:
    conditions = []
    if succeeded is not None:
        conditions.append("(error IS NULL) = :succeeded")
    if type is not None:
        conditions.append(f"""(SELECT {_OF_TYPE} FROM deliveries AS d
                               CROSS JOIN events ON key = d.event WHERE d.id = delivery)""")
    source = "attempts INDEXED BY attempts_by_endpoint WHERE endpoint = :endpoint"
    values = {"endpoint": endpoint, "succeeded": succeeded, "type": type}
    ids, following = _search(db, source, _BY_ID, conditions, values, after, limit)
    found = select(db, AttemptRecord, f"{_ATTEMPTS} WHERE a.id {_AMONG}", (as_json(ids),))
    return Found(sorted(found, key=lambda each: -each.id), following)


def attempts_of_delivery(db: Db, delivery: int) -> list[AttemptRecord]:
    found = select(db, AttemptRecord, f"{_ATTEMPTS} WHERE a.delivery = ?", (delivery,))
    return sorted(found, key=lambda each: each.id)


def recent_results(db: Db, endpoints: Sequence[int], count: int) -> dict[int, list[bool]]:
    """Whether each of an endpoint's last attempts succeeded, oldest first."""
    listing = one(
        db,
        """SELECT json_group_array(json_array(a.id, a.endpoint, a.error IS NULL))
           FROM json_each(?) AS each CROSS JOIN attempts AS a ON a.id IN (
             SELECT id FROM attempts WHERE endpoint = each.value ORDER BY id DESC LIMIT ?)""",
        (as_json(endpoints), count),
    )
    results: dict[int, list[bool]] = {key: [] for key in endpoints}
    for _, endpoint, succeeded in sorted(from_json(listing)):
        results[endpoint].append(bool(succeeded))
    return results
