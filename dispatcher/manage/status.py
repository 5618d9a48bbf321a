"""How the daemon is doing, for ``dispatcher status`` and the ops port."""

import asyncio
import shutil
import time
from collections import Counter, deque
from typing import get_args

from dispatcher.config import NEVER
from dispatcher.engine.engine import Engine
from dispatcher.errors import Unavailable
from dispatcher.footprint import size_on_disk
from dispatcher.manage.access import Caller
from dispatcher.manage.readings import (
    Deliveries,
    DeliveryCounter,
    OutboxCounter,
    OutboxRows,
    Reading,
)
from dispatcher.manage.views import View
from dispatcher.model import EndpointStatus
from dispatcher.store import files

_PATIENCE = 0.02  # for fresh figures; then the last ones will do
_TICKS_A_READING = 5
_STARTING = Unavailable("the outbox has not been checked yet", code="starting")


class Fault(View, kw_only=True):
    part: str
    code: str
    message: str
    hint: str | None


class TrimPoint(View, kw_only=True):
    """The rows before this one are safely on disk in the state."""

    seq: int
    token: str


class Disk(View, kw_only=True):
    state_bytes: int
    free_bytes: int


class Totals(View, kw_only=True):
    """Since the daemon started."""

    events: int
    rejected_rows: int
    vanished_rows: int
    successful_attempts: int
    failed_attempts: int
    failed_deliveries: int
    expired_deliveries: int


class Status(View, kw_only=True):
    """``outbox``, ``deliveries`` and ``disk`` are null while they cannot be read."""

    healthy: bool
    problems: list[Fault]
    uptime_seconds: int
    loop_lag_seconds: float
    cursor_seq: int
    trim: TrimPoint | None
    trim_after: str
    outbox: OutboxRows | None
    deliveries: Deliveries | None
    disk: Disk | None
    endpoints: dict[str, int]
    failing_endpoints: int
    in_flight: int
    totals: Totals


class Monitor:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._began = time.monotonic()
        self._state_inode = files.require_state(engine.store.path)
        self._lags = deque([0.0], maxlen=60)
        self._outbox = Reading(OutboxCounter(engine, self._trim_seq).read)
        self._deliveries = Reading(DeliveryCounter(engine).read)
        self._disk = Reading(self._read_disk)
        self._readings = (self._outbox, self._deliveries, self._disk)

    async def run(self) -> None:
        """Time the event loop, and keep figures at hand for when a read is too slow to wait for."""
        try:
            while True:
                for reading in self._readings:
                    reading.refresh()
                for _ in range(_TICKS_A_READING):
                    due = time.monotonic() + 1
                    await asyncio.sleep(1)
                    self._lags.append(max(0.0, time.monotonic() - due))
        finally:
            for reading in self._readings:
                await reading.close()

    def faults(self) -> list[Fault]:
        problems = self._engine.problems()
        if not self._engine.health.outbox_checked.is_set():
            problems.setdefault("outbox", _STARTING)
        return [
            Fault(part=part, code=each.code, message=each.message, hint=each.hint)
            for part, each in problems.items()
        ]

    def trim_point(self) -> TrimPoint | None:
        """Without a token, a DELETE could not tell this database from a restored one."""
        anchor = self._engine.intake.synced
        usable = self._trim_seq() and anchor.token
        return TrimPoint(seq=anchor.seq, token=anchor.token) if usable else None

    async def status(self, caller: Caller) -> Status:
        caller.require_operator("see the daemon's status")
        await asyncio.wait([each.refresh() for each in self._readings], timeout=_PATIENCE)
        engine, stats, faults = self._engine, self._engine.stats, self.faults()
        standings = [lane.standing for lane in engine.directory.lanes.values()]
        by_status = Counter(each.status for each in standings)
        trim_after = engine.config.outbox.trim_after
        return Status(
            healthy=not faults,
            problems=faults,
            uptime_seconds=int(time.monotonic() - self._began),
            loop_lag_seconds=round(max(self._lags), 3),
            cursor_seq=engine.intake.cursor.seq,
            trim=self.trim_point(),
            trim_after="never" if trim_after == NEVER else str(trim_after),
            outbox=self._outbox.value,
            deliveries=self._deliveries.value,
            disk=self._disk.value,
            endpoints={status: by_status[status] for status in get_args(EndpointStatus)},
            failing_endpoints=sum(1 for x in standings if x.failures and x.status == "active"),
            in_flight=sum(lane.in_flight for lane in engine.directory.lanes.values()),
            totals=Totals(
                events=stats.events,
                rejected_rows=stats.rejected_rows,
                vanished_rows=stats.vanished_rows,
                successful_attempts=stats.successes,
                failed_attempts=stats.http_errors + stats.unanswered.total(),
                failed_deliveries=stats.failed_deliveries,
                expired_deliveries=stats.expired_deliveries,
            ),
        )

    def _trim_seq(self) -> int:
        intake = self._engine.intake
        checked = self._engine.health.outbox_checked.is_set()
        return intake.synced.seq if checked and not (intake.mismatched or intake.halt) else 0

    async def _read_disk(self) -> Disk:
        health = self._engine.health
        try:
            disk = await asyncio.to_thread(self._measure_disk)
        except Unavailable as fault:  # an idle daemon would not notice until its next write
            health.report("state file", fault)
            raise
        health.clear("state file")
        return disk

    def _measure_disk(self) -> Disk:
        path = self._engine.store.path
        files.require_same_state(path, self._state_inode)
        return Disk(state_bytes=size_on_disk(path), free_bytes=shutil.disk_usage(path).free)
