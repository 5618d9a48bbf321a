"""Deciding which lane starts an attempt, and when: slots, rates and timers."""

from collections.abc import Callable

from dispatcher.clock import Timer
from dispatcher.engine.directory import Directory
from dispatcher.engine.health import Health
from dispatcher.engine.lane import FIRST_WIDTH, Lane, Workspace
from dispatcher.engine.recorder import Recorder
from dispatcher.engine.refill import Refiller
from dispatcher.engine.slots import Pool, Slots
from dispatcher.engine.timeline import Timeline
from dispatcher.engine.wheel import Wheel
from dispatcher.model import Job
from dispatcher.store.store import Store

Turn = tuple[Lane, Job, Pool, int]  # a job, and the slots that it holds


class Scheduler:
    """``offer`` is safe to call at any time, and starts whatever a lane may start."""

    def __init__(
        self,
        directory: Directory,
        store: Store,
        timeline: Timeline,
        recorder: Recorder,
        health: Health,
        max_in_flight: int,
    ) -> None:
        self._timeline, self._recorder = timeline, recorder
        self.start: Callable[[Turn], None]  # set by the sender
        self.slots = Slots(max_in_flight, self.offer)
        self.refiller = Refiller(store, timeline, directory.budget, health, self._on_filled)
        self.allowance: int | None = None  # how many more attempts may start; None is any number
        self._held_back: dict[Lane, None] = {}
        self._wheel: Wheel[Lane | Workspace] = Wheel()
        self._timer: Timer | None = None
        self._timer_at: int | None = None

    def offer(self, lane: Lane, just_woke: bool = False) -> None:
        while lane.in_flight < lane.limit:
            if lane.tests:  # a person is waiting, so it passes every queue
                pool: Pool | None = self.slots.further
                job = lane.tests.pop(0)
            else:
                queue = lane.ready_queue()
                if queue is None or lane.in_flight >= lane.width or not self._may_start(lane):
                    break
                if (pool := self.slots.admit(lane, queue[0].size, just_woke)) is None:
                    break
                job = lane.take(queue)
                self._spend(lane)
            assert pool is not None
            self.start((lane, job, pool, self.slots.take(lane, pool, job.size)))
        if lane.more or lane.more_replays:
            if not lane.refilling and (lane.wants_live() or lane.wants_replays()) and lane.flowing:
                self.refiller.request(lane)
        elif not lane.in_flight and not lane.window and not lane.refilling:
            # An endpoint that was idle must earn its slots again, in case it now hangs.
            lane.width = min(lane.width, FIRST_WIDTH)

    def end_turn(self, turn: Turn) -> None:
        lane, _, pool, weight = turn
        self.slots.give_back(lane, pool, weight)
        if lane.workspace.waiting:
            self.serve_workspace(lane.workspace)
        self.offer(lane)

    def reload(self, lane: Lane) -> None:
        """The store has changed under the lane."""
        lane.forget_window()
        self.offer(lane)

    def allow(self, allowance: int | None) -> None:
        self.allowance = allowance
        self.release_held_back()

    def release_held_back(self) -> None:
        while self._held_back and self.allowance != 0 and self._recorder.has_room:
            lanes, self._held_back = self._held_back, {}
            for lane in lanes:
                self.offer(lane)

    def serve_workspace(self, workspace: Workspace) -> None:
        while workspace.waiting and self._workspace_is_open(workspace):
            self.offer(workspace.waiting.popitem(last=False)[0])

    def arm_retry(self, lane: Lane) -> None:
        if lane.retry_at is not None:
            self._wake_by(lane, lane.retry_at)

    def forget(self, lane: Lane) -> None:
        self._wheel.cancel(lane)

    def close(self) -> None:
        self.slots.close()
        if self._timer is not None:
            self._timer.cancel()

    def _may_start(self, lane: Lane) -> bool:
        """If not, arrange for the lane to be offered again."""
        if self.allowance == 0 or not self._recorder.has_room:
            self._held_back[lane] = None
            return False
        if lane.rate is not None or lane.standing.quiet_until:
            now = self._timeline.now()
            opens_at = max(lane.standing.quiet_until, lane.rate.opens_at(now) if lane.rate else 0)
            if opens_at > now:
                self._wake_by(lane, opens_at)
                return False
            lane.standing.quiet_until = 0
        if not self._workspace_is_open(lane.workspace):
            lane.workspace.waiting[lane] = None
            return False
        return True

    def _workspace_is_open(self, workspace: Workspace) -> bool:
        if workspace.rate is not None:
            now = self._timeline.now()
            if (opens_at := workspace.rate.opens_at(now)) > now:
                self._wake_by(workspace, opens_at)
                return False
        return workspace.slots < self.slots.workspace_limit

    def _spend(self, lane: Lane) -> None:
        if self.allowance is not None:
            self.allowance -= 1
        if lane.rate is not None:
            lane.rate.spend(self._timeline.now())
        if lane.workspace.rate is not None:
            lane.workspace.rate.spend(self._timeline.now())

    def _on_filled(self, lane: Lane) -> None:
        self.arm_retry(lane)
        self.offer(lane, just_woke=not lane.standing.failures)

    def _wake_by(self, waiter: Lane | Workspace, at: int) -> None:
        deadline = self._wheel.deadline(waiter)
        if deadline is None or at < deadline:
            self._wheel.set(waiter, at)
            self._turn_wheel_by(at)

    def _turn_wheel_by(self, at: int | None) -> None:
        if at is not None and (self._timer_at is None or at < self._timer_at):
            if self._timer is not None:
                self._timer.cancel()
            wait = max(0, at - self._timeline.now())
            self._timer, self._timer_at = self._timeline.clock.call_later(wait, self._turn), at

    def _turn(self) -> None:
        self._timer = self._timer_at = None
        now = self._timeline.now()
        for waiter in self._wheel.expire(now):
            if isinstance(waiter, Workspace):
                self.serve_workspace(waiter)
                continue
            if waiter.retry_at is not None and waiter.retry_at <= now:
                waiter.retry_at, waiter.more = None, True
            self._on_filled(waiter)
        self._turn_wheel_by(self._wheel.next_wake())
