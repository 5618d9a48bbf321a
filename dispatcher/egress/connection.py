"""One HTTP/1.1 connection, read by aiohttp's parser. Holds all undocumented use of aiohttp."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any, cast

from aiohttp.http import HttpResponseParser, RawResponseMessage
from aiohttp.http_exceptions import HttpProcessingError, LineTooLong
from aiohttp.streams import StreamReader

from dispatcher.egress import replies
from dispatcher.model import Reply

IDLE_LIMIT = 50.0  # under the minute after which many load balancers drop a connection
BODY_GRACE = 0.5  # from the headers; the body only serves the excerpt and the next request
RESPONSE_BYTES = 64 * 1024  # all that is ever parsed for one request, 1xx responses included
INTERIM_RESPONSES = 16
# TLS buffers keep the size of the largest write, too much to hold on an idle connection.
REUSE_UP_TO_BYTES = 256 * 1024

OnStatus = Callable[[int], None]


class _NoFlowControl:
    """Stands in for the protocol that a body would pause. RESPONSE_BYTES bounds it instead."""

    def pause_reading(self) -> None:
        pass

    def resume_reading(self, resume_parser: bool = True) -> None:
        pass


class Connection(asyncio.Protocol):
    _transport: asyncio.Transport | None = None
    _waiter: asyncio.Future[Reply] | None = None
    _response: tuple[RawResponseMessage, StreamReader] | None = None
    _on_status: OnStatus | None = None
    _timer: asyncio.TimerHandle | None = None
    _timer_at = math.inf
    _deadline = math.inf
    _unfinished_head = b""
    _interim = 0
    _reusable = False
    _closed = False
    received = 0  # bytes, since the last request

    def __init__(
        self,
        origin: str,
        address: str,
        on_idle: Callable[["Connection"], None],
        on_closed: Callable[["Connection"], None],
    ) -> None:
        self.origin = origin
        self.address = address
        self._on_idle = on_idle
        self._on_closed = on_closed
        self._loop = asyncio.get_running_loop()
        self._parser = self._new_parser()

    def _new_parser(self) -> HttpResponseParser:
        return HttpResponseParser(
            cast(Any, _NoFlowControl()),
            self._loop,
            RESPONSE_BYTES,
            max_line_size=RESPONSE_BYTES // 2,
            max_field_size=RESPONSE_BYTES // 2,
            max_headers=256,
            read_until_eof=True,
            auto_decompress=False,
        )

    def send(
        self, request: bytes, deadline: float, on_status: OnStatus | None
    ) -> asyncio.Future[Reply]:
        """Write the request. A caller that cancels the future must close the connection."""
        waiter = self._waiter = self._loop.create_future()
        self.received = self._interim = 0
        self._on_status = on_status
        transport = self._transport
        if transport is None or transport.is_closing():
            self.connection_lost(None)
            return waiter
        self._reusable = len(request) <= REUSE_UP_TO_BYTES
        self._end_by(deadline)
        transport.write(request)
        return waiter

    def close(self, error: Exception | None = None) -> None:
        """Abort, since a polite TLS close waits on the peer. A waiting request gets the error."""
        waiter, self._waiter, self._response = self._waiter, None, None
        if error is not None and waiter is not None and not waiter.done():
            waiter.set_exception(error)
        if self._closed:
            return
        self._closed = True
        if self._timer is not None:
            self._timer.cancel()
        if self._transport is not None:
            self._transport.abort()
        self._timer = self._transport = None
        self._on_closed(self)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        if self._closed:
            cast(asyncio.Transport, transport).abort()
        else:
            self._transport = cast(asyncio.Transport, transport)

    def eof_received(self) -> None:
        self.connection_lost(None)

    def connection_lost(self, error: Exception | None) -> None:
        if self._response is None and (fault := replies.own_fault(error)):
            self.close(fault)
        else:
            self._break_off(replies.connection_failure(error))

    def data_received(self, data: bytes) -> None:
        if self._waiter is None:
            self.close()  # or these bytes would pass for the answer to the next request
            return
        room = RESPONSE_BYTES - self.received
        self.received += len(data)
        if len(data) >= room:
            data, self._reusable = data[:room], False
        try:
            messages = self._parser.feed_data(data)[0]
        except HttpProcessingError as error:
            self._response = self._response or self._salvage(self._unfinished_head + data)
            self._break_off(
                replies.oversized() if isinstance(error, LineTooLong) else replies.malformed()
            )
            return

        for message in messages:
            if self._response is not None:
                self._reusable = False  # a second answer to one request
            elif _is_final(message[0]):
                self._response = message
            else:
                self._interim += 1

        response = self._response
        if response is not None and response[1].is_eof():
            self._finish(self._reply(*response), self._reusable and self._is_clean(response[0]))
        elif self._interim > INTERIM_RESPONSES:
            sentence = "the server sent too many 1xx responses and no final one"
            self._break_off(replies.failure("bad_response", sentence))
        elif self.received >= RESPONSE_BYTES:
            self._break_off(replies.oversized())
        elif response is not None:
            self._end_by(min(self._deadline, monotonic() + BODY_GRACE))
            if on_status := self._on_status:
                self._on_status = None
                on_status(response[0].code)
        else:
            self._unfinished_head += data

    def _salvage(self, data: bytes) -> tuple[RawResponseMessage, StreamReader] | None:
        """The parser drops good headers that came in one read with a bad body: go line by line."""
        parser, response = self._new_parser(), None
        with suppress(HttpProcessingError):
            for line in data.splitlines(keepends=True):
                for message in parser.feed_data(line)[0]:
                    if response is None and _is_final(message[0]):
                        response = message
        return response

    def _is_clean(self, head: RawResponseMessage) -> bool:
        """Whether nothing of this exchange is left over, in either direction."""
        if head.should_close or head.code == 101 or self._transport is None:
            return False
        try:
            # Between messages, feed_eof changes nothing; within one it returns or raises.
            return self._parser.feed_eof() is None and not self._transport.get_write_buffer_size()
        except Exception:
            return False

    @staticmethod
    def _reply(head: RawResponseMessage, body: StreamReader) -> Reply:
        status = head.code
        if status < 100:
            return replies.malformed()
        reply = Reply(status)
        if body.total_bytes and not body.exception():
            reply.excerpt = (
                f"({head.compression} data)"
                if head.compression
                else replies.excerpt(body.read_nowait(), status)
            )
        if status >= 300 and (retry_after := head.headers.get("Retry-After")):
            reply.retry_after = replies.harmless(retry_after[:128])
        return reply

    def _break_off(self, failure: Reply) -> None:
        """End the request early. A status that has arrived stands."""
        self._finish(self._reply(*self._response) if self._response else failure, False)

    def _finish(self, reply: Reply, keep: bool) -> None:
        waiter = self._waiter
        self._waiter = self._response = self._on_status = None
        self._unfinished_head = b""
        if waiter is None or waiter.done():
            keep = False
        else:
            waiter.set_result(reply)
        if keep:
            self._end_by(monotonic() + IDLE_LIMIT)
            self._on_idle(self)
        else:
            self.close()

    def _end_by(self, deadline: float) -> None:
        """One timer serves many requests: it is set again only when it would ring too late."""
        self._deadline = deadline
        if deadline < self._timer_at:
            if self._timer is not None:
                self._timer.cancel()
            self._timer_at = deadline
            # uvloop rounds to milliseconds, and must not ring early.
            self._timer = self._loop.call_later(deadline - monotonic() + 0.001, self._ring)

    def _ring(self) -> None:
        self._timer, self._timer_at = None, math.inf
        if monotonic() < self._deadline:
            self._end_by(self._deadline)
        else:
            sentence = "the server did not respond in time; answer first, and do slow work later"
            self._break_off(replies.failure("timeout", sentence))


def _is_final(head: RawResponseMessage) -> bool:
    return head.code == 101 or not 100 <= head.code < 200
