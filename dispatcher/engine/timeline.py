"""Steady time: wall time with its jumps taken out, carried on from one run to the next.

Retries, rates and retention use it, so setting the clock neither strands nor hurries them.
"""

import secrets

from dispatcher.clock import Clock
from dispatcher.store import facts
from dispatcher.store.facts import Facts
from dispatcher.store.queue import Moment
from dispatcher.store.store import Store

_JITTER = 10  # the two clocks are not read at the same instant


class Timeline:
    def __init__(self, clock: Clock, store: Store, saved: Facts, retention: int) -> None:
        self.clock, self._store, self._saved, self._retention = clock, store, saved, retention
        self._skew = saved.skew
        self._origin = max(clock.wall() - saved.skew, saved.last_seen) - clock.monotonic()
        self._downtimes: list[tuple[int, int]] = []

    async def begin_run(self) -> int:
        """Note the downtime that ends now, and return a number for this run."""
        run = secrets.randbits(62) + 1
        self._downtimes = await self._store.write(
            facts.begin_run, run, self._saved.last_seen, self.now()
        )
        return run

    def now(self) -> int:
        return self._origin + self.clock.monotonic()

    def skew(self) -> int:
        """Wall minus steady time. It holds still between jumps, so that equal times stay equal."""
        if abs((measured := self.clock.wall() - self.now()) - self._skew) > _JITTER:
            self._skew = measured
        return self._skew

    def moment(self) -> Moment:
        return Moment(self.clock.wall(), self.skew(), self.horizon(self._retention // 100))

    def as_wall(self, steady: int) -> int:
        return steady + self.skew()

    def horizon(self, duration: int) -> int:
        """The moment since which the daemon has been running for this long."""
        moment = self.now() - duration
        for began, ended in self._downtimes:
            if ended < moment:
                break
            moment -= ended - began
        return moment

    async def save(self) -> None:
        """Store the time. This also syncs every earlier commit to disk."""
        await self._store.write_synced(facts.save_time, self.now(), self.skew())
