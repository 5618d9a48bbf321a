"""The parts of the engine, joined, started and stopped."""

import asyncio
import resource
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, closing
from typing import Any

import structlog

from dispatcher.clock import Clock
from dispatcher.config import NEVER, Config
from dispatcher.egress import Egress
from dispatcher.engine.alerts import AlertPublisher
from dispatcher.engine.backlog import UNDECIDED, Backlog
from dispatcher.engine.chore import Chore
from dispatcher.engine.directory import Directory
from dispatcher.engine.fanout import Fanout
from dispatcher.engine.health import Health
from dispatcher.engine.intake import Intake
from dispatcher.engine.judge import Judge
from dispatcher.engine.lane import Lane
from dispatcher.engine.rate import MINUTE
from dispatcher.engine.recorder import Batch, Recorder
from dispatcher.engine.retention import Retention
from dispatcher.engine.scheduler import Scheduler
from dispatcher.engine.sender import Sender
from dispatcher.engine.stats import Stats
from dispatcher.engine.timeline import Timeline
from dispatcher.errors import DispatcherError, Unavailable
from dispatcher.model import Row
from dispatcher.outbox import reads
from dispatcher.outbox.tail import Tail
from dispatcher.outbox.trim import trim
from dispatcher.store import attempts, endpoints, facts, queue, trail, workspaces
from dispatcher.store.receipts import Receipts
from dispatcher.store.store import Store, open_store
from dispatcher.wire import Profile

log = structlog.get_logger()

RESTORED = Unavailable(
    "this state is a restored backup, so nothing is read or sent",
    code="state_restored",
    hint="Remove the endpoints that were deleted since, then run `dispatcher outbox resume`.",
)
_STALLED_SECONDS = 30
_SYNC_INTERVAL = 2000
_SPARE_DESCRIPTORS = 128


