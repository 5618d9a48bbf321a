"""DNS questions through c-ares, less its habits. Holds all undocumented use of aiodns.

Its cache cannot be turned off, so a channel is asked about each name once and then replaced.
After a few quick answers it resends every 250 ms and drops the replies to earlier sends, so a
question that stays open is also put to a patient channel: one that has had no answer to learn from.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import aiodns
import pycares

OnReply = Callable[[pycares.DNSResult | None, int | None], None]

LOOKUP_LIMIT = 5.0
_NAMES_PER_CHANNEL = 1000  # bounds the cache that nobody reads
_TIDY_DELAY = 0.004  # long enough for the attempt that used up a channel to be on its way


class Channel(aiodns.DNSResolver):
    """A resolver driven by the event loop, where aiodns would start a thread for each."""

    def __init__(self, nameservers: list[str], *, patient: bool) -> None:
        # Either way, c-ares does not give up before LOOKUP_LIMIT.
        timeout, tries = (LOOKUP_LIMIT, 1) if patient else (0.5, 6)
        super().__init__(nameservers, timeout=timeout, tries=tries)
        self.users = 0
        self._patient = patient
        self._names: set[str] = set()
        self._learned = False

    def is_fit_for(self, name: str) -> bool:
        if self._patient and self._learned:
            return False
        return name not in self._names and len(self._names) < _NAMES_PER_CHANNEL

    def ask(self, name: str, kind: int, on_reply: OnReply) -> None:
        """``on_reply`` gets the records or an error code, and may get that code twice."""
        self._names.add(name)
        try:
            self._channel.query(name, kind, callback=partial(self._on_result, on_reply))
        except pycares.AresError as error:
            on_reply(None, error.args[0])

    def _on_result(self, on_reply: OnReply, result: pycares.DNSResult, code: int | None) -> None:
        self._learned |= code not in (aiodns.error.ARES_ETIMEOUT, aiodns.error.ARES_ECANCELLED)
        on_reply(result, code)

    def _make_channel(self, **options: Any) -> tuple[bool, pycares.Channel]:
        return False, pycares.Channel(
            sock_state_cb=self._sock_state_cb, timeout=self._timeout, **options
        )

    def _sock_state_cb(self, fd: int, readable: bool, writable: bool) -> None:
        # aiodns goes on watching a TCP socket for room to write, which spins the loop.
        if not writable and fd in self._write_fds:
            self._write_fds.remove(fd)
            self.loop.remove_writer(fd)
        super()._sock_state_cb(fd, readable, writable)

    def destroy(self) -> None:
        self.cancel()  # closes the sockets here, rather than on the thread that frees the channel
        self._cleanup()


class Channels:
    def __init__(self, nameservers: list[str]) -> None:
        self._loop = asyncio.get_running_loop()
        self._nameservers = nameservers
        self._current: dict[bool, Channel] = {}  # by whether it is patient
        self._spare: Channel | None = None
        self._retired: list[Channel] = []
        self._tidying: asyncio.TimerHandle | None = None
        self._tidy()

    def borrow(self, name: str, patient: bool) -> Channel:
        channel = self._fit_for(name, patient)
        channel.users += 1
        return channel

    def give_back(self, borrowed: list[Channel]) -> None:
        for channel in borrowed:
            channel.users -= 1
            if not channel.users:
                channel.cancel()  # abandoned questions would keep a socket and a timer
        if self._tidying is None and (self._retired or self._spare is None):
            self._tidying = self._loop.call_later(_TIDY_DELAY, self._tidy)

    def _fit_for(self, name: str, patient: bool) -> Channel:
        old = self._current.get(patient)
        if old is not None and old.is_fit_for(name):
            return old
        if self._spare is not None and not patient:
            self._current[patient], self._spare = self._spare, None
        else:
            self._current[patient] = Channel(self._nameservers, patient=patient)
        if old is not None:
            self._retired.append(old)
        return self._current[patient]

    def _tidy(self) -> None:
        """Make and free channels while no attempt is waiting for that."""
        self._tidying = None
        for channel in [channel for channel in self._retired if not channel.users]:
            self._retired.remove(channel)
            channel.destroy()
        if self._spare is None:
            with suppress(pycares.AresError):  # the next lookup tries again
                self._spare = Channel(self._nameservers, patient=False)

    def close(self) -> None:
        if self._tidying is not None:
            self._tidying.cancel()
        for channel in filter(None, (self._spare, *self._current.values(), *self._retired)):
            channel.destroy()
        self._current, self._spare, self._retired = {}, None, []
