"""Making the daemon send: a test, a resend, retries brought forward, a replay."""

import asyncio
from contextlib import suppress

from dispatcher.engine.chore import BREATH
from dispatcher.engine.engine import Engine
from dispatcher.engine.lane import Lane
from dispatcher.errors import Conflict, Invalid
from dispatcher.manage import requests, views
from dispatcher.manage.access import Access, Caller
from dispatcher.manage.deliveries import Deliveries
from dispatcher.manage.endpoints import Endpoints
from dispatcher.model import SCHEDULED
from dispatcher.store import replays
from dispatcher.store.replays import Replay
from dispatcher.store.sql import Db, last_id

_GLANCE = 100  # milliseconds between looks at whether a resend is still worth waiting for
_BATCHES_AWAITED = 16  # of a cancelling, before it is answered


class Controls:
    def __init__(
        self, engine: Engine, access: Access, endpoints: Endpoints, deliveries: Deliveries
    ) -> None:
        self._engine, self._access = engine, access
        self._endpoints, self._deliveries = endpoints, deliveries

    async def test(self, caller: Caller, id: str) -> views.DeliveryDetail:
        lane = self._access.lane(caller, id)
        self._access.spend(caller)
        return await self._deliveries.get(caller, str(await self._engine.sender.test(lane)))

    async def resend(self, caller: Caller, id: str) -> views.DeliveryDetail:
        """Waits for the result, unless the attempt has to wait: then ``resendPending`` is true."""
        lane, record = await self._deliveries.locate(caller, id)
        if lane.standing.status != "active":
            message = f"the endpoint is {lane.standing.status}; resume it first"
            raise Conflict(message, code="endpoint_not_active")
        if record.state == SCHEDULED:
            raise Conflict("it cannot be sent before its deliver_at", code="delivery_scheduled")
        self._access.spend(caller)
        can_go_now = self._deliveries.obstacle(lane) is None
        stored = await self._engine.sender.resend(lane, record.id)
        if can_go_now:
            await _wait_for_result(lane, stored)
        return await self._deliveries.get(caller, id)

    async def retry(self, caller: Caller, id: str) -> views.Webhook:
        lane = self._access.lane(caller, id)
        self._access.spend(caller)
        self._engine.retry_now(lane)
        await self._engine.recorder.flush_synced()
        return await self._endpoints.get(caller, id)

    async def replay(self, caller: Caller, id: str, request: requests.NewReplay) -> views.Webhook:
        self._access.lane(caller, id)
        since = requests.time_of("since", request.since) or 0
        until = requests.time_of("until", request.until)
        if since > self._engine.clock.wall():
            raise Invalid("since must not be in the future", field="since")
        if until is not None and until <= since:
            raise Invalid("until must be later than since", field="until")
        self._access.spend(caller)
        async with self._engine.directory.changing:
            key = self._access.lane(caller, id).endpoint.key
            wanted = Replay(key, since, until, request.only == "failed", 0, at_time=since)
            await self._engine.store.write_synced(_begin_replay, wanted)
        self._engine.chores["replays"].wake()
        return await self._endpoints.get(caller, id)

    async def cancel_replay(self, caller: Caller, id: str) -> views.Webhook:
        """What a large one leaves is removed after this returns, even across a restart."""
        engine, lane = self._engine, self._access.lane(caller, id)
        try:
            if not await engine.store.write_synced(replays.cancel, lane.endpoint.key):
                raise Conflict("no replay is running for this endpoint", code="replay_not_running")
            for _ in range(_BATCHES_AWAITED):
                if not await engine.backlog.clear_cancelled(lane):
                    break
                await asyncio.sleep(BREATH)
        finally:
            engine.chores["replays"].wake()
        await engine.recorder.flush_synced()
        return await self._endpoints.get(caller, id)


async def _wait_for_result(lane: Lane, stored: asyncio.Event) -> None:
    """For as long as an attempt can take, unless a pause or a deletion comes between."""
    for _ in range((lane.profile.timeout + 1000) // _GLANCE):
        if stored.is_set() or lane.deleted or lane.standing.status == "paused":
            return
        with suppress(TimeoutError):
            await asyncio.wait_for(stored.wait(), _GLANCE / 1000)


def _begin_replay(db: Db, wanted: Replay) -> None:
    latest = replays.latest(db, wanted.endpoint)
    if latest is None or not replays.is_running(db, latest):
        wanted.last_event = last_id(db, "events")
        if latest is not None:
            wanted.number, wanted.clearing = latest.number + 1, latest.clearing
        replays.put(db, wanted)
    elif any(getattr(latest, x) != getattr(wanted, x) for x in ("since", "until", "only_failed")):
        raise Conflict("another replay is still running for this endpoint", code="replay_running")
