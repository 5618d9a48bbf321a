"""Alerts: events for the operator's own workspace, about what goes wrong in the others."""

import os
from collections.abc import Awaitable, Callable

import msgspec

from dispatcher.engine.lane import Lane
from dispatcher.engine.rate import Rate
from dispatcher.engine.timeline import Timeline
from dispatcher.model import Event, Row
from dispatcher.outbox.rules import OPERATOR_WORKSPACE
from dispatcher.store import alerts
from dispatcher.store.alerts import Alert
from dispatcher.store.sql import Db
from dispatcher.store.store import Store
from dispatcher.uuids import uuid_from

TYPES = (
    "endpoint.failing",
    "endpoint.recovered",
    "endpoint.disabled",
    "delivery.failed",
    "event.rejected",
)
_EACH_TYPE_A_MINUTE = 10
_LISTED_IN_A_SUMMARY = 100

Publish = Callable[[list[Row], Callable[[Db], None]], Awaitable[None]]


def about_endpoint(type: str, lane: Lane, **details: object) -> Alert:
    return type, msgspec.json.encode(
        {
            "workspaceId": lane.workspace.id,
            "endpointId": lane.endpoint.id,
            "origin": lane.target.origin,
            **details,
        }
    )


def about_failed_delivery(
    lane: Lane, delivery: int, event_id: str, type: str, attempts: int, error: str | None
) -> Alert:
    return about_endpoint(
        "delivery.failed",
        lane,
        deliveryId=str(delivery),
        eventId=event_id,
        event=type,
        attempts=attempts,
        error=error,
    )


def about_rejection(row: Row, key: int) -> Alert:
    return "event.rejected", msgspec.json.encode(
        {
            "workspaceId": row.event.workspace_id,
            "id": str(key),
            "seq": row.anchor and row.anchor.seq,
            "event": row.event.type,
            "reason": row.rejection,
        }
    )


def own_event(workspace_id: str, type: str, data: bytes, wall: int) -> Event:
    """An event that comes from the daemon rather than the outbox."""
    return Event(workspace_id, uuid_from(os.urandom(16).hex()), type, data, None, wall, wall)


class AlertPublisher:
    """Publishes stored alerts one by one, or as a summary when there are too many."""

    def __init__(self, store: Store, timeline: Timeline, publish: Publish) -> None:
        self._store, self._timeline, self._publish = store, timeline, publish
        self._rates = {type: Rate(_EACH_TYPE_A_MINUTE) for type in TYPES}

    async def run_once(self) -> int | None:
        waits = [wait for type in TYPES if (wait := await self._publish_type(type)) is not None]
        return min(waits, default=None)

    async def _publish_type(self, type: str) -> int | None:
        rate, now = self._rates[type], self._timeline.now()
        if (opens_at := rate.opens_at(now)) > now:
            return opens_at - now
        waiting = await self._store.read_latest(alerts.waiting, type, _LISTED_IN_A_SUMMARY)
        if not waiting:
            return None
        payloads = [data for _, data in waiting]
        count, through = len(waiting), waiting[-1][0]
        if count > rate.left(now):
            # Every endpoint is named in the end, since its owner is to be told.
            if not type.startswith("endpoint."):
                count, through = await self._store.read_latest(alerts.count_and_last, type)
            payloads = [b'{"summary":true,"count":%d,"items":[%b]}' % (count, b",".join(payloads))]
        wall = self._timeline.clock.wall()
        rows = [Row(own_event(OPERATOR_WORKSPACE, type, data, wall)) for data in payloads]
        await self._publish(rows, lambda db: alerts.remove(db, type, through))
        for _ in rows:
            rate.spend(now)
        return 0
