"""Writing results to the store in groups."""

import asyncio
from collections.abc import Callable

import msgspec

from dispatcher.engine.health import Health
from dispatcher.engine.lane import Lane
from dispatcher.engine.rate import MINUTE
from dispatcher.engine.timeline import Timeline
from dispatcher.errors import Unavailable
from dispatcher.model import DELIVERED, Attempt
from dispatcher.store import alerts, attempts, endpoints, receipts, workspaces
from dispatcher.store.alerts import Alert
from dispatcher.store.receipts import Receipts
from dispatcher.store.sql import Db
from dispatcher.store.store import Store

_GATHER = 0.05
_MOST_UNSTORED = receipts.CAPACITY // 4  # a success can take two receipts, and more are in flight


class Batch:
    def __init__(self) -> None:
        self.attempts: list[Attempt] = []
        self.lanes: set[Lane] = set()  # whose standing changed
        self.alerts: list[Alert] = []
        self.spends: list[attempts.Spend] = []


class Recorder:
    """Keeps what it cannot store, and tries again until it can."""

    def __init__(
        self, store: Store, timeline: Timeline, receipts: Receipts, health: Health
    ) -> None:
        self._store, self._timeline = store, timeline
        self._receipts, self._health = receipts, health
        self.on_stored: list[Callable[[Batch], None]] = []
        self.has_room = True  # while it has none, nothing more is to be sent
        self.unstored = 0
        self._open = Batch()
        self._sealed: Batch | None = None  # being written, or waiting to be tried again
        self._writing = asyncio.Lock()
        self._woken = asyncio.Event()

    def add(self, lane: Lane, attempt: Attempt) -> None:
        if attempt.outcome == DELIVERED:
            self.note(attempt)
        self._open.attempts.append(attempt)
        self.unstored += 1
        if self.unstored >= _MOST_UNSTORED:
            self.has_room = False
        self.touch(lane)

    def note(self, success: Attempt) -> None:
        """At once, or a crash could repeat it after an ordered endpoint's next event."""
        self._receipts.add(success)

    def touch(self, lane: Lane) -> None:
        if not self._open.lanes:
            self._woken.set()
        self._open.lanes.add(lane)

    def alert(self, alert: Alert) -> None:
        self._open.alerts.append(alert)
        self._woken.set()

    async def spend(self, lane: Lane, at: int) -> None:
        """Store the use of a rate before the attempt, so that a crash cannot grant it twice."""
        self._open.spends.append((at, lane.endpoint.key, workspaces.digest(lane.workspace.id)))
        await self.flush()

    async def run(self) -> None:
        while True:
            await self._woken.wait()
            await asyncio.sleep(_GATHER)
            self._woken.clear()
            try:
                await self.flush()
            except Unavailable:
                await asyncio.sleep(1)

    async def flush(self) -> None:
        """Store all so far. Shielded, so that a stored batch is always announced."""
        await asyncio.shield(self._flush(self._open))

    async def flush_synced(self) -> None:
        await self.flush()
        await self._timeline.save()

    async def _flush(self, through: Batch) -> None:
        async with self._writing:
            while self._sealed is not None or self._open is through:
                if self._sealed is None:
                    self._sealed, self._open = self._open, Batch()
                batch = self._sealed
                try:
                    await self._write(batch)
                except Unavailable as fault:
                    self.has_room = False
                    self._health.report("store", fault)
                    self._woken.set()
                    raise
                self._sealed = None
                self.unstored -= len(batch.attempts)
                self.has_room = self.unstored < _MOST_UNSTORED
                self._health.clear("store")
                for callback in self.on_stored:
                    callback(batch)

    async def _write(self, batch: Batch) -> None:
        now = self._timeline.now()
        standings = [
            msgspec.structs.replace(lane.standing) for lane in batch.lanes if not lane.deleted
        ]

        def write(db: Db) -> None:
            attempts.record(db, batch.attempts, now)
            endpoints.save_standings(db, standings)
            alerts.add(db, batch.alerts)
            if batch.spends:
                attempts.spend_rates(db, batch.spends, now - MINUTE)

        if batch.attempts or standings or batch.alerts or batch.spends:
            await self._store.write(write)
