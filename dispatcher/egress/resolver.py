"""Names to addresses, asked anew for every burst of attempts, whatever the TTL."""

import socket
from collections import OrderedDict
from collections.abc import Iterable
from itertools import chain, zip_longest
from time import monotonic
from typing import TypeVar

from aiodns import error as dns
from msgspec import Struct
from pycares import QUERY_TYPE_A, QUERY_TYPE_AAAA, QUERY_TYPE_NS

from dispatcher.config import Nameserver
from dispatcher.egress.channels import LOOKUP_LIMIT, Channels
from dispatcher.egress.hosts import listed_addresses
from dispatcher.egress.inquiry import Inquiry
from dispatcher.egress.replies import own_fault, stopping
from dispatcher.egress.request import Target
from dispatcher.errors import Unavailable

SHARE_FOR = 0.1  # the longest that an answer serves new attempts

# Once one family's addresses are in, how long the other is awaited. IPv6 gets what RFC 8305 says,
# and IPv4 longer, since this machine may have no route for IPv6.
_FAMILIES = {QUERY_TYPE_A: 0.05, QUERY_TYPE_AAAA: 2.5}
_SUSPECT_AFTER = 0.5  # of silence, before the resolver itself is tested
_CONTROL_LIMIT = 1.5
_VERDICT_AFTER = 4.0

_NO_SUCH_RECORD = {None, dns.ARES_ENOTFOUND, dns.ARES_ENODATA, dns.ARES_EBADNAME}
_NO_REPLY = {dns.ARES_ETIMEOUT, dns.ARES_ECONNREFUSED, dns.ARES_ECANCELLED, dns.ARES_ENOMEM}

T = TypeVar("T")


class Answer(Struct):
    addresses: tuple[str, ...]  # in the order to try them
    expires: float = 0.0
    refresh_at: float = 0.0
    problem: str = ""  # why there are no addresses
    vetted: set[tuple[str | None, bool]] = set()  # the rules they have passed, noted by the client


Lookup = Inquiry[Answer | None]  # None: no reply came


class Resolver:
    def __init__(self, nameservers: Iterable[Nameserver]) -> None:
        servers = [str(server) for server in nameservers]
        self._use_hosts_file = not servers
        self._channels = Channels(servers)
        self._answers: OrderedDict[str, Answer] = OrderedDict()  # oldest first
        self._lookups: dict[str, Lookup] = {}
        self._control: Inquiry[bool] | None = None
        self._closed = False

    def recent(self, target: Target, now: float) -> Answer | None:
        """An answer that may still be shared. Near its end, the next one is fetched meanwhile."""
        answer = self._answers.get(target.host)
        if answer is None or now >= answer.expires:
            return None
        if now >= answer.refresh_at:
            self._join_lookup(target.host)
        return answer

    async def resolve(self, target: Target, deadline: float) -> Answer:
        """Ask now, or join a lookup under way. Raises Unavailable if the resolver is dead."""
        host, began = target.host, monotonic()
        addresses = target.fixed_addresses
        if not addresses and self._use_hosts_file:
            addresses = listed_addresses(host)
        if addresses:
            return self._share(host, Answer(addresses, began + SHARE_FOR, began + SHARE_FOR))

        lookup = self._join_lookup(host)
        answer = await self._result(lookup, began + min(_SUSPECT_AFTER, (deadline - began) / 4))
        if answer is None:
            # A dead zone and a dead resolver look alike, so ask what no customer can silence.
            control = self._join_control(began)
            answer = await self._result(lookup, min(deadline, began + _VERDICT_AFTER))
            if answer is None and not await self._result(control, deadline):
                raise _why_no_reply()
            answer = await self._result(lookup, deadline)
        if (answer is None or answer.expires <= began) and monotonic() < deadline:
            # The lookup that we joined began long before us, or while the resolver was down.
            answer = await self._result(self._join_lookup(host), deadline)
        return answer or Answer((), problem="its name servers did not answer in time")

    async def _result(self, inquiry: Inquiry[T], until: float) -> T | None:
        await inquiry.wait(until)
        if self._closed:
            raise stopping()
        return inquiry.result

    def _join_lookup(self, host: str) -> Lookup:
        if self._closed:
            raise stopping()
        lookup = self._lookups.get(host)
        if lookup is None:
            lookup = Inquiry(self._channels, host, _FAMILIES, LOOKUP_LIMIT, self._conclude)
            self._lookups[host] = lookup
        return lookup

    def _conclude(self, lookup: Lookup) -> Answer | None:
        host, now = lookup.name, monotonic()
        del self._lookups[host]
        expires = (lookup.obtained or now) + SHARE_FOR
        # Families alternate, so that one with no route costs a single try.
        in_turn = chain.from_iterable(zip_longest(*lookup.addresses.values()))
        if addresses := tuple(dict.fromkeys(filter(None, in_turn))):
            lead = min(2 * (now - lookup.began) + 0.005, SHARE_FOR / 2)
            return self._share(host, Answer(addresses, expires, expires - lead))
        codes = set(lookup.codes.values())
        if codes & _NO_REPLY and dns.ARES_ENOTFOUND not in codes:
            return None
        missing = codes <= _NO_SUCH_RECORD or dns.ARES_ENOTFOUND in codes
        problem = "it has no address in DNS" if missing else "its name servers reported a failure"
        return self._share(host, Answer((), expires, expires, problem))

    def _share(self, host: str, answer: Answer) -> Answer:
        answers, now = self._answers, monotonic()
        answers.pop(host, None)
        while answers and next(iter(answers.values())).expires <= now:
            answers.popitem(last=False)
        answers[host] = answer
        return answer

    def _join_control(self, asked_at: float) -> Inquiry[bool]:
        """Every resolver knows the root's servers, and even a refusal shows that it is there."""
        last, old = self._control, max(asked_at, monotonic() - _SUSPECT_AFTER / 2)
        if last is not None and not (last.ended and last.began <= old):
            return last
        self._control = Inquiry(self._channels, ".", {QUERY_TYPE_NS: 0}, _CONTROL_LIMIT, _replied)
        return self._control

    def close(self) -> None:
        self._closed = True
        for inquiry in filter(None, (self._control, *self._lookups.values())):
            inquiry.end()
        self._channels.close()


def _replied(control: Inquiry[bool]) -> bool:
    return _NO_REPLY.isdisjoint(control.codes.values())


def _why_no_reply() -> Unavailable:
    try:
        socket.socket(type=socket.SOCK_DGRAM).close()  # c-ares does not say when this fails
    except OSError as error:
        if fault := own_fault(error):
            return fault
    return Unavailable(
        "the DNS resolver does not answer",
        hint="Check network.nameservers, or /etc/resolv.conf if that is empty.",
    )
