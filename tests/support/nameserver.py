"""A DNS server on loopback, on the test's own loop."""

import asyncio
from typing import NamedTuple

from dnslib import AAAA, QTYPE, RCODE, RR, SOA, A, DNSRecord


class Query(NamedTuple):
    name: str  # in lower case, with no final dot, so the root is ""
    type: str  # such as "A"


class Nameserver(asyncio.DatagramProtocol):
    """Answers for the names given to `point`, and NXDOMAIN for the rest.

    Each knob may be changed at any time:

    - ``delay``: seconds before every answer;
    - ``silent``: answer nothing at all, as a dead resolver;
    - ``slow``: name -> seconds before its answer;
    - ``dead``: names that get no answer, as in a dead zone;
    - ``servfail``: names that get SERVFAIL.

    Wherever a name is expected, ``"*.zone.test"`` covers all below it, and ``"*"`` every name.
    The last three knobs also take a (name, type) pair, such as ``("a.test", "AAAA")``.
    """

    def __init__(self):
        self.queries = []
        self.delay = 0
        self.silent = False
        self.slow = {}
        self.dead = set()
        self.servfail = set()
        self._records = {}

    @classmethod
    async def start(cls, port=0):
        loop = asyncio.get_running_loop()
        transport, self = await loop.create_datagram_endpoint(cls, local_addr=("127.0.0.1", port))
        self._transport = transport
        self.port = transport.get_extra_info("sockname")[1]
        self.address = f"127.0.0.1:{self.port}"
        return self

    def point(self, name, *ips, ttl=3600):
        """Replace the name's addresses. With none, the name exists but has no address."""
        self._records[name.lower()] = (ips, ttl)

    def forget(self, name):
        del self._records[name.lower()]

    def close(self):
        """Stop listening. The result may be awaited, to let the socket go."""
        self._transport.abort()
        return self._gone

    def connection_made(self, transport):
        self._gone = asyncio.get_running_loop().create_future()

    def connection_lost(self, error):
        if not self._gone.done():
            self._gone.set_result(None)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.close()

    def datagram_received(self, data, sender):
        request = DNSRecord.parse(data)
        query = Query(str(request.q.qname).lower().rstrip("."), QTYPE[request.q.qtype])
        self.queries.append(query)
        if self.silent or _match(query, self.dead):
            return
        packet = self._answer(request, query).pack()
        if delay := self.slow.get(_match(query, self.slow), self.delay):
            asyncio.get_running_loop().call_later(delay, self._send, packet, sender)
        else:
            self._send(packet, sender)

    def _answer(self, request, query):
        reply = request.reply()
        if _match(query, self.servfail):
            reply.header.rcode = RCODE.SERVFAIL
            return reply
        known = _match(query, self._records)
        ips, ttl = self._records.get(known, ((), 3600))
        for ip in ips:
            kind = AAAA if ":" in ip else A
            if kind.__name__ == query.type:
                reply.add_answer(RR(request.q.qname, request.q.qtype, rdata=kind(ip), ttl=ttl))
        if not reply.rr:
            reply.header.rcode = RCODE.NOERROR if known else RCODE.NXDOMAIN
            # The SOA record invites the client to cache this negative answer.
            soa = SOA("ns.test", "admin.test", (1, ttl, ttl, ttl, ttl))
            reply.add_auth(RR("test", QTYPE.SOA, rdata=soa, ttl=ttl))
        return reply

    def _send(self, packet, sender):
        if not self._transport.is_closing():
            self._transport.sendto(packet, sender)


def _match(query, keys):
    """The most specific of the keys that covers the query."""
    labels = query.name.split(".")
    names = [query.name, *(".".join(["*", *labels[n + 1 :]]) for n in range(len(labels)))]
    return next((key for name in names for key in ((name, query.type), name) if key in keys), None)
