"""The attempts in flight, shared out so that no endpoint or workspace can take them all.

An endpoint that answers always has the right to one slot. Further slots come from one part of
the whole, and endpoints that hang or are new, the doubtful ones, draw on another. So that a new
one need not queue behind thousands that hang, a last part goes to the latest newcomer first.
Large payloads have parts of their own, measured in bytes, so that no small one waits for them.
"""

from collections import OrderedDict
from collections.abc import Callable

from dispatcher.engine.lane import Lane, Workspace
from dispatcher.engine.pace import Headroom, Pace, Ramp

_LARGE = 32 << 10  # from this size a payload weighs one for each such piece
_UNPACED = 16
_HANDSHAKES_APART = 0.005  # hundreds at once would stall every other delivery
_USUAL_TIMEOUT = 15.0


class Pool:
    """Up to ``assured`` it may use any free slot, and up to ``limit`` while plenty are free."""

    __slots__ = ("assured", "limit", "pace", "used", "waiting")

    def __init__(self, assured: int, limit: int, pace: Pace | None = None) -> None:
        self.assured, self.limit, self.pace, self.used = assured, max(1, limit), pace, 0
        self.waiting: OrderedDict[Workspace, OrderedDict[Lane, None]] = OrderedDict()

    def enqueue(self, lane: Lane, in_front: bool = False) -> None:
        if (lanes := self.waiting.get(lane.workspace)) is None:
            lanes = self.waiting[lane.workspace] = OrderedDict()
        lanes[lane] = None
        if in_front:
            self.waiting.move_to_end(lane.workspace, last=False)
            lanes.move_to_end(lane, last=False)

    def next_in_turn(self) -> Lane:
        """Workspaces take turns, and within each its endpoints do."""
        workspace, lanes = self.waiting.popitem(last=False)
        lane, _ = lanes.popitem(last=False)
        if lanes:
            self.waiting[workspace] = lanes
        return lane


class Slots:
    """Calls ``offer(lane, just_woke)`` for each waiting lane when its turn comes."""

    def __init__(self, limit: int, offer: Callable[[Lane, bool], None], step: int = 8) -> None:
        self.limit, self.used, self._offer = limit, 0, offer
        self.ramp = Ramp(step, self._serve)
        self.headroom = Headroom(4 * step, self._serve)
        few, fifth = max(1, limit // 20), max(1, limit // 5)
        self.first = Pool(limit, limit)
        self.further = Pool(few, limit // 2)
        self.doubtful = Pool(few, limit * 3 // 10, Pace(_UNPACED, _HANDSHAKES_APART, 2))
        # So slow that newcomers which hang time out before they have filled it.
        seconds_apart = _USUAL_TIMEOUT / (fifth * 3 / 4)
        self.newcomers = Pool(few, fifth, Pace(min(few, _UNPACED), seconds_apart, 1))
        self.large = Pool(few, limit)
        self.large_doubtful = Pool(few, limit * 7 // 10)
        self.workspace_limit = max(1, limit * 6 // 10)
        self._crowded = limit - fifth
        self._heaviest = max(1, limit // 10)
        self._turns = [self.first, self.further, self.doubtful, self.newcomers]
        self._turns += [self.large, self.large_doubtful]
        self._any_waiting = False

    def admit(self, lane: Lane, size: int, just_woke: bool) -> Pool | None:
        """The pool that has a slot for the lane. Without one, the lane joins its queue."""
        if size >= _LARGE:
            pool = self.large if lane.proven else self.large_doubtful
        elif not lane.proven:
            pool = self.doubtful
        else:
            pool = self.further if lane.has_first_slot else self.first
        if self._is_open(pool):
            return pool
        if (
            just_woke
            and pool is self.doubtful
            and not lane.in_flight
            and lane.standing.failures <= 1
        ):
            if self._is_open(self.newcomers):
                return self.newcomers
            self.newcomers.enqueue(lane, in_front=True)
        pool.enqueue(lane)
        self._any_waiting = True
        return None

    def take(self, lane: Lane, pool: Pool, size: int) -> int:
        weight = 1 if size < _LARGE else min(1 + size // _LARGE, self._heaviest)
        self.used += 1
        pool.used += weight
        lane.workspace.slots += weight
        lane.in_flight += 1
        if pool is self.first:
            lane.has_first_slot = True
        elif pool.pace is not None:
            pool.pace.note_start()
        return weight

    def give_back(self, lane: Lane, pool: Pool, weight: int) -> None:
        """Free the slots, and offer them to the lanes that wait."""
        self.used -= 1
        pool.used -= weight
        lane.workspace.slots -= weight
        lane.in_flight -= 1
        if pool is self.first:
            lane.has_first_slot = False
        elif pool is self.further:
            self.headroom.note_end()
        elif pool.pace is not None and lane.proven:
            pool.pace.note_answer()
        self.ramp.note_end(self.used)
        if self._any_waiting:
            self._serve()

    def close(self) -> None:
        for gate in (self.ramp, self.headroom, *(pool.pace for pool in self._turns)):
            if gate is not None and gate.timer is not None:
                gate.timer.cancel()

    def _is_open(self, pool: Pool) -> bool:
        if pool.used >= pool.limit:
            return False
        if self.used >= (self.limit if pool.used < pool.assured else self._crowded):
            return False
        if self.used >= self.ramp.ceiling:
            self.ramp.raise_soon()
            return False
        if pool is self.further:  # these only add throughput
            return self.headroom.allows(pool.used)
        return pool.pace is None or pool.pace.allows(pool.used, self._serve)

    def _serve(self) -> None:
        self._turns.append(self._turns.pop(0))
        self._any_waiting = False
        for pool in self._turns:
            while pool.waiting and self._is_open(pool):
                self._offer(pool.next_in_turn(), pool is self.newcomers)
            if pool.waiting:
                self._any_waiting = True
