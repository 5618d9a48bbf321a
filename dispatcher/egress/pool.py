"""Opens connections to vetted addresses, and keeps idle ones while there is room."""

import asyncio
import ssl
from collections import OrderedDict, deque
from pathlib import Path
from time import monotonic

from dispatcher.egress import replies
from dispatcher.egress.connection import Connection
from dispatcher.egress.request import Target
from dispatcher.errors import ConfigError

STAGGER = 0.25  # before the next address joins the race, as in RFC 8305
RACERS_PER_ATTEMPT = 3
EXTRA_SOCKETS = 32  # for all races together, beyond one for each attempt


def tls_context(ca_file: Path | None) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.set_alpn_protocols(["http/1.1"])
    # Python 3.13 changed both defaults; a receiver must not break when Python is upgraded.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.options |= ssl.OP_NO_RENEGOTIATION
    if ca_file is not None:
        try:
            context.load_verify_locations(ca_file)
        except OSError as error:
            reason = "not PEM certificates" if isinstance(error, ssl.SSLError) else error.strerror
            raise ConfigError(f"network.ca_file: cannot load {ca_file}: {reason}") from None
    return context


class Pool:
    def __init__(self, tls: ssl.SSLContext, max_sockets: int) -> None:
        self._tls = tls
        self._max_sockets = max_sockets
        self._open: set[Connection] = set()
        self._idle: OrderedDict[Connection, None] = OrderedDict()  # longest idle first
        self._idle_at: dict[str, dict[Connection, None]] = {}  # the same, by origin
        self._dials: set[asyncio.Task[Connection]] = set()
        self._races = 0
        self._closed = False

    def take(self, origin: str, addresses: tuple[str, ...]) -> Connection | None:
        """The origin's most recently used connection to one of the addresses."""
        while idle := self._idle_at.get(origin):
            connection = idle.popitem()[0]
            del self._idle[connection]
            if connection.address in addresses:
                return connection
            connection.close()
        return None

    def _keep(self, connection: Connection) -> None:
        self._idle[connection] = None
        self._idle_at.setdefault(connection.origin, {})[connection] = None
        self._make_room()

    def _make_room(self) -> None:
        """Busy ones count too: under load all are idle for an instant, and none should go."""
        while self._idle and len(self._open) > self._max_sockets:
            next(iter(self._idle)).close()

    def _forget(self, connection: Connection) -> None:
        self._open.discard(connection)
        self._idle.pop(connection, None)
        if (idle := self._idle_at.get(connection.origin)) is not None:
            idle.pop(connection, None)
            if not idle:
                del self._idle_at[connection.origin]

    async def connect(
        self, target: Target, addresses: tuple[str, ...], deadline: float
    ) -> Connection:
        """Race the addresses, TLS included. Raises the most telling OSError, or Unavailable."""
        untried = deque(addresses)
        turn = max((deadline - monotonic()) / len(addresses), STAGGER)
        racing: dict[asyncio.Task[Connection], float] = {}  # with the end of each one's turn
        errors: list[OSError] = []
        self._races += 1
        try:
            while (untried or racing) and (now := monotonic()) < deadline:
                if self._closed:
                    break
                has_room = not racing or (
                    len(racing) < RACERS_PER_ATTEMPT
                    and len(self._dials) - self._races < EXTRA_SOCKETS
                )
                if untried and not has_room and racing[oldest := next(iter(racing))] <= now:
                    del racing[oldest]
                    self._abandon(oldest)
                    errors.append(TimeoutError())
                    has_room = True
                if untried and has_room:
                    dial = asyncio.create_task(self._dial(target, untried.popleft(), deadline))
                    self._dials.add(dial)
                    racing[dial] = now + turn
                wait = min(STAGGER, deadline - now) if untried else deadline - now
                done, _ = await asyncio.wait(
                    racing, timeout=wait + 0.001, return_when=asyncio.FIRST_COMPLETED
                )
                for dial in done:
                    del racing[dial]
                    self._dials.discard(dial)
                    try:
                        return dial.result()
                    except OSError as error:
                        errors.append(error)
                    except asyncio.CancelledError:
                        raise replies.stopping() from None
            if self._closed:
                raise replies.stopping()
            if untried or racing:
                errors.append(TimeoutError())
        finally:
            self._races -= 1
            for dial in racing:
                self._abandon(dial)
        if fault := next(filter(None, map(replies.own_fault, errors)), None):
            self._close_idle()  # their descriptors are better spent on the next try
            raise fault
        raise min(errors, key=_vagueness)

    async def _dial(self, target: Target, address: str, deadline: float) -> Connection:
        connection = Connection(target.origin, address, self._keep, self._forget)
        self._open.add(connection)
        self._make_room()
        try:
            await asyncio.get_running_loop().create_connection(
                lambda: connection,
                address,
                target.port,
                ssl=self._tls if target.tls else None,
                server_hostname=target.host if target.tls else None,
                # Later than the deadline, which is the race's to enforce.
                ssl_handshake_timeout=max(deadline - monotonic(), 0) + 1 if target.tls else None,
            )
        except BaseException:
            connection.close()
            raise
        return connection

    def _abandon(self, dial: asyncio.Task[Connection]) -> None:
        self._dials.discard(dial)
        dial.cancel()
        dial.add_done_callback(_close_if_connected)

    def _close_idle(self) -> None:
        for connection in list(self._idle):
            connection.close()

    async def close(self) -> None:
        self._closed = True
        for dial in self._dials:
            dial.cancel()
        for connection in list(self._open):
            connection.close(replies.stopping())
        await asyncio.gather(*self._dials, return_exceptions=True)
        await asyncio.sleep(0)  # aborted transports let go of their sockets on the next turn


def _close_if_connected(dial: asyncio.Task[Connection]) -> None:
    if not dial.cancelled() and dial.exception() is None:
        dial.result().close()


def _vagueness(error: OSError) -> int:
    """An address that got as far as TLS says more than one with no route."""
    kinds = (ssl.SSLError, TimeoutError, ConnectionError, OSError)
    return next(rank for rank, kind in enumerate(kinds) if isinstance(error, kind))
