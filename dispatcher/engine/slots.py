"""The attempts in flight, shared out so that no endpoint or workspace can take them all.

An endpoint that answers always has the right to one slot. Further slots come from one part of
the whole, and endpoints that hang or are new draw on another.
"""

import time
from collections import OrderedDict
from collections.abc import Callable

from dispatcher.engine.lane import Lane, Workspace

_BYTES_A_SLOT = 32 << 10  # a large payload takes several, which bounds the bytes in flight
_NEWCOMERS_A_SECOND = 25


class Pool:
    __slots__ = ("limit", "used", "waiting")

    def __init__(self, limit: int) -> None:
        self.limit, self.used = max(1, limit), 0
        self.waiting: OrderedDict[Workspace, OrderedDict[Lane, None]] = OrderedDict()

    def enqueue(self, lane: Lane) -> None:
        if (lanes := self.waiting.get(lane.workspace)) is None:
            lanes = self.waiting[lane.workspace] = OrderedDict()
        lanes[lane] = None

    def next_in_turn(self) -> Lane:
        """Workspaces take turns, and within each its endpoints do."""
        workspace, lanes = self.waiting.popitem(last=False)
        lane, _ = lanes.popitem(last=False)
        if lanes:
            self.waiting[workspace] = lanes
        return lane


class Slots:
    def __init__(self, limit: int) -> None:
        self.limit, self.used = limit, 0
        self.first = Pool(limit)
        self.further = Pool(limit // 2)
        self.doubtful = Pool(limit * 3 // 10)
        self.workspace_limit = max(1, limit * 6 // 10)
        self._heaviest = max(1, limit // 10)
        self._turns = [self.first, self.further, self.doubtful]
        self._newcomers_paced_to = 0.0

    def admit(self, lane: Lane, just_woke: bool) -> Pool | None:
        """The pool that has a slot for the lane. Without one, the lane joins its queue."""
        if not lane.proven:
            pool = self.doubtful
        else:
            pool = self.further if lane.has_first_slot else self.first
        if self.used < self.limit and (
            pool.used < pool.limit or (just_woke and self._admits_newcomer(lane))
        ):
            return pool
        pool.enqueue(lane)
        return None

    def _admits_newcomer(self, lane: Lane) -> bool:
        """A paced reserve, so that a new endpoint need not wait behind thousands that hang."""
        if lane.proven or lane.in_flight or lane.standing.failures > 1:
            return False
        now = time.monotonic()
        paced_to = max(self._newcomers_paced_to, now - 1) + 1 / _NEWCOMERS_A_SECOND
        if paced_to > now or self.doubtful.used >= self.limit * 4 // 10:
            return False
        self._newcomers_paced_to = paced_to
        return True

    def take(self, lane: Lane, pool: Pool, size: int) -> int:
        weight = 1 if size < _BYTES_A_SLOT else min(1 + size // _BYTES_A_SLOT, self._heaviest)
        self.used += weight
        pool.used += weight
        lane.workspace.slots += weight
        lane.in_flight += 1
        if pool is self.first:
            lane.has_first_slot = True
        return weight

    def give_back(self, lane: Lane, pool: Pool, weight: int, offer: Callable[[Lane], None]) -> None:
        """Free the slots, and offer them to the lanes that wait."""
        self.used -= weight
        pool.used -= weight
        lane.workspace.slots -= weight
        lane.in_flight -= 1
        if pool is self.first:
            lane.has_first_slot = False
        if self.first.waiting or self.further.waiting or self.doubtful.waiting:
            self._turns.append(self._turns.pop(0))
            for each in self._turns:
                while each.waiting and each.used < each.limit and self.used < self.limit:
                    offer(each.next_in_turn())
