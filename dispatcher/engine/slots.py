"""The attempts in flight, shared out so that no endpoint or workspace can take them all.

An endpoint that answers always has the right to one slot. Further slots come from one part of
the whole, and endpoints that hang or are new, the doubtful ones, draw on another.
"""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable

from dispatcher.engine.lane import Lane, Workspace

_BYTES_A_SLOT = 32 << 10  # a large payload takes several, which bounds the bytes in flight
_NEWCOMERS_A_SECOND = 25
# A doubtful start costs a TLS handshake, and hundreds at once would stall everyone. So beyond a
# few they are spaced out, and each that is answered earns two more, which lets healthy ones race.
# This is about the processor, so it goes by real time and not by the daemon's clock.
_UNPACED = 16
_SECONDS_APART = 0.005
_STARTS_FOR_AN_ANSWER = 2


class Pool:
    """Up to ``assured`` it may use any free slot, and up to ``limit`` while plenty are free."""

    __slots__ = ("assured", "limit", "used", "waiting")

    def __init__(self, assured: int, limit: int) -> None:
        self.assured, self.limit, self.used = max(1, assured), max(1, limit), 0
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
    """Calls ``offer`` for each waiting lane when its turn comes."""

    def __init__(self, limit: int, offer: Callable[[Lane], None]) -> None:
        self.limit, self.used, self._offer = limit, 0, offer
        self.first = Pool(limit, limit)
        self.further = Pool(limit // 20, limit // 2)
        self.doubtful = Pool(limit // 20, limit * 3 // 10)
        self.workspace_limit = max(1, limit * 6 // 10)
        self._crowded = limit * 8 // 10
        self._heaviest = max(1, limit // 10)
        self._turns = [self.first, self.further, self.doubtful]
        self._newcomers_paced_to = self._doubtful_paced_to = 0.0
        self._earned_starts = 0
        self._pacer: asyncio.TimerHandle | None = None

    def admit(self, lane: Lane, just_woke: bool) -> Pool | None:
        """The pool that has a slot for the lane. Without one, the lane joins its queue."""
        if not lane.proven:
            pool = self.doubtful
        else:
            pool = self.further if lane.has_first_slot else self.first
        if self._is_open(pool) or (just_woke and self._admits_newcomer(lane)):
            return pool
        pool.enqueue(lane)
        return None

    def close(self) -> None:
        if self._pacer is not None:
            self._pacer.cancel()

    def _is_open(self, pool: Pool) -> bool:
        if self.used >= (self.limit if pool.used < pool.assured else self._crowded):
            return False
        if pool is self.doubtful and _UNPACED <= pool.used < pool.limit and not self._earned_starts:
            wait = self._doubtful_paced_to - time.monotonic()
            if wait > 0 and self._pacer is None:
                self._pacer = asyncio.get_running_loop().call_later(wait + 0.001, self._on_pace)
            return wait <= 0
        return pool.used < pool.limit

    def _on_pace(self) -> None:
        self._pacer = None
        self._serve()

    def _admits_newcomer(self, lane: Lane) -> bool:
        """A paced reserve, so that a new endpoint need not wait behind thousands that hang."""
        if lane.proven or lane.in_flight or lane.standing.failures > 1 or self.used >= self.limit:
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
        elif pool is self.doubtful:
            self._earned_starts = max(0, self._earned_starts - 1)
            self._doubtful_paced_to = time.monotonic() + _SECONDS_APART
        return weight

    def give_back(self, lane: Lane, pool: Pool, weight: int) -> None:
        """Free the slots, and offer them to the lanes that wait."""
        self.used -= weight
        pool.used -= weight
        lane.workspace.slots -= weight
        lane.in_flight -= 1
        if pool is self.first:
            lane.has_first_slot = False
        elif pool is self.doubtful and lane.proven:
            self._earned_starts = _STARTS_FOR_AN_ANSWER
        if self.first.waiting or self.further.waiting or self.doubtful.waiting:
            self._serve()

    def _serve(self) -> None:
        self._turns.append(self._turns.pop(0))
        for pool in self._turns:
            while pool.waiting and self._is_open(pool):
                self._offer(pool.next_in_turn())
