"""Steady time: wall time with its jumps taken out, carried on from one run to the next.

Retries, rates and retention use it, so setting the clock neither strands nor hurries them.
"""

import secrets

from dispatcher.clock import Clock
from dispatcher.store import facts
from dispatcher.store.facts import Facts
from dispatcher.store.store import Store


class Timeline:
    def __init__(self, clock: Clock, store: Store, saved: Facts) -> None:
        self.clock, self._store, self._saved = clock, store, saved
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
        return self.clock.wall() - self.now()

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
