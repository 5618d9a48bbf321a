"""Receivers that misbehave, on loopback, with the outcome that each should get."""

import asyncio
import gzip
import re
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

import trustme

from tests.support.receiver import server_tls

NAME = "hostile.test"
OK = b"HTTP/1.1 200 OK\r\n"
EMPTY_OK = OK + b"Content-Length: 0\r\n\r\n"
CHUNKED_OK = OK + b"Transfer-Encoding: chunked\r\n\r\n"
CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"


def response(status, body=b"", headers=b""):
    return b"HTTP/1.1 %d X\r\n%bContent-Length: %d\r\n\r\n%b" % (status, headers, len(body), body)


class Peer:
    """One accepted connection, for a script to drive."""

    def __init__(self, server, reader, writer):
        self.server = server
        self.reader = reader
        self.writer = writer

    async def request(self):
        head = await self.reader.readuntil(b"\r\n\r\n")
        length = int(re.search(rb"(?i)content-length: (\d+)", head)[1])
        self.server.requests.append(head + await self.reader.readexactly(length))

    async def send(self, data):
        self.writer.write(data)
        await self.writer.drain()

    async def until_closed(self):
        while await self.reader.read(65536):
            pass

    def reset(self):
        sock = self.writer.get_extra_info("socket")
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.writer.transport.abort()


class ScriptedServer:
    """Runs ``await script(peer)`` for each connection, then closes it.

    ``requests`` holds the bytes of each request read, and ``connections`` counts those that
    reached the script.
    """

    def __init__(self, script):
        self.script = script
        self.requests = []
        self.connections = 0
        self._tasks = set()

    @classmethod
    async def start(cls, script, tls=None, host="127.0.0.1", port=0):
        self = cls(script)
        self._server = await asyncio.start_server(self._serve, host, port, ssl=tls, backlog=1024)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    def url(self, path="/", host=NAME):
        return f"https://{host}:{self.port}{path}"

    @property
    def open_connections(self):
        return len(self._tasks)

    async def until_all_closed(self, timeout=5):
        """Wait for every script to end, as most do only when the sender lets go."""
        async with asyncio.timeout(timeout):
            while self._tasks:
                await asyncio.wait(self._tasks)

    async def close(self):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await self.until_all_closed()

    async def _serve(self, reader, writer):
        self.connections += 1
        task = asyncio.current_task()
        self._tasks.add(task)
        try:
            # uvloop raises RuntimeError for a write to a closed connection.
            with suppress(OSError, EOFError, RuntimeError, asyncio.CancelledError):
                await self.script(Peer(self, reader, writer))
        finally:
            self._tasks.discard(task)
            writer.transport.abort()


def answers(*pieces, then=Peer.until_closed):
    """A script that reads one request and sends each piece in a read of its own."""

    async def script(peer):
        await peer.request()
        for piece in pieces:
            await peer.send(piece)
            await asyncio.sleep(0.01)
        await then(peer)

    return script


def repeat(data, pause=0):
    async def script(peer):
        while True:
            await peer.send(data)
            await asyncio.sleep(pause)

    return script


async def hang_up(peer):
    pass


async def reset(peer):
    peer.reset()


async def _reset_after_first_bytes(peer):
    await peer.reader.read(1)
    peer.reset()


async def _answer_in_plain_text(peer):
    await peer.reader.read(1)
    await peer.send(response(400))
    await peer.until_closed()


async def _redirect(peer):
    location = b"Location: https://127.0.0.2:%d/\r\n" % peer.server.port
    await answers(response(307, headers=location))(peer)


def _valid(ca):
    return server_tls(ca, NAME)


def _expired(ca):
    return server_tls(ca, NAME, not_after=datetime(2020, 1, 1, tzinfo=UTC))


def _no_tls(ca):
    return None


class Case(NamedTuple):
    script: Callable
    outcome: int | str  # the status that stands, or else the error code
    tls: Callable = _valid


