"""The loop round a piece of background work."""

import asyncio
from collections.abc import Awaitable, Callable

from dispatcher.clock import Clock
from dispatcher.engine.health import Health
from dispatcher.errors import Unavailable

AGAIN = 0
BREATH = 0.01  # seconds between the batches of a long job, so that live traffic goes first
_AFTER_FAULT = 1.0


class Chore:
    """``run_once`` returns ``AGAIN``, milliseconds to wait, or None to wait for ``wake``."""

    def __init__(
        self, name: str, run_once: Callable[[], Awaitable[int | None]], clock: Clock, health: Health
    ) -> None:
        self.name, self._run_once, self._clock, self._health = name, run_once, clock, health
        self._woken = asyncio.Event()
        self.resting = asyncio.Event()

    def wake(self) -> None:
        self.resting.clear()
        self._woken.set()

    async def run_to_rest(self) -> None:
        self.wake()
        await self.resting.wait()

    async def run(self) -> None:
        while True:
            self._woken.clear()
            try:
                wait = await self._run_once()
            except Unavailable as fault:
                self._health.report(self.name, fault)
                await asyncio.sleep(_AFTER_FAULT)
                continue
            self._health.clear(self.name)
            if wait == AGAIN:
                await asyncio.sleep(BREATH)
                continue
            timer = None if wait is None else self._clock.call_later(wait, self.wake)
            if not self._woken.is_set():
                self.resting.set()
            try:
                await self._woken.wait()
            finally:
                if timer is not None:
                    timer.cancel()
