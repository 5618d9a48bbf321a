"""Making the attempts that the scheduler starts, and seeing each result into the store."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

import msgspec

from dispatcher.egress import Egress
from dispatcher.engine.alerts import own_event
from dispatcher.engine.directory import Directory
from dispatcher.engine.health import Health
from dispatcher.engine.judge import Judge
from dispatcher.engine.lane import Lane
from dispatcher.engine.recorder import Batch, Recorder
from dispatcher.engine.scheduler import Scheduler, Turn
from dispatcher.engine.timeline import Timeline
from dispatcher.errors import NotFound, Unavailable
from dispatcher.model import DELIVERED, REPLAYING, RESEND, TEST, Attempt, Event, Job, is_success
from dispatcher.store import attempts, events, queue
from dispatcher.store.receipts import bare_success
from dispatcher.store.sql import Db
from dispatcher.store.store import Store

Spawn = Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]
_PROBE_SECONDS = 1.0
_STOPPING = Unavailable("the daemon is stopping", code="stopping")


class Sender:
    def __init__(
        self,
        directory: Directory,
        store: Store,
        egress: Egress,
        timeline: Timeline,
        scheduler: Scheduler,
        judge: Judge,
        recorder: Recorder,
        health: Health,
        spawn: Spawn,
    ) -> None:
        self._directory, self._store, self._egress = directory, store, egress
        self._timeline, self._scheduler, self._judge = timeline, scheduler, judge
        self._recorder, self._health, self._spawn = recorder, health, spawn
        self._workers: set[asyncio.Task[None]] = set()
        self._next_turns: list[Turn] | None = None
        self._tests: dict[str, asyncio.Future[Attempt | None]] = {}
        self._resends: dict[int, asyncio.Event] = {}
        self._probe: asyncio.TimerHandle | None = None
        self._halt: Unavailable | None = None
        scheduler.start = self._start
        recorder.on_stored.append(self._release)

    def halt(self, reason: Unavailable | None) -> None:
        """Start no more attempts, or with None go on."""
        self._halt = reason
        self._end_probing()

    async def finish(self) -> None:
        """Start nothing more, and wait for the attempts in flight."""
        self.halt(_STOPPING)
        while self._workers:
            await asyncio.wait(self._workers)

    async def abandon(self) -> None:
        """Cut off what is still in flight. The store has it as due, for the next run."""
        self.halt(_STOPPING)
        while self._workers:
            for worker in self._workers:
                worker.cancel()
            await asyncio.wait(self._workers)
        for test in self._tests.values():
            if not test.done():
                test.set_result(None)
        for resend in self._resends.values():
            resend.set()

    async def test(self, lane: Lane) -> int:
        """Send the profile's test event once, and return its stored delivery."""
        if self._halt is not None:
            raise self._halt
        clock = self._timeline.clock
        event = own_event(lane.workspace.id, lane.profile.test_event, b'{"ok":true}', clock.wall())
        answered = self._tests[event.id] = asyncio.get_running_loop().create_future()
        try:
            lane.tests.append(Job(0, 0, event, len(event.data), kind=TEST))
            self._scheduler.offer(lane)
            attempt = await answered
        finally:
            del self._tests[event.id]
        async with self._directory.changing:
            if lane.deleted:
                raise NotFound("the endpoint was deleted during its test")
            if attempt is None:
                fault = self._halt or self._health.problems.get("network")
                raise fault or Unavailable("the test could not be sent; try again")
            self._recorder.touch(lane)
            now = self._timeline.now()
            return await self._store.write_synced(_store_test, event, attempt, now)

    async def resend(self, lane: Lane, delivery: int) -> asyncio.Event:
        """Queue one more attempt durably. The event is set once its result is stored."""
        if not await self._store.write_synced(queue.request_resend, delivery):
            raise NotFound("no such delivery")
        stored = self._resends.setdefault(delivery, asyncio.Event())
        self._scheduler.reload(lane)
        return stored

    def _start(self, turn: Turn) -> None:
        if self._next_turns is not None and not self._next_turns:
            self._next_turns.append(turn)  # the worker that just finished takes it
        else:
            worker = self._spawn(self._work(turn))
            self._workers.add(worker)
            worker.add_done_callback(self._workers.discard)

    async def _work(self, turn: Turn) -> None:
        """Make one attempt after another, which is cheaper than a task for each."""
        clock = self._timeline.clock
        following: list[Turn] = []
        while True:
            lane, job, _, _ = turn
            attempt = None
            try:
                limited = lane.rate is not None or lane.workspace.rate is not None
                event = (
                    await self._prepare(lane, job) if limited or not job.event.data else job.event
                )
                if event is not None and self._is_wanted(lane, job):
                    target, began, wall = lane.target, self._timeline.now(), clock.wall()
                    headers, body = lane.sealer(began).seal(event, job.attempts + 1, wall // 1000)
                    del event
                    timeout = lane.profile.timeout / 1000
                    on_status = partial(self._note_early, lane, job, wall)
                    reply = await self._egress.post(
                        target, lane.workspace.id, headers, body, timeout, on_status
                    )
                    duration, same_url = self._timeline.now() - began, target is lane.target
                    attempt = self._judge.conclude(lane, job, reply, wall, duration, same_url)
                    if self._probe is not None:
                        self._end_probing()
            except Unavailable as fault:
                self._begin_probing(fault)
            self._finish(lane, job, attempt)
            self._next_turns = following
            self._scheduler.end_turn(turn)
            self._next_turns = None
            if not following:
                return
            turn = following.pop()
            if attempt is not None and attempt.status is None:
                await asyncio.sleep(0)  # the guard can refuse a whole window without one wait

    def _note_early(self, lane: Lane, job: Job, started_at: int, status: int) -> None:
        """A 2xx counts from now, even if the process dies while its body is awaited."""
        if is_success(status) and job.kind != TEST:
            duration = max(0, self._timeline.clock.wall() - started_at)
            known = job.delivery, lane.endpoint.key, job.attempts + 1, job.kind, started_at
            self._recorder.note(bare_success(*known, duration, status))

    def _is_wanted(self, lane: Lane, job: Job) -> bool:
        """The last look, since a pause or a deletion may have come after the turn was given."""
        if lane.deleted or self._halt is not None:
            return False
        return lane.standing.status == "active" or job.kind == TEST

    async def _prepare(self, lane: Lane, job: Job) -> Event | None:
        if job.kind != TEST and (lane.rate is not None or lane.workspace.rate is not None):
            await self._recorder.spend(lane, self._timeline.now())
        if job.event.data:
            return job.event
        payload = await self._store.read_latest(events.payload, job.event_key)
        if payload is None:
            return None
        return msgspec.structs.replace(job.event, data=payload[0], meta=payload[1])

    def _finish(self, lane: Lane, job: Job, attempt: Attempt | None) -> None:
        if job.kind == TEST:
            if (answered := self._tests.get(job.event.id)) is not None and not answered.done():
                answered.set_result(attempt)
        elif attempt is None:  # nothing was spent, so the store still has it as due
            lane.claimed.discard(job.delivery)
            lane.more_replays |= job.state == REPLAYING
            lane.forget_window()
        elif not lane.deleted:
            if attempt.outcome != DELIVERED:
                lane.unsettled += 1
                if lane.endpoint.ordered or not lane.proven:  # one that hangs needs little memory
                    lane.forget_window()
            self._recorder.add(lane, attempt)

    def _release(self, batch: Batch) -> None:
        """The store now speaks for these deliveries, so their lanes can let go of them."""
        lanes = self._directory.lanes
        for attempt in batch.attempts:
            delivery = attempt.delivery
            if (lane := lanes.get(attempt.endpoint)) is None:
                continue
            lane.claimed.discard(delivery)
            if attempt.outcome != DELIVERED:
                lane.note_retry(attempt.retry_at)
                lane.unsettled -= 1
                lane.more |= lane.endpoint.ordered
            if attempt.kind == RESEND or delivery in self._resends:
                lane.forget_window()
                lane.more_replays = True  # in case it is one, which a refill passed over as claimed
                if attempt.kind == RESEND and (stored := self._resends.pop(delivery, None)):
                    stored.set()
        for lane in batch.lanes:
            if not lane.deleted:
                self._scheduler.arm_retry(lane)
                self._scheduler.offer(lane)
        self._scheduler.release_held_back()

    def _begin_probing(self, fault: Unavailable) -> None:
        """After a fault of our own, let one attempt start each second until one gets through."""
        if self._halt is None:
            if fault is not self._health.problems.get("store"):
                self._health.report("network", fault)
            self._scheduler.allow(0)
            if self._probe is None:
                self._schedule_probe()

    def _schedule_probe(self) -> None:
        self._probe = asyncio.get_running_loop().call_later(_PROBE_SECONDS, self._probe_once)

    def _probe_once(self) -> None:
        if self._scheduler.allowance and not self._workers:  # nothing is left to send
            self._end_probing()
        else:
            self._schedule_probe()
            self._scheduler.allow(1)

    def _end_probing(self) -> None:
        if self._probe is not None:
            self._probe.cancel()
            self._probe = None
            self._health.clear("network")
        self._scheduler.allow(None if self._halt is None else 0)


def _store_test(db: Db, event: Event, attempt: Attempt, now: int) -> int:
    attempt.delivery = events.add_test(db, event, attempt.endpoint, now, event.created_at)
    attempts.record(db, [attempt], now)
    return attempt.delivery
