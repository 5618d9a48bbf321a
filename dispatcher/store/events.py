"""Storing events, with a delivery for each endpoint that gets them."""

from collections.abc import Sequence

from msgspec import Struct

from dispatcher.model import QUEUED, SCHEDULED, Event, Row
from dispatcher.store import eras
from dispatcher.store.sql import Db, as_json, insert_many, one

_COLUMNS = "workspace_id, id, type, occurred_at, created_at, taken_at, data, seq"
_RARE_COLUMNS = "deliver_at, rejection, skipped, meta"
_DELIVERIES = "deliveries (event, endpoint, state, due_at, place, made_at, created_at)"


class Arrival(Struct, gc=False):
    """A row and where it goes. ``add`` fills in the last two fields."""

    row: Row
    endpoints: Sequence[int] = ()
    skipped: str | None = None
    event_key: int = 0
    first_delivery: int = 0


def without_repeats(db: Db, arrivals: Sequence[Arrival]) -> list[Arrival]:
    """Drop each repeat of an event, and reject a different event that reuses an id.

    The id of an event that a restore took away is free again, unless its very row is back.
    """
    names = [(each.row.event.id, each.row.event.workspace_id) for each in arrivals]
    stored = db.execute(
        f"""SELECT e.id, e.workspace_id, e.key, {eras.LOST} FROM json_each(?) AS name
           CROSS JOIN events AS e INDEXED BY events_by_id
             ON e.id = json_extract(name.value, '$[0]')
            AND e.workspace_id = json_extract(name.value, '$[1]')
           WHERE e.rejection IS NULL""",
        (as_json(names),),
    ).fetchall()
    seen: dict[tuple[str, str], Event | int] = {}
    lost: dict[tuple[str, str], list[int]] = {}
    for id, space, key, is_lost in stored:
        if is_lost:
            lost.setdefault((id, space), []).append(key)
        else:
            seen[id, space] = key
    kept = []
    for name, arrival in zip(names, arrivals, strict=True):
        event = arrival.row.event
        if lost and (key := _regained(db, lost.get(name, ()), arrival.row)):
            seen[name] = key
            continue
        if arrival.row.rejection is None and (earlier := seen.setdefault(name, event)) is not event:
            if _is_same(db, earlier, event):
                continue
            arrival.row.rejection = "id is already used by an event with another type or data"
            arrival.endpoints, arrival.skipped = (), None
        kept.append(arrival)
    return kept


def _regained(db: Db, lost: Sequence[int], row: Row) -> int | None:
    """The lost event that came from this row. Its age tells it from a new row just like it."""
    if row.anchor is None or row.rejection is not None:
        return None
    for key in lost:
        created_at = one(db, "SELECT created_at FROM events WHERE key = ?", (key,))
        if row.anchor.created_at in (None, created_at) and _is_same(db, key, row.event):
            eras.regain(db, key, row.anchor.seq)
            return key
    return None


def _is_same(db: Db, earlier: Event | int, event: Event) -> bool:
    if isinstance(earlier, Event):
        return earlier.type == event.type and earlier.data == event.data
    query = "SELECT type = ? AND data = ? FROM events WHERE key = ?"
    return bool(one(db, query, (event.type, event.data, earlier)))


def add(db: Db, arrivals: Sequence[Arrival], now: int, wall: int) -> None:
    values: list[tuple[object, ...]] = []
    rare = []
    for arrival in arrivals:
        row, e = arrival.row, arrival.row.event
        seq = row.anchor and row.anchor.seq
        values.append((e.workspace_id, e.id, e.type, e.occurred_at, e.created_at, now, e.data, seq))
        rare.append((row.deliver_at, row.rejection, arrival.skipped, e.meta))
    columns = _COLUMNS
    if rare.count((None,) * 4) < len(rare):  # binding None is slow, and most batches can skip it
        columns = f"{_COLUMNS}, {_RARE_COLUMNS}"
        values = [usual + more for usual, more in zip(values, rare, strict=True)]
    wanted = []
    for key, arrival in enumerate(arrivals, insert_many(db, f"events ({columns})", values)):
        arrival.event_key = key
        for endpoint in arrival.endpoints:
            wanted.append((key, endpoint, arrival.row.deliver_at))
    delivery = add_deliveries(db, wanted, QUEUED, now, wall)
    for arrival in arrivals:
        arrival.first_delivery = delivery
        delivery += len(arrival.endpoints)


def add_deliveries(
    db: Db, wanted: Sequence[tuple[int, int, int | None]], state: int, now: int, wall: int
) -> int:
    """Add one for each (event, endpoint, deliver_at), and return the first id."""
    place = now * 1000
    values = [
        (event, endpoint, SCHEDULED, deliver_at, place, now, wall)
        if deliver_at is not None and deliver_at > wall
        else (event, endpoint, state, place, place, now, wall)
        for event, endpoint, deliver_at in wanted
    ]
    return insert_many(db, _DELIVERIES, values)


def add_test(db: Db, event: Event, endpoint: int, now: int, wall: int) -> int:
    """Store a test event, and return its delivery. The result belongs in the same transaction."""
    arrival = Arrival(Row(event), [endpoint])
    add(db, [arrival], now, wall)
    db.execute("UPDATE events SET is_test = true WHERE key = ?", (arrival.event_key,))
    return arrival.first_delivery


def payload(db: Db, key: int) -> tuple[bytes, str | None] | None:
    rows = db.execute("SELECT data, meta FROM events WHERE key = ?", (key,)).fetchall()
    return (rows[0][0], rows[0][1]) if rows else None
