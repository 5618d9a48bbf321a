"""The figures that come from the two databases, read so that nobody has to wait for them."""

import asyncio
import sqlite3
import time
from collections.abc import Awaitable, Callable
from contextlib import closing
from typing import Generic, TypeVar

from msgspec import Struct

from dispatcher.database import connect
from dispatcher.engine.engine import Engine
from dispatcher.errors import Unavailable
from dispatcher.footprint import files_of, stamp
from dispatcher.manage.endpoints import held
from dispatcher.manage.views import View
from dispatcher.model import QUEUED, REPLAYING, RETRYING, SCHEDULED
from dispatcher.outbox import reads
from dispatcher.outbox.schema import check_outbox
from dispatcher.store import queue
from dispatcher.store.sql import Db, one

T = TypeVar("T")

_STALE_SECONDS = 30
_QUIET_INTAKE_SECONDS = 3  # it looks every second, unless it is stuck


class Reading(Generic[T]):
    """The latest result of a read, of which only one is ever under way."""

    def __init__(self, read: Callable[[], Awaitable[T]]) -> None:
        self._read = read
        self._value: T | None = None
        self._read_at = 0.0
        self._task: asyncio.Task[None] | None = None

    @property
    def value(self) -> T | None:
        """None if the read fails or hangs, since an old figure would hide just that."""
        return self._value if time.monotonic() - self._read_at < _STALE_SECONDS else None

    def refresh(self) -> asyncio.Task[None]:
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._take())
        return self._task

    async def close(self) -> None:
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _take(self) -> None:
        try:
            self._value, self._read_at = await self._read(), time.monotonic()
        except (Unavailable, OSError, sqlite3.Error):
            self._value = None


class Deliveries(View, kw_only=True):
    """The first four add up to ``pending``. ``held`` are among them, and none is scheduled."""

    scheduled: int
    queued: int
    retrying: int
    replaying: int
    pending: int
    held: int
    oldest_due_seconds: float


class DeliveryCounter:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._version = None
        self._by_state, self._held = [0, 0, 0, 0], 0
        self._oldest_due: int | None = None

    async def read(self) -> Deliveries:
        store = self._engine.store
        version = await store.read(one, "PRAGMA data_version")
        if version != self._version:
            async with store.side_reader() as side:  # history requests need not wait behind it
                await side.call(self._count)
            self._version = version
        now, counts = self._engine.timeline.now(), self._by_state
        return Deliveries(
            scheduled=counts[SCHEDULED],
            queued=counts[QUEUED],
            retrying=counts[RETRYING],
            replaying=counts[REPLAYING],
            pending=sum(counts),
            held=self._held,
            oldest_due_seconds=_seconds_since(self._oldest_due, now),
        )

    def _count(self, db: Db) -> None:
        backlog, lanes = queue.backlog(db), self._engine.directory.lanes
        self._by_state = [sum(column) for column in zip([0] * 4, *backlog.values(), strict=True)]
        self._held = sum(
            held(lane.standing, counts)
            for key, counts in backlog.items()
            if (lane := lanes.get(key))
        )
        self._oldest_due = queue.oldest_due(db)


class OutboxRows(View, kw_only=True):
    """Counts are differences of seq, so they include any gaps."""

    newest_seq: int
    lag_rows: int
    lag_seconds: float
    trimmable_rows: int


class _Extent(Struct):
    first: int | None
    newest: int
    unread: int
    unread_since: int | None


class OutboxCounter:
    """Goes by what intake saw. Only when that is behind does it look for itself, for a moment."""

    def __init__(self, engine: Engine, trim_seq: Callable[[], int]) -> None:
        self._engine, self._trim_seq = engine, trim_seq
        self._last: tuple[object, _Extent] | None = None

    async def read(self) -> OutboxRows:
        engine, intake, now = self._engine, self._engine.intake, self._engine.clock.wall()
        if intake.mismatched:
            raise Unavailable("the cursor says nothing of this outbox")
        if (
            intake.newest_seq > intake.cursor.seq
            or time.monotonic() - intake.looked_at > _QUIET_INTAKE_SECONDS
            or "outbox" in engine.health.problems
        ):
            extent = await asyncio.to_thread(self._measure, intake.cursor.seq, now)
        else:
            extent = _Extent(intake.oldest_seq, intake.newest_seq, 0, None)
        last_to_stay = min(self._trim_seq(), extent.newest)
        return OutboxRows(
            newest_seq=extent.newest,
            lag_rows=extent.unread,
            lag_seconds=_seconds_since(extent.unread_since, now),
            trimmable_rows=0 if extent.first is None else max(0, last_to_stay - extent.first),
        )

    def _measure(self, cursor: int, now: int) -> _Extent:
        config = self._engine.config
        path, max_bytes = config.outbox.database, config.limits.event_bytes
        circumstances = cursor, [stamp(each) for each in files_of(path)[:2]]
        if self._last is None or self._last[0] != circumstances:
            with closing(connect(path, "ro", timeout=1)) as db:
                check_outbox(db, path)
                reads.bound_reads(db, max_bytes)
                page = reads.read_page(db, cursor, 1, now, max_bytes)
                extent = _Extent(page.oldest_seq, page.newest_seq, 0, None)
            if page.rows and (unread := page.rows[0].anchor):
                extent.unread = page.newest_seq - unread.seq + 1
                extent.unread_since = unread.created_at
            self._last = circumstances, extent
        return self._last[1]


def _seconds_since(moment: int | None, now: int) -> float:
    return 0.0 if moment is None else max(0, now - moment) / 1000
