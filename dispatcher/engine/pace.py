"""Limits on how fast attempts start. They spare the processor, and ignore the daemon's clock."""

import asyncio
import time
from collections.abc import Callable

_BUSY_TURN = 0.005  # seconds for one turn of the loop
_FLOOD = 128  # answers in one turn
_SAMPLE = 0.02  # seconds over which the use of the CPU is judged
_SATURATED = 0.9  # of one core
_SLOW_ATTEMPT, _LONG_SAMPLE = 0.04, 0.25  # seconds: on average, and over how long


class Pace:
    """Spaces out starts beyond the first few. Each answer earns some at once."""

    def __init__(self, free: int, seconds_apart: float, earned_by_answer: int) -> None:
        self._free, self._apart, self._earned_by_answer = free, seconds_apart, earned_by_answer
        self._next_at, self._earned = 0.0, 0
        self.timer: asyncio.TimerHandle | None = None

    def allows(self, in_flight: int, or_call_later: Callable[[], None]) -> bool:
        wait = self._next_at - time.monotonic()
        if in_flight < self._free or self._earned or wait <= 0:
            return True
        if self.timer is None:
            loop = asyncio.get_running_loop()  # which rounds to milliseconds
            self.timer = loop.call_later(wait + 0.001, self._ring, or_call_later)
        return False

    def note_start(self) -> None:
        self._next_at, self._earned = time.monotonic() + self._apart, max(0, self._earned - 1)

    def note_answer(self) -> None:
        self._earned = self._earned_by_answer

    def _ring(self, callback: Callable[[], None]) -> None:
        self.timer = None
        callback()


class Ramp:
    """Lets the attempts in flight grow by a step with each turn of the loop.

    A thousand handshakes at once would stall every delivery. And once answers come faster than
    they can be handled, more attempts would only take more sockets, so growth stops or turns back.
    """

    def __init__(self, step: int, on_raised: Callable[[], None]) -> None:
        self.ceiling = self._step = step
        self._on_raised = on_raised
        self._ended = 0
        self.timer: asyncio.Handle | None = None

    def raise_soon(self) -> None:
        if self.timer is None:
            self._ended = 0
            self.timer = asyncio.get_running_loop().call_later(0.001, self._raise, time.monotonic())

    def note_end(self, in_flight: int) -> None:
        self._ended += 1
        if self.ceiling > in_flight + 4 * self._step:
            self.ceiling -= 1

    def _raise(self, asked_at: float) -> None:
        self.timer = None
        if not self._ended or time.monotonic() - asked_at < _BUSY_TURN:
            self.ceiling += self._step
        elif self._ended > _FLOOD:
            self.ceiling = max(self._step, self.ceiling - (self._ended - _FLOOD) // 2)
        self._on_raised()


class Headroom:
    """Lets a number of attempts grow while the process has time to spare, or while they are slow.

    If neither holds, another connection costs a handshake and delivers nothing sooner.
    """

    def __init__(self, least: int, on_raised: Callable[[], None]) -> None:
        self._ceiling = self._least = least
        self._on_raised = on_raised
        self._ended, self._held_for = 0, 0.0
        self.timer: asyncio.TimerHandle | None = None

    def allows(self, in_flight: int) -> bool:
        if in_flight < self._ceiling:
            # What a past burst earned is not kept for the next.
            self._ceiling = min(self._ceiling, max(self._least, 4 * in_flight))
            return True
        if self.timer is None:
            clocks = time.monotonic(), time.process_time()
            self.timer = asyncio.get_running_loop().call_later(_SAMPLE, self._judge, *clocks)
        return False

    def note_end(self) -> None:
        self._ended += self.timer is not None

    def _judge(self, began: float, cpu_before: float) -> None:
        self.timer, seconds = None, time.monotonic() - began
        growth = max(0, _SATURATED - (time.process_time() - cpu_before) / seconds)
        self._held_for += seconds
        if self._held_for >= _LONG_SAMPLE:
            if self._ended < self._ceiling * self._held_for / _SLOW_ATTEMPT:
                growth = 1  # or endpoints that keep the process busy would hold back slow ones
            self._ended, self._held_for = 0, 0.0
        self._ceiling += round(self._ceiling * growth)
        self._on_raised()