def descriptor_budget(config: Config) -> tuple[int, int]:
    """The attempts in flight, and the sockets busy or idle, that the file limit has room for."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    room = max(4, limit - _SPARE_DESCRIPTORS)
    in_flight = min(config.delivery.max_in_flight, room * 3 // 4)
    return in_flight, min(room, in_flight + 100)


class Engine:
    """Made by ``open_engine``. ``crashed`` gets the error if any of its tasks dies."""

    def __init__(
        self,
        config: Config,
        profiles: dict[str, Profile],
        store: Store,
        tail: Tail,
        egress: Egress,
        timeline: Timeline,
        receipts: Receipts,
    ) -> None:
        self.config, self.profiles, self.clock = config, profiles, timeline.clock
        self.store, self.tail, self.egress, self.timeline = store, tail, egress, timeline
        self.crashed: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self.health, self.stats = health, stats = Health(), Stats()
        self.directory = directory = Directory(config, profiles)
        self.recorder = recorder = Recorder(store, timeline, receipts, health)
        in_flight, _ = descriptor_budget(config)
        self.scheduler = scheduler = Scheduler(
            directory, store, timeline, recorder, health, in_flight
        )
        self.judge = judge = Judge(
            directory, timeline, recorder, stats, self.retry_now, config.log.level == "debug"
        )
        self.sender = Sender(
            directory, store, egress, timeline, scheduler, judge, recorder, health, self.spawn
        )
        self._fanout = Fanout(
            directory, store, timeline, scheduler, stats, self._on_scheduled, self._on_alerts
        )
        self.intake = Intake(
            config, tail, store, directory, self._fanout, timeline, health, stats, self._on_intake
        )
        self.backlog = backlog = Backlog(
            store, directory, timeline, scheduler, recorder, self._on_scheduled
        )
        self._retention = Retention(config, store, directory, timeline, scheduler, judge, stats)
        steps = {
            "schedule": backlog.release_scheduled,
            "retries": backlog.bring_retries_forward,
            "replays": backlog.search_replays,
            "purge": backlog.purge,
            "alerts": AlertPublisher(store, timeline, self._publish).run_once,
            "retention": self._retain,
            "sync": self._sync,
            "trim": self._trim_old_rows,
        }
        self.chores = {name: Chore(name, step, self.clock, health) for name, step in steps.items()}
        recorder.on_stored.append(self._on_stored)
        self._synced_at = timeline.now()
        self._sync_is_due = False
        self._loops: list[asyncio.Task[None]] = []

    async def load(self, restored: bool) -> None:
        store, directory = self.store, self.directory
        directory.quotas = await store.read_latest(workspaces.load_quotas)
        directory.tombstones = await store.read_latest(workspaces.load_tombstones)
        for endpoint, standing in await store.read_latest(endpoints.load):
            directory.restore(endpoint, standing)
        minute_ago = self.timeline.now() - MINUTE
        directory.restore_spends(await store.read_latest(attempts.rate_spends, minute_ago))
        live, replayed = map(set, await store.read_latest(queue.endpoints_with_work))
        for key, lane in directory.lanes.items():
            lane.more, lane.more_replays = key in live, key in replayed
            if lane.standing.retry_through:
                self.backlog.to_bring_forward[lane] = None
        self.intake.cursor = await store.read_latest(trail.last)
        await self.intake.sync()
        if restored:
            self.hold(RESTORED)

    def start(self) -> None:
        loops = [self.intake.run(), self.scheduler.refiller.run(), self.recorder.run()]
        self._loops = [self.spawn(loop) for loop in loops]
        self._loops += [self.spawn(chore.run()) for chore in self.chores.values()]
        for lane in self.directory.lanes.values():
            self.scheduler.offer(lane)

    async def stop(self) -> None:
        await self.sender.abandon()
        for task in self._loops:
            task.cancel()
        await asyncio.gather(*self._loops, return_exceptions=True)
        try:
            await self.recorder.flush_synced()
        finally:
            self.scheduler.close()

    def hold(self, reason: Unavailable | None) -> None:
        """Read and send nothing, or with None go on."""
        self.intake.halt = reason
        self.sender.halt(reason)
        if reason is None:
            self.health.clear("outbox")
            self.chores["retention"].wake()
        else:
            self.health.report("outbox", reason)

    def retry_now(self, lane: Lane) -> None:
        lane.standing.retry_through, lane.standing.quiet_until = UNDECIDED, 0
        self.recorder.touch(lane)
        self.backlog.to_bring_forward[lane] = None
        self.chores["retries"].wake()

    def stalled_part(self) -> str | None:
        if self.store.seconds_busy > _STALLED_SECONDS:
            return "store"
        return "outbox" if time.monotonic() - self.intake.looked_at > _STALLED_SECONDS else None

    def problems(self) -> dict[str, DispatcherError]:
        problems = dict(self.health.problems)
        if part := self.stalled_part():
            message = f"the {part} has not answered for {_STALLED_SECONDS} seconds"
            problems[part] = Unavailable(message, code="stalled", hint="Check the disk.")
        return problems

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start a task whose death is a crash of the engine."""
        task = asyncio.create_task(coroutine)
        task.add_done_callback(self._notice_death)
        return task

    def _notice_death(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()) and not self.crashed.done():
            self.crashed.set_result(error)

    async def _publish(self, rows: list[Row], also: Any) -> None:
        async with self.directory.changing:
            await self._fanout.take(rows, also)

    async def _retain(self) -> int | None:
        if self.intake.halt is not None:
            return None
        expired = self.stats.expired_deliveries
        wait = await self._retention.run_once()
        if self.stats.expired_deliveries > expired:
            self._on_alerts()
        return wait

    async def _sync(self) -> int:
        """Soon after new rows, so that they can be trimmed, and else each minute."""
        if (wait := self._synced_at + _SYNC_INTERVAL - self.timeline.now()) > 0:
            return wait
        self._synced_at, self._sync_is_due = self.timeline.now(), False
        self.judge.alert_long_failures()
        await self.intake.sync()
        return MINUTE

    async def _trim_old_rows(self) -> int | None:
        trim_after = self.config.outbox.trim_after
        if trim_after == NEVER:
            return None
        if "outbox" not in self.health.problems:
            old = await self.store.read(trail.last_taken_by, self.timeline.horizon(trim_after))
            anchor = min(old, self.intake.synced, key=lambda each: each.seq)
            if (await self.tail.query(reads.first_number) or anchor.seq) < anchor.seq:
                await trim(self.config.outbox.database, anchor)
        return max(1000, min(trim_after // 10, 10 * MINUTE))

    def _on_intake(self) -> None:
        if not self._sync_is_due:
            self._sync_is_due = True
            self.chores["sync"].wake()

    def _on_scheduled(self) -> None:
        self.chores["schedule"].wake()

    def _on_alerts(self) -> None:
        self.chores["alerts"].wake()

    def _on_stored(self, batch: Batch) -> None:
        if batch.alerts:
            self._on_alerts()
        if (keys := self.backlog.replaying) and any(x.endpoint.key in keys for x in batch.lanes):
            self.chores["replays"].wake()


@asynccontextmanager
async def open_engine(
    config: Config, profiles: dict[str, Profile], clock: Clock
) -> AsyncIterator[Engine]:
    """Everything loaded, and nothing sent until ``start``."""
    async with AsyncExitStack() as stack:
        store = await stack.enter_async_context(open_store(config.state.database))
        tail = Tail(config.outbox.database, clock, config.limits.event_bytes)
        stack.push_async_callback(tail.close)
        await _refuse_unfit_outbox(tail)
        egress = Egress(config.network, max_sockets=descriptor_budget(config)[1])
        stack.push_async_callback(egress.close)

        saved = await store.read_latest(facts.load)
        timeline = Timeline(clock, store, saved, config.state.retention)
        receipts = stack.enter_context(closing(Receipts(config.state.directory / "receipts")))
        left = receipts.left_by(saved.run)
        if saved_late := await store.write(attempts.record_missing, left, timeline.now()):
            log.info("stored the successes from just before a crash", count=len(saved_late))
        receipts.begin(await timeline.begin_run())

        engine = Engine(config, profiles, store, tail, egress, timeline, receipts)
        await engine.load(saved.restored)
        for success in saved_late:
            engine.judge.credit(success)
        try:
            yield engine
        finally:
            await engine.stop()


async def _refuse_unfit_outbox(tail: Tail) -> None:
    """A file that is away may come back, and the deliveries already taken in need not wait."""
    try:
        await tail.query(reads.last_number_given)
    except Unavailable as fault:
        if fault.code != "outbox_unreadable":
            raise