_BOMB = gzip.compress(bytes(10_000_000))
_HUGE_BODY = OK + b"Content-Length: 99999999999\r\n\r\n"

CASES = {
    "endless body": Case(answers(OK + b"\r\n", then=repeat(b"x" * 65536)), 200),
    "endless chunks": Case(answers(CHUNKED_OK, then=repeat(b"1\r\nx\r\n" * 1000)), 200),
    "endless trailers": Case(answers(CHUNKED_OK + b"0\r\n", then=repeat(b"A: b\r\n" * 99)), 200),
    "trickled body": Case(answers(_HUGE_BODY, then=repeat(b"x", 0.02)), 200),
    "missing body": Case(answers(_HUGE_BODY), 200),
    "compression bomb": Case(answers(response(500, _BOMB, b"Content-Encoding: gzip\r\n")), 500),
    "corrupt compression": Case(answers(response(200, b"x", b"Content-Encoding: gzip\r\n")), 200),
    "bad chunk with the headers": Case(answers(CHUNKED_OK + b"zz\r\n"), 200),
    "bad chunk later": Case(answers(CHUNKED_OK, b"zz\r\n"), 200),
    "body longer than declared": Case(answers(response(200, b"ok") + b"and more"), 200),
    "body on a 204": Case(answers(response(204, b"surprise")), 204),
    "two responses": Case(answers(response(500) + EMPTY_OK), 500),
    "binary body": Case(answers(response(500, b"\x00\xff\xfe\x1b[2J<script>")), 500),
    "upgrade": Case(answers(b"HTTP/1.1 101 X\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n"), 101),
    "redirect to a blocked address": Case(_redirect, 307),
    "silence": Case(answers(), "timeout"),
    "trickled headers": Case(answers(OK + b"A: ", then=repeat(b"a", 0.02)), "timeout"),
    "not http": Case(answers(b"SSH-2.0-OpenSSH_9.6\r\n"), "bad_response"),
    "status 000": Case(answers(b"HTTP/1.1 000 X\r\nContent-Length: 0\r\n\r\n"), "bad_response"),
    "malformed header": Case(answers(OK + b"Content-Length: many\r\n\r\n"), "bad_response"),
    "huge header": Case(answers(response(200, b"", b"A: %b\r\n" % (b"a" * 10**6))), "bad_response"),
    "endless headers": Case(answers(OK, then=repeat(b"A: b\r\n" * 100)), "bad_response"),
    "endless blank lines": Case(answers(then=repeat(b"\r\n" * 10_000)), "bad_response"),
    "1xx flood": Case(answers(then=repeat(CONTINUE * 10_000)), "bad_response"),
    "1xx drip": Case(answers(then=repeat(CONTINUE, 0.001)), "bad_response"),
    "reset on accept": Case(reset, "connection_closed", _no_tls),
    "reset in the handshake": Case(_reset_after_first_bytes, "connection_closed", _no_tls),
    "reset after the handshake": Case(reset, "connection_closed"),
    "reset after the request": Case(answers(then=reset), "connection_closed"),
    "reset in the headers": Case(answers(OK + b"Content-", then=reset), "connection_closed"),
    "reset in the body": Case(answers(_HUGE_BODY + b"x", then=reset), 200),
    "close without a response": Case(answers(then=hang_up), "connection_closed"),
    "stalled handshake": Case(Peer.until_closed, "timeout", _no_tls),
    "plain http on the port": Case(_answer_in_plain_text, "tls_error", _no_tls),
    "expired certificate": Case(answers(EMPTY_OK), "tls_certificate_expired", _expired),
    "certificate for another name": Case(
        answers(EMPTY_OK), "tls_wrong_host", lambda ca: server_tls(ca, "other.test")
    ),
    "unknown authority": Case(answers(EMPTY_OK), "tls_untrusted", lambda _: _valid(trustme.CA())),
}


async def start(case, ca):
    """Start the server of ``CASES[case]`` on 127.0.0.1, where `NAME` must point."""
    return await ScriptedServer.start(CASES[case].script, CASES[case].tls(ca))
