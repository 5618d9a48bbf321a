"""A TLS receiver and a name server in a process of their own, cheap enough not to be the limit.

A path's first part chooses the answer: ``/ok``, ``/half`` (every other request fails) or ``/hang``.
"""

import asyncio
import multiprocessing
import re
import socket
import ssl
import struct
import time

import trustme
import uvloop

ZONE = "bench.test"
MOST_LATENCIES = 100_000

_LENGTH = re.compile(rb"\r\nContent-Length: (\d+)")
_STAMP = re.compile(rb'"stamp":([0-9.]+)')
_ANSWERS = [b"HTTP/1.1 %d X\r\nContent-Length: 2\r\n\r\nok" % status for status in (200, 500)]


class Outside:
    def __init__(self, ca_file, dns_delay=0.0):
        self.dns_delay = dns_delay
        self._counts = multiprocessing.RawArray("q", 3)  # answered, latencies, handshakes
        self._latencies = multiprocessing.RawArray("d", MOST_LATENCIES)
        listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
        dns = socket.socket(type=socket.SOCK_DGRAM)
        dns.bind(("127.0.0.1", 0))
        self.port, self.dns_port = listener.getsockname()[1], dns.getsockname()[1]
        ca = trustme.CA()
        ca.cert_pem.write_to_path(ca_file)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        ca.issue_cert(f"*.{ZONE}").configure_cert(tls)
        self._process = multiprocessing.get_context("fork").Process(
            target=lambda: uvloop.run(self._serve(listener, dns, tls)), daemon=True
        )
        self._process.start()
        listener.close()
        dns.close()

    def url(self, number, behaviour="ok", hosts=50):
        return f"https://h{number % hosts}.{ZONE}:{self.port}/{behaviour}/{number}"

    @property
    def answered(self):
        return self._counts[0]

    @property
    def handshakes(self):
        return self._counts[2]

    def note_handshake(self):
        self._counts[2] += 1

    def latencies(self):
        """Seconds from each event's ``stamp`` to its arrival."""
        return self._latencies[: self._counts[1]]

    def close(self):
        self._process.kill()
        self._process.join()

    def answer(self, head, body_start):
        if head.startswith(b"POST /hang"):
            return b""
        counts = self._counts
        counts[0] += 1
        if (stamp := _STAMP.search(body_start)) and counts[1] < MOST_LATENCIES:
            self._latencies[counts[1]] = time.monotonic() - float(stamp[1])
            counts[1] += 1
        return _ANSWERS[counts[0] % 2 if head.startswith(b"POST /half") else 0]

    async def _serve(self, listener, dns, tls):
        loop = asyncio.get_running_loop()
        await loop.create_server(lambda: _Connection(self), sock=listener, ssl=tls, backlog=4096)
        await loop.create_datagram_endpoint(lambda: _Names(self.dns_delay), sock=dns)
        await asyncio.sleep(3600)


class _Connection(asyncio.Protocol):
    """Knows that its only client sends one request at a time, with a length."""

    def __init__(self, outside):
        self.outside, self.start, self.missing = outside, b"", None

    def connection_made(self, transport):
        self.transport = transport
        self.outside.note_handshake()

    def data_received(self, data):
        if self.missing is None:
            self.start += data
            if (end := self.start.find(b"\r\n\r\n")) < 0:
                return
            self.body_at = end + 4
            self.missing = self.body_at + int(_LENGTH.search(self.start)[1]) - len(self.start)
        else:
            self.missing -= len(data)
        if self.missing <= 0:
            body_start = self.start[self.body_at : self.body_at + 160]
            self.transport.write(self.outside.answer(self.start, body_start))
            self.start, self.missing = b"", None


class _Names(asyncio.DatagramProtocol):
    """Every name has the address 127.0.0.1 and no other record."""

    def __init__(self, delay):
        self.delay = delay

    def connection_made(self, transport):
        self.transport = transport

    def datagram_received(self, packet, client):
        question = packet[12 : packet.index(b"\0", 12) + 5]
        wants_ipv4 = question.endswith(b"\0\1\0\1")
        record = b"\xc0\x0c" + struct.pack("!HHIH4B", 1, 1, 60, 4, 127, 0, 0, 1)
        reply = packet[:2] + struct.pack("!5H", 0x8180, 1, wants_ipv4, 0, 0) + question
        reply += record * wants_ipv4
        if self.delay:
            asyncio.get_running_loop().call_later(self.delay, self.transport.sendto, reply, client)
        else:
            self.transport.sendto(reply, client)
