"""The INSERT for Python apps. Imports only the standard library."""

import json
import os
from datetime import date, datetime
from typing import Any, Protocol

from dispatcher.clock import format_time, parse_time
from dispatcher.outbox import rules
from dispatcher.uuids import uuid_from

_INSERT = (
    "INSERT INTO webhook_outbox"
    " (workspace_id, type, data, id, meta, occurred_at, deliver_at, token)"
    " VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
)

Time = datetime | str | int | float


class Connection(Protocol):
    def execute(self, sql: str, parameters: Any, /) -> object: ...


def publish(
    connection: Connection,
    workspace_id: object,
    type: str,
    data: object = None,
    *,
    id: object = None,
    meta: dict[str, Any] | None = None,
    occurred_at: Time | None = None,
    deliver_at: Time | None = None,
) -> str:
    """Add an event to the outbox in the caller's transaction, and return its id.

    ``connection`` is a ``sqlite3`` connection or cursor, and is not committed. Ids are text,
    integers or UUIDs. A datetime with no zone is UTC. A bad argument raises ``ValueError`` or
    ``TypeError`` before anything is written.
    """
    workspace = _name("workspace_id", workspace_id)
    rules.check_publisher(workspace)
    if not isinstance(type, str):
        raise TypeError("type must be text")
    rules.check_type(type)
    token = os.urandom(16).hex()
    event_id = uuid_from(token) if id is None else _name("id", id)
    rules.check_event_id(event_id)
    if not isinstance(meta, dict | None):
        raise TypeError("meta must be a dict")
    values = (
        workspace,
        type,
        _json(data),
        event_id,
        _json(meta),
        _time("occurred_at", occurred_at),
        _time("deliver_at", deliver_at),
        token,
    )
    if hasattr(connection, "__aenter__") or not hasattr(connection, "execute"):
        # An async driver would return a coroutine, and the event would never be written.
        raise TypeError("connection must be a sqlite3 connection or cursor; else use plain SQL")
    connection.execute(_INSERT, values)
    return event_id


def _name(name: str, value: object) -> str:
    if isinstance(value, str):
        return str.__str__(value)  # a string enum's value, not its label
    from uuid import UUID

    if isinstance(value, bool) or not isinstance(value, int | UUID):
        raise TypeError(f"{name} must be text, an integer or a UUID")
    return str(int(value) if isinstance(value, int) else value)


def _time(name: str, value: Time | None) -> str | None:
    try:
        return None if value is None else format_time(parse_time(str(value)))
    except ValueError as error:
        raise ValueError(f"{name} {error}") from None


def _as_text(value: object) -> str:
    from decimal import Decimal
    from uuid import UUID

    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, UUID | Decimal):
        return str(value)
    raise TypeError(f"a {value.__class__.__name__} cannot be written as JSON")


_encoder = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_as_text
)


def _json(value: object) -> str | None:
    return None if value is None else _encoder.encode(value)
