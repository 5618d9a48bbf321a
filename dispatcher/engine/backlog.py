"""Background work on the queue, each piece in batches: schedules, retries, replays, deletions."""

from collections.abc import Callable

from dispatcher.engine.chore import AGAIN
from dispatcher.engine.directory import Directory
from dispatcher.engine.lane import Lane
from dispatcher.engine.matching import Fields
from dispatcher.engine.recorder import Recorder
from dispatcher.engine.scheduler import Scheduler
from dispatcher.engine.timeline import Timeline
from dispatcher.model import REPLAYING, Event
from dispatcher.outbox.rules import OPERATOR_WORKSPACE
from dispatcher.store import endpoints, events, queue, replays, workspaces
from dispatcher.store.sql import Db, last_id
from dispatcher.store.store import Store

_BATCH = 512
_REPLAY_BATCH = 128
_REPLAY_BYTES = 128 << 10  # of payloads filtered in a batch, while intake and results wait
_WAL_RETRY = 5000
_CLEAR_RETRY = 1000  # for an attempt that ends with no result
_CLOCK_CHECK = 5000  # deliver_at is wall time, which can jump while a timer runs
UNDECIDED = -1  # a standing's retry_through, until the attempts before the request are stored


class Backlog:
    def __init__(
        self,
        store: Store,
        directory: Directory,
        timeline: Timeline,
        scheduler: Scheduler,
        recorder: Recorder,
        on_scheduled: Callable[[], None],
    ) -> None:
        self._store, self._directory, self._timeline = store, directory, timeline
        self._scheduler, self._recorder = scheduler, recorder
        self._on_scheduled = on_scheduled
        self.to_bring_forward: dict[Lane, None] = {}
        self.replaying: set[int] = set()  # endpoints whose results may let a cancelling end

    async def release_scheduled(self) -> int | None:
        next_at = await self._store.read_latest(queue.next_scheduled)
        if next_at is None:
            return None
        moment = self._timeline.moment()
        if next_at > moment.wall:
            return min(next_at - moment.wall, _CLOCK_CHECK)
        for key in await self._store.write(queue.release_scheduled, moment, _BATCH):
            if lane := self._directory.lanes.get(key):
                lane.more = True
                self._scheduler.offer(lane)
        return AGAIN

    async def bring_retries_forward(self) -> int | None:
        if not self.to_bring_forward:
            return None
        lane = next(iter(self.to_bring_forward))
        standing = lane.standing
        if standing.retry_through == UNDECIDED:
            await self._recorder.flush()
            standing.retry_through = await self._store.read_latest(last_id, "attempts")
            self._recorder.touch(lane)
        through, now = standing.retry_through, self._timeline.now()
        moved = await self._store.write(
            queue.bring_forward, lane.endpoint.key, through, now, _BATCH
        )
        del self.to_bring_forward[lane]
        if moved == _BATCH or standing.retry_through != through:
            self.to_bring_forward[lane] = None
        else:
            standing.retry_through = 0
            self._recorder.touch(lane)
        lane.more = True
        self._scheduler.offer(lane)
        return AGAIN

    async def search_replays(self) -> int | None:
        keys = await self._store.read_latest(replays.with_work)
        self.replaying, more = set(keys), False
        for key in keys:
            if lane := self._directory.lanes.get(key):
                more |= await self.clear_cancelled(lane)
            async with self._directory.changing:
                if lane := self._directory.lanes.get(key):
                    now, wall = self._timeline.now(), self._timeline.clock.wall()
                    scheduled = await self._store.write(_replay_some, lane, now, wall)
                    lane.more_replays = True
                    self._scheduler.offer(lane)
                    if scheduled:
                        self._on_scheduled()
        if more or await self._store.read_latest(replays.any_can_search):
            return AGAIN
        return _CLEAR_RETRY if keys else None

    async def clear_cancelled(self, lane: Lane) -> bool:
        """One batch of what a cancelled replay has left. True if more can go at once."""
        key = lane.endpoint.key
        replay = await self._store.read_latest(replays.latest, key)
        if replay is None or replay.clearing is None:
            return False
        lane.forget_window()  # so all that is still claimed has been started
        try:
            return await self._store.write(replays.clear, key, list(lane.claimed), _BATCH)
        finally:
            self._scheduler.offer(lane)

    async def purge(self) -> int | None:
        """Remove the history of deleted endpoints, and then the events of erased workspaces."""
        if await self._store.write(endpoints.purge, _BATCH):
            return AGAIN
        for tombstone in self._directory.tombstones.values():
            if (workspace_id := tombstone.purging) is None:
                continue
            if not await self._store.write(workspaces.purge, workspace_id, _BATCH // 2):
                await self._recorder.flush()
                async with self._directory.changing:
                    await self._store.write_synced(
                        workspaces.finish_purge, workspace_id, OPERATOR_WORKSPACE
                    )
                    for lane in self._directory.lanes_of(OPERATOR_WORKSPACE):
                        self._scheduler.reload(lane)
                await self._store.empty_wal()
                tombstone.purging = None
            return AGAIN
        if self._store.wal_needs_emptying and not await self._store.empty_wal():
            return _WAL_RETRY
        return None


def _replay_some(db: Db, lane: Lane, now: int, wall: int) -> bool:
    """Queue the next events of a replay, and say whether any of them has a deliver_at."""
    key = lane.endpoint.key
    replay = replays.of(db, [key])[key]
    if replay.clearing or not replay.searching:  # leftovers would pass for events on their way
        return False
    found = replays.candidates(db, replay, lane.workspace.id, _REPLAY_BATCH)
    wanted, bytes_left = [], _REPLAY_BYTES
    replay.searching = len(found) == _REPLAY_BATCH
    for each in found:
        if bytes_left <= 0:
            replay.searching = True
            break
        replay.at_time, replay.at_event = each.created_at, each.key
        if not (each.eligible and lane.subscribes(each.type)):
            continue
        if lane.filter is not None and (payload := events.payload(db, each.key)):
            data, meta = payload
            bytes_left -= len(data) + len(meta or "")
            if not lane.filter.passes(Fields(Event("", "", each.type, data, meta, 0, 0))):
                continue
        wanted.append((each.key, key, each.deliver_at))
    first = events.add_deliveries(db, wanted, REPLAYING, now, wall)
    if scheduled := any(deliver_at for _, _, deliver_at in wanted):
        replays.claim_scheduled(db, replay, first)
    replay.queued += len(wanted)
    replays.put(db, replay)
    return scheduled
