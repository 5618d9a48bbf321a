"""Loading lanes' windows from the store, many lanes to a query."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable

from dispatcher.engine.health import Health
from dispatcher.engine.lane import DEEPEST_WINDOW, JOB_BYTES, Lane, WindowBudget
from dispatcher.engine.timeline import Timeline
from dispatcher.errors import Unavailable
from dispatcher.store import queue
from dispatcher.store.queue import Moment, Picked, Want
from dispatcher.store.sql import Db
from dispatcher.store.store import Store

_JOBS_A_PASS = 1024


class Refiller:
    def __init__(
        self,
        store: Store,
        timeline: Timeline,
        budget: WindowBudget,
        health: Health,
        on_filled: Callable[[Lane], None],
    ) -> None:
        self._store, self._timeline, self._budget = store, timeline, budget
        self._health, self._on_filled = health, on_filled
        self._wanting: OrderedDict[Lane, None] = OrderedDict()
        self._woken = asyncio.Event()

    def request(self, lane: Lane) -> None:
        lane.refilling = True
        self._wanting[lane] = None
        self._woken.set()

    async def run(self) -> None:
        while True:
            await self._woken.wait()
            self._woken.clear()
            while self._wanting:
                try:
                    await self.run_once()
                    self._health.clear("queue")
                except Unavailable as fault:
                    self._health.report("queue", fault)
                    await asyncio.sleep(1)

    async def run_once(self) -> None:
        wants, asked = self._plan()
        now, results = self._timeline.now(), {}
        try:
            # On the writer, so that it falls in order with the results and events around it.
            if any(want.ordered for want in wants):
                moment = self._timeline.moment()
                results = await self._store.write(_release_and_pick, wants, now, moment)
            else:
                results = await self._store.read_latest(_pick, wants, now)
        finally:
            for lane, want, generation in asked:
                lane.refilling = False
                picked = results.get(lane.endpoint.key)
                if picked is not None and generation == lane.generation:
                    self._fill(lane, want, picked)
                else:
                    lane.more = True
                    lane.more_replays |= want.replays
                self._on_filled(lane)

    def _plan(self) -> tuple[list[Want], list[tuple[Lane, Want, int]]]:
        share = self._budget.share(len(self._wanting))
        wants: dict[tuple[bool, bool, int], Want] = {}
        asked, total = [], 0
        while self._wanting and total < _JOBS_A_PASS:
            lane, _ = self._wanting.popitem(last=False)
            if not lane.flowing:
                lane.refilling = False
                continue
            lane.depth = limit = _depth(lane, share)
            kind = lane.endpoint.ordered, not lane.more, limit
            want = wants.get(kind) or wants.setdefault(kind, Want(*kind, 2 * share // limit))
            want.lanes.append(lane.endpoint.key)
            want.claimed += lane.claimed
            # Whatever sets these again from here on knows something that this query may miss.
            if want.replays:
                lane.more_replays = False
            else:
                lane.more, lane.retry_at = False, None
            asked.append((lane, want, lane.generation))
            total += limit
        return list(wants.values()), asked

    @staticmethod
    def _fill(lane: Lane, want: Want, picked: Picked) -> None:
        jobs = picked.jobs
        target = lane.replays if want.replays else lane.window
        for job in jobs:
            lane.hold(target, job)
        if jobs:
            lane.typical_size = sum(job.size for job in jobs) // len(jobs)
        if want.replays:
            lane.more_replays |= len(jobs) >= want.limit
        else:
            lane.more |= len(jobs) >= want.limit
            lane.note_retry(picked.retry_at)


def _pick(db: Db, wants: list[Want], now: int) -> dict[int, Picked]:
    return {key: picked for want in wants for key, picked in queue.pick(db, want, now).items()}


def _release_and_pick(db: Db, wants: list[Want], now: int, moment: Moment) -> dict[int, Picked]:
    """On an ordered lane, nothing may pass a scheduled delivery whose time has come."""
    for want in wants:
        for key in want.lanes if want.ordered and not want.replays else ():
            queue.release_scheduled(db, moment, want.limit, key)
    return _pick(db, wants, now)


def _depth(lane: Lane, share: int) -> int:
    """How many jobs to load: a power of two, so that lanes can share a query."""
    depth = min(DEEPEST_WINDOW, share // (lane.typical_size + JOB_BYTES))
    if not lane.proven:
        depth = min(depth, 2 * lane.width)
    for rate in (lane.rate, lane.workspace.rate):
        if rate is not None:
            depth = min(depth, rate.limit)
    return 1 << max(1, depth.bit_length() - 1)
