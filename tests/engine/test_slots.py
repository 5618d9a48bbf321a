"""How slots are shared out, with lanes that want all they can get."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from dispatcher.engine import pace
from dispatcher.engine.lane import Lane, WindowBudget, Workspace
from dispatcher.engine.slots import Slots
from dispatcher.model import Standing
from tests.support.site import until


class Crowd:
    def __init__(self, limit, step):
        self.slots, self.wants, self.started = Slots(limit, self.offer, step), {}, []
        self.sizes = {}

    def join(self, proven, wants=1, workspace=None, just_woke=False, size=1):
        lane = Lane(workspace or Workspace(""), Standing(0), WindowBudget())
        lane.proven, self.wants[lane], self.sizes[lane] = proven, wants, size
        self.offer(lane, just_woke)
        return lane

    def offer(self, lane, just_woke=False):
        while self.wants[lane] and (pool := self.slots.admit(lane, self.sizes[lane], just_woke)):
            self.wants[lane] -= 1
            self.started.append((lane, pool, self.slots.take(lane, pool, self.sizes[lane])))


@pytest.fixture
async def crowd():
    crowd = Crowd(200, step=200)
    yield crowd
    crowd.slots.close()


async def test_doubtful_lanes_start_at_a_pace_up_to_their_share(crowd):
    for _ in range(100):
        crowd.join(proven=False)
    assert len(crowd.started) < 60
    await until(lambda: len(crowd.started) == 60)
    assert crowd.join(proven=False).in_flight == 0
    assert crowd.join(proven=False, just_woke=True).in_flight == 1


async def test_the_latest_newcomer_passes_a_storm_of_others(crowd):
    for _ in range(500):
        crowd.join(proven=False, just_woke=True)
    latest = crowd.join(proven=False, just_woke=True)
    await until(lambda: latest.in_flight)
    assert len(crowd.started) < 100


async def test_new_lanes_that_answer_do_not_wait_for_the_pace(crowd):
    for _ in range(10_000):
        crowd.join(proven=False)
    most = 0
    for lane, pool, weight in crowd.started:  # it grows, and no timer gets to run
        lane.proven = True
        crowd.slots.give_back(lane, pool, weight)
        most = max(most, crowd.slots.used)
    assert (len(crowd.started), most) == (10_000, 60)


async def test_lanes_that_hang_in_every_way_leave_room_for_a_first_attempt(crowd):
    for _ in range(50):
        crowd.join(proven=True, wants=10)
    for _ in range(100):
        crowd.join(proven=False)
    await until(lambda: crowd.slots.doubtful.pace.timer is None)
    assert [crowd.join(proven=True).in_flight for _ in range(20)] == [1] * 20


async def test_free_slots_go_round_by_workspace(crowd):
    big, small = Workspace("big"), Workspace("small")
    for workspace, count in ((big, 500), (small, 3)):
        for _ in range(count):
            crowd.join(proven=True, workspace=workspace)
    for turn in crowd.started[:6]:
        crowd.slots.give_back(*turn)
    assert [lane.workspace for lane, _, _ in crowd.started[200:]] == [big, small] * 3


async def test_large_payloads_are_bounded_and_keep_no_small_one_waiting(crowd):
    for proven in (True, False):
        for _ in range(100):
            crowd.join(proven, wants=10, just_woke=True, size=500_000)
    assert 200 <= sum(weight for _, _, weight in crowd.started) <= 200 + 140 + 2 * 16
    assert crowd.join(proven=True, wants=10).in_flight == 10
    assert crowd.join(proven=False).in_flight == 1


async def test_attempts_grow_in_steps_and_not_while_answers_flood_in():
    crowd = Crowd(1000, step=8)
    for _ in range(5000):
        crowd.join(proven=True)
    assert crowd.slots.used == 8
    for turn in range(200):  # all in one turn of the loop
        crowd.slots.give_back(*crowd.started[turn])
    time.sleep(0.01)  # which this makes a long one
    timer = crowd.slots.ramp.timer
    while crowd.slots.ramp.timer is timer:
        await asyncio.sleep(0)
    assert crowd.slots.used == 8
    await until(lambda: crowd.slots.used == 1000)
    crowd.slots.close()


@pytest.mark.parametrize(
    ("busy", "quick", "grows"), [(True, True, False), (True, False, True), (False, True, True)]
)
async def test_further_attempts_grow_unless_quick_ones_keep_the_process_busy(
    monkeypatch, busy, quick, grows
):
    clocks = SimpleNamespace(now=0, monotonic=lambda: clocks.now)
    clocks.process_time = lambda: clocks.now * busy
    monkeypatch.setattr(pace, "time", clocks)
    crowd = Crowd(1000, step=8)
    crowd.slots.ramp.ceiling = 1000
    for _ in range(20):
        crowd.join(proven=True, wants=10_000)
    assert crowd.slots.further.used == 32
    assert crowd.join(proven=True).in_flight == 1  # a first attempt is never held back

    for _ in range(3):
        clocks.now += 0.1
        for _ in range(200 * quick):
            turn = next(each for each in crowd.started if each[1] is crowd.slots.further)
            crowd.started.remove(turn)
            crowd.slots.give_back(*turn)
            crowd.offer(turn[0])
        timer = crowd.slots.headroom.timer
        while crowd.slots.headroom.timer is timer is not None:
            await asyncio.sleep(0)
    assert (crowd.slots.further.used > 32) == grows
    crowd.slots.close()
