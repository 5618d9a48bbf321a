"""Endpoints and their standings. All of them are held in memory, so these mostly write."""

from collections.abc import Sequence

import msgspec

from dispatcher.model import Endpoint, Standing
from dispatcher.store.sql import Db, as_json, insert_many, last_id, one, save, select

_JSON_COLUMNS = ("events", "filter", "headers")


def load(db: Db) -> list[tuple[Endpoint, Standing]]:
    fields = ", ".join(
        f"'{name}', json({name})" if name in _JSON_COLUMNS else f"'{name}', {name}"
        for name in Endpoint.__struct_fields__
    )
    listing = one(db, f"SELECT json_group_array(json_object({fields})) FROM endpoints")
    standings = {each.endpoint: each for each in select(db, Standing, "SELECT * FROM standings")}
    endpoints = msgspec.json.decode(listing, type=list[Endpoint], strict=False)
    return [(each, standings[each.key]) for each in sorted(endpoints, key=lambda each: each.key)]


def add(db: Db, endpoint: Endpoint, standing: Standing) -> Endpoint:
    standing.endpoint = last_id(db, "endpoints") + 1
    endpoint = msgspec.structs.replace(
        endpoint, key=standing.endpoint, after_event=last_id(db, "events")
    )
    insert_many(db, "endpoints", [_columns(endpoint)])
    save(db, "standings", [standing])
    return endpoint


def update(db: Db, endpoint: Endpoint) -> None:
    insert_many(db, "endpoints", [_columns(endpoint)], "REPLACE")


def save_standings(db: Db, standings: Sequence[Standing]) -> None:
    save(db, "standings", standings)


def lower_starts(db: Db, seq: int) -> None:
    db.execute("UPDATE endpoints SET after_seq = ? WHERE after_seq > ?", (seq, seq))
    db.execute("UPDATE tombstones SET after_seq = ? WHERE after_seq > ?", (seq, seq))


def remove(db: Db, key: int) -> None:
    """Remove the endpoint at once, and leave its history to ``purge``."""
    db.execute("DELETE FROM endpoints WHERE key = ?", (key,))
    db.execute("DELETE FROM replays WHERE endpoint = ?", (key,))
    db.execute("INSERT INTO purges VALUES (?)", (key,))


def purge(db: Db, limit: int) -> bool:
    """Remove some history of a deleted endpoint. False when there is none left."""
    key = one(db, "SELECT endpoint FROM purges LIMIT 1")
    if key is None:
        return False
    for table in ("deliveries", "attempts"):
        some = f"SELECT id FROM {table} WHERE endpoint = ? LIMIT ?"
        if db.execute(f"DELETE FROM {table} WHERE id IN ({some})", (key, limit)).rowcount:
            return True
    for table in ("standings", "backlog", "purges"):
        db.execute(f"DELETE FROM {table} WHERE endpoint = ?", (key,))
    return True


def _columns(endpoint: Endpoint) -> list[object]:
    return [
        as_json(value) if name in _JSON_COLUMNS else value
        for name, value in msgspec.structs.asdict(endpoint).items()
    ]
