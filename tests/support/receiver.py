"""A webhook receiver on loopback, on the test's own loop. It records all that it is sent."""

import asyncio
import functools
import inspect
import json
import ssl
import time
import weakref
from collections.abc import Mapping
from dataclasses import dataclass

from aiohttp import web


@dataclass
class Request:
    method: str
    path: str  # with the query, as it was sent
    headers: Mapping[str, str]  # case-insensitive
    body: bytes
    time: float  # of arrival, by time.time()
    monotonic: float  # the same, by time.monotonic()
    status: int | None = None  # None until it is answered

    def json(self):
        return json.loads(self.body)


def server_tls(ca, *names, **certificate_options):
    """A server's context, with a certificate from a trustme.CA."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert(*names, **certificate_options).configure_cert(context)
    return context


def _tls_for(ca, names):
    context = server_tls(ca, *names)
    issue = functools.cache(lambda name: server_tls(ca, name))

    def choose_certificate(connection, name, _):
        # OpenSSL lets no wildcard cover a top-level domain, so such names get their own.
        if name and name.count(".") == 1 and f"*.{name.partition('.')[2]}" in names:
            connection.context = issue(name)

    context.sni_callback = choose_certificate
    return context


class Receiver:
    """Answers 200 until ``respond`` is replaced.

    ``respond`` takes a `Request` and returns a status, or (status, headers, body). If it is
    async, it is cancelled when the sender hangs up. ``connections`` counts all ever accepted.
    """

    def __init__(self):
        self.respond = lambda request: 200
        self.requests = []
        self.connections = 0
        self.in_flight = 0
        self.peak_in_flight = 0
        self._changed = asyncio.Event()
        self._handlers = weakref.WeakSet()
        self._errors = []

    @classmethod
    async def start(cls, host="127.0.0.1", port=0, ca=None, names=("*.test", "localhost")):
        self = cls()
        self._http = web.Server(self._handle, handler_cancellation=True, access_log=None)
        tls = _tls_for(ca, (*names, host)) if ca else None
        self._server = await asyncio.get_running_loop().create_server(
            self._accept, host, port, ssl=tls, backlog=2048
        )
        self.scheme = "https" if ca else "http"
        self.host = host
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    def url(self, path="/", host=None):
        host = host or self.host
        return f"{self.scheme}://{f'[{host}]' if ':' in host else host}:{self.port}{path}"

    async def wait_for(self, goal, timeout=10):
        """Return the requests once ``goal`` of them have arrived, or once ``goal`` is true.

        A predicate takes the list of requests, or nothing. It is tried after each arrival and
        each answer.
        """

        def reached():
            if not callable(goal):
                return len(self.requests) >= goal
            return goal(self.requests) if takes_requests else goal()

        takes_requests = callable(goal) and inspect.signature(goal).parameters
        try:
            async with asyncio.timeout(timeout):
                while not (self._errors or reached()):
                    self._changed.clear()
                    await self._changed.wait()
        except TimeoutError:
            got = len(self.requests)
            raise TimeoutError(f"waited {timeout} s for {goal}; {got} requests came") from None
        self._raise_errors()
        return self.requests

    def hang_up(self):
        """Drop every open connection, and go on listening."""
        for connection in self._http.connections:
            if connection.transport is not None:
                connection.transport.abort()

    async def close(self):
        self._server.close()
        while self._http.connections:
            self.hang_up()
            await asyncio.sleep(0)
        handlers = list(self._handlers)
        for handler in handlers:
            handler.cancel()
        await asyncio.gather(*handlers, return_exceptions=True)
        await asyncio.sleep(0)
        self._raise_errors()

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.close()

    def _raise_errors(self):
        """What ``respond`` raised, such as a failed assertion, fails the test."""
        errors, self._errors = self._errors, []
        if errors:
            raise errors[0]

    def _accept(self):
        self.connections += 1
        return self._http()

    async def _handle(self, raw):
        self._handlers.add(asyncio.current_task())
        body = await raw.content.read()
        request = Request(
            raw.method, raw.raw_path, raw.headers, body, time.time(), time.monotonic()
        )
        self.requests.append(request)
        self.in_flight += 1
        self.peak_in_flight = max(self.peak_in_flight, self.in_flight)
        self._changed.set()
        try:
            answer = self.respond(request)
            if inspect.isawaitable(answer):
                answer = await answer
            request.status, headers, body = (answer, {}, b"") if isinstance(answer, int) else answer
        except Exception as error:
            self._errors.append(error)
            return web.Response(status=500)
        finally:
            self.in_flight -= 1
            self._changed.set()
        body = body.encode() if isinstance(body, str) else body
        return web.Response(status=request.status, headers=headers, body=body)
