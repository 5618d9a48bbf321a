"""A clock that a test can move."""

import asyncio

from dispatcher.clock import Clock

SECOND, MINUTE, HOUR, DAY = 1000, 60_000, 3_600_000, 86_400_000


class MovableClock(Clock):
    """Runs with real time, and skips ahead when told to. If ``frozen``, it only skips."""

    def __init__(self, frozen=False):
        self._frozen_at = (super().wall(), super().monotonic()) if frozen else None
        self._skipped = self._jumped = 0
        self._timers = set()

    def wall(self):
        real = self._frozen_at[0] if self._frozen_at else super().wall()
        return real + self._skipped + self._jumped

    def monotonic(self):
        return (self._frozen_at[1] if self._frozen_at else super().monotonic()) + self._skipped

    def call_later(self, milliseconds, callback):
        return _Timer(self, self.monotonic() + milliseconds, callback)

    def advance(self, milliseconds):
        """Let time pass in one step, and fire the timers that it passes."""
        self._skipped += milliseconds
        for timer in sorted(self._timers, key=lambda timer: timer.at):
            if timer in self._timers:
                timer.check()

    def jump(self, milliseconds):
        """Set the wall clock alone, as an operator or NTP would."""
        self._jumped += milliseconds


class _Timer:
    def __init__(self, clock, at, callback):
        self.at, self._clock, self._callback = at, clock, callback
        clock._timers.add(self)
        self._handle = asyncio.get_running_loop().call_soon(self.check)

    def check(self):
        self._handle.cancel()
        left = self.at - self._clock.monotonic()
        if left <= 0:
            self.cancel()
            self._callback()
        elif not self._clock._frozen_at:
            self._handle = asyncio.get_running_loop().call_later(left / 1000, self.check)

    def cancel(self):
        self._handle.cancel()
        self._clock._timers.discard(self)
