"""The history of deliveries and attempts, and what a pending delivery is waiting for."""

import re
from collections.abc import Sequence

import msgspec

from dispatcher.clock import format_time
from dispatcher.engine.engine import Engine
from dispatcher.engine.lane import Lane
from dispatcher.engine.retention import EXPIRED
from dispatcher.errors import NotFound
from dispatcher.manage import requests, views
from dispatcher.manage.access import Access, Caller
from dispatcher.model import DELIVERED, FAILED, REPLAYING, RETRYING, SCHEDULED, Event
from dispatcher.store import events, history
from dispatcher.store.history import AttemptRecord, DeliveryRecord
from dispatcher.store.sql import Db


def number_of(id: str) -> int:
    """An id from a path as its number, or 0, which nothing has."""
    return int(id) if re.fullmatch("[0-9]{1,18}", id) else 0


class Deliveries:
    def __init__(self, engine: Engine, access: Access) -> None:
        self._engine, self._store, self._access = engine, engine.store, access

    async def find(
        self, caller: Caller, id: str, query: requests.DeliveryQuery
    ) -> views.Page[views.Delivery]:
        lane = self._access.lane(caller, id)
        found = await self._store.read(
            history.find_deliveries, lane.endpoint.key, query.status, query.position(1), query.limit
        )
        items = await self.describe(lane, found.rows)
        return views.Page(items=items, next=views.cursor_of(found.next))

    async def find_attempts(
        self, caller: Caller, id: str, query: requests.AttemptQuery
    ) -> views.Page[views.Attempt]:
        key = self._access.lane(caller, id).endpoint.key
        succeeded = None if query.result is None else query.result == "success"
        found = await self._store.read(
            history.find_attempts, key, succeeded, query.event, query.position(1), query.limit
        )
        return views.Page(items=list(map(_attempt, found.rows)), next=views.cursor_of(found.next))

    async def locate(self, caller: Caller, id: str) -> tuple[Lane, DeliveryRecord]:
        for record in await self._store.read(history.deliveries, [number_of(id)]):
            lane = self._engine.directory.lanes.get(record.endpoint)
            if lane is not None and caller.sees_lane(lane):
                return lane, record
        raise NotFound("no such delivery")

    async def get(self, caller: Caller, id: str) -> views.DeliveryDetail:
        lane, record = await self.locate(caller, id)
        event, attempts = await self._store.read(_event_and_attempts, record)
        (view,) = await self.describe(lane, [record])
        return views.DeliveryDetail(
            **msgspec.structs.asdict(view),
            body=lane.profile.body(event, lane.endpoint.id).decode(),
            attempt_log=list(map(_attempt, attempts)),
        )

    async def describe(self, lane: Lane, records: Sequence[DeliveryRecord]) -> list[views.Delivery]:
        head = None
        if lane.endpoint.ordered:
            head = await self._store.read(history.head_of_line, lane.endpoint.key)
        return [self._view(lane, record, head) for record in records]

    def obstacle(self, lane: Lane) -> tuple[str, int | None] | None:
        """What keeps the whole lane from sending, and until what steady time if that is known."""
        now, standing = self._engine.timeline.now(), lane.standing
        if standing.status != "active":
            return f"held while the endpoint is {standing.status}", None
        if self._engine.scheduler.allowance is not None or not self._engine.recorder.has_room:
            return "waiting for the sender, which is not sending just now", None
        if standing.quiet_until > now:
            return "waiting as the endpoint asked with Retry-After", standing.quiet_until
        for whose, rate in (("endpoint", lane.rate), ("workspace", lane.workspace.rate)):
            if rate is not None and (opens_at := rate.opens_at(now)) > now:
                return f"waiting for the {whose}'s rate of {rate.limit} a minute", opens_at
        return None

    def _view(
        self, lane: Lane, record: DeliveryRecord, head: DeliveryRecord | None
    ) -> views.Delivery:
        pending = record.state < DELIVERED
        in_line = pending and record.state != SCHEDULED
        blocker = head if head and in_line and head.id != record.id else None
        waiting_for, next_at = self._wait(lane, record, blocker) if pending else (None, None)
        expired = record.expired and record.state == FAILED
        return views.Delivery(
            id=str(record.id),
            webhook_id=lane.endpoint.id,
            event_id=record.event_id,
            event=record.type,
            test=record.is_test,
            status="pending" if pending else "failed" if record.state == FAILED else "delivered",
            response_code=record.status,
            error=EXPIRED if expired else record.error,
            attempts=record.attempts,
            created_at=format_time(record.created_at),
            delivered_at=views.time_or_none(record.delivered_at),
            next_attempt_at=views.time_or_none(next_at),
            waiting_for=waiting_for,
            blocked_by=str(blocker.id) if blocker else None,
            resend_pending=record.resend,
        )

    def _wait(
        self, lane: Lane, record: DeliveryRecord, blocker: DeliveryRecord | None
    ) -> tuple[str, int | None]:
        timeline, obstacle = self._engine.timeline, self.obstacle(lane)
        if obstacle and obstacle[1] is None:
            return obstacle[0], None
        if record.state == SCHEDULED:
            return "waiting for its deliver_at", record.due_at
        if blocker is not None:
            return (
                f"waiting for delivery {blocker.id} of the earlier event {blocker.event_id}",
                None,
            )
        opens_at = (obstacle and obstacle[1]) or timeline.now()
        if record.state == RETRYING and record.due_at > opens_at:
            return "waiting for its next retry", timeline.as_wall(record.due_at)
        turn = "a replay, behind live traffic" if record.state == REPLAYING else "due"
        return obstacle[0] if obstacle else f"waiting for its turn: {turn}", timeline.as_wall(
            opens_at
        )


def _event_and_attempts(db: Db, record: DeliveryRecord) -> tuple[Event, list[AttemptRecord]]:
    found = history.events(db, [record.event_key])
    payload = events.payload(db, record.event_key)
    if not found or payload is None:
        raise NotFound("no such delivery")
    (e,) = found
    event = Event(e.workspace_id, e.id, e.type, *payload, e.occurred_at, e.created_at)
    return event, history.attempts_of_delivery(db, record.id)


def _attempt(record: AttemptRecord) -> views.Attempt:
    return views.Attempt(
        id=str(record.id),
        delivery_id=str(record.delivery),
        event_id=record.event_id,
        event=record.type,
        attempt=record.number,
        kind=("automatic", "resend", "test")[record.kind],
        result="success" if record.error is None else "failure",
        response_code=record.status,
        response_excerpt=record.excerpt,
        error_code=record.error_code,
        error=record.error,
        duration_ms=record.duration,
        created_at=format_time(record.started_at),
    )
