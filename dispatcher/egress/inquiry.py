"""The questions about one name, from the asking to the last reply that is worth waiting for."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Generic, TypeVar

from aiodns.error import ARES_ETIMEOUT
from pycares import AAAARecordData, ARecordData, AresError, DNSResult

from dispatcher.egress.channels import Channel, Channels

T = TypeVar("T")

_PATIENT_AFTER = 0.4
_ADDRESSES_PER_FAMILY = 64  # any more are neither vetted nor called


class Inquiry(Generic[T]):
    """Asks at once, and ends with ``result``. It is no task, which would take more loop turns.

    ``kinds`` maps each record type to how long the others are awaited once it has given addresses.
    Unlike getaddrinfo, this adds no search domain and keeps each response code.
    """

    def __init__(
        self,
        channels: Channels,
        name: str,
        kinds: Mapping[int, float],
        seconds: float,
        conclude: Callable[["Inquiry[T]"], T],
    ) -> None:
        self._channels, self._kinds, self._conclude = channels, kinds, conclude
        self._loop = asyncio.get_running_loop()
        self.name, self.began = name, monotonic()
        self.addresses: dict[int, list[str]] = {kind: [] for kind in kinds}
        self.obtained: float | None = None  # when the first addresses came
        self.codes: dict[int, int | None] = {}  # c-ares's, or None for a reply with no error
        self.result: T | None = None
        self.ended = False
        self._ends_at = self.began + seconds
        self._borrowed: list[Channel] = []
        self._waiters: list[asyncio.Future[None]] = []
        self._timers = [self._loop.call_later(_PATIENT_AFTER, self._ask_again)]
        self._ask(patient=False)

    async def wait(self, until: float) -> None:
        while not self.ended and (left := until - monotonic()) > 0:
            waiter = self._loop.create_future()
            self._waiters.append(waiter)
            timer = self._loop.call_later(left + 0.001, _wake, waiter)  # uvloop rounds to 1 ms
            try:
                await waiter
            finally:
                timer.cancel()

    def end(self) -> None:
        """Questions that are still open count as timed out."""
        if self.ended:
            return
        self.ended = True
        self.codes = dict.fromkeys(self._kinds, ARES_ETIMEOUT) | self.codes
        self.result = self._conclude(self)
        for waiter in self._waiters:
            _wake(waiter)
        for timer in self._timers:
            timer.cancel()
        self._timers.clear()  # which refer back to this
        self._channels.give_back(self._borrowed)

    def _ask(self, patient: bool) -> None:
        with suppress(AresError):  # no channel: the questions go unanswered, as by a dead resolver
            channel = self._channels.borrow(self.name, patient)
            self._borrowed.append(channel)
            for kind in self._kinds:
                if kind not in self.codes:
                    channel.ask(self.name, kind, partial(self._on_reply, kind))

    def _ask_again(self) -> None:
        self._end_in(self._ends_at - monotonic())
        self._ask(patient=True)

    def _on_reply(self, kind: int, reply: DNSResult | None, code: int | None) -> None:
        if self.ended or kind in self.codes:
            return
        self.codes[kind] = code
        records = (record.data for record in reply.answer) if reply and code is None else ()
        found = [data.addr for data in records if isinstance(data, ARecordData | AAAARecordData)]
        self.addresses[kind] = found[:_ADDRESSES_PER_FAMILY]
        if found and self.obtained is None:
            self.obtained = monotonic()
        if len(self.codes) == len(self._kinds):
            self._loop.call_soon(self.end)  # not from inside c-ares, which it calls
        elif found:
            self._end_in(self._kinds[kind])

    def _end_in(self, seconds: float) -> None:
        self._timers.append(self._loop.call_later(seconds + 0.001, self.end))


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)
