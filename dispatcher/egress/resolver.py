"""Names to addresses, asked anew for every burst of attempts, whatever the TTL."""

import asyncio
import socket
from collections import OrderedDict
from collections.abc import Coroutine, Iterable
from itertools import chain, zip_longest
from time import monotonic
from typing import Any, TypeVar

from aiodns import error as dns
from msgspec import Struct
from pycares import QUERY_TYPE_A, QUERY_TYPE_AAAA, QUERY_TYPE_NS, AAAARecordData, ARecordData

from dispatcher.config import Nameserver
from dispatcher.egress.channels import LOOKUP_LIMIT, Channels, Question
from dispatcher.egress.hosts import listed_addresses
from dispatcher.egress.replies import own_fault, stopping
from dispatcher.egress.request import Target
from dispatcher.errors import Unavailable

SHARE_FOR = 0.1  # the longest that an answer serves new attempts

_WAIT_FOR_IPV6 = 0.05  # once the IPv4 addresses are in, as in RFC 8305
_WAIT_FOR_IPV4 = 2.5  # longer, since this machine may have no route for IPv6
_SUSPECT_AFTER = 0.5  # of silence, before the resolver itself is tested
_CONTROL_LIMIT = 1.5
_VERDICT_AFTER = 4.0
_ADDRESSES_PER_FAMILY = 64  # any more are neither vetted nor called

_NO_SUCH_RECORD = {None, dns.ARES_ENOTFOUND, dns.ARES_ENODATA, dns.ARES_EBADNAME}
_NO_REPLY = {dns.ARES_ETIMEOUT, dns.ARES_ECONNREFUSED, dns.ARES_ECANCELLED, dns.ARES_ENOMEM}

T = TypeVar("T")


class Answer(Struct):
    addresses: tuple[str, ...]  # in the order to try them
    expires: float = 0.0
    refresh_at: float = 0.0
    problem: str = ""  # why there are no addresses
    vetted: set[tuple[str | None, bool]] = set()  # the rules they have passed, noted by the client


Lookup = asyncio.Task[Answer | None]  # None: no reply came


class Resolver:
    def __init__(self, nameservers: Iterable[Nameserver]) -> None:
        servers = [str(server) for server in nameservers]
        self._use_hosts_file = not servers
        self._channels = Channels(servers)
        self._answers: OrderedDict[str, Answer] = OrderedDict()  # oldest first
        self._lookups: dict[str, Lookup] = {}
        self._control: asyncio.Task[bool] | None = None
        self._control_began = 0.0
        self._tasks: set[asyncio.Task[Any]] = set()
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
        await _wait(lookup, began + min(_SUSPECT_AFTER, (deadline - began) / 4))
        if _outcome(lookup) is None:
            # A dead zone and a dead resolver look alike, so ask what no customer can silence.
            control = self._join_control(began)
            await _wait(lookup, min(deadline, began + _VERDICT_AFTER))
            if _outcome(lookup) is None:
                await _wait(control, deadline)
                if not (control.done() and not control.cancelled() and control.result()):
                    raise _why_no_reply()
                await _wait(lookup, deadline)
        answer = _outcome(lookup)
        if (answer is None or answer.expires <= began) and monotonic() < deadline:
            # The lookup that we joined began long before us, or while the resolver was down.
            lookup = self._join_lookup(host)
            await _wait(lookup, deadline)
            answer = _outcome(lookup)
        return answer or Answer((), problem="its name servers did not answer in time")

    def _join_lookup(self, host: str) -> Lookup:
        lookup = self._lookups.get(host)
        if lookup is None:
            lookup = self._lookups[host] = self._start(self._look_up(host))
        return lookup

    async def _look_up(self, host: str) -> Answer | None:
        began = monotonic()
        try:
            with self._channels.asking(host, QUERY_TYPE_A, QUERY_TYPE_AAAA) as questions:
                obtained = await _await_families(questions, began + LOOKUP_LIMIT)
        finally:
            del self._lookups[host]

        # Families alternate, so that one with no route costs a single try.
        in_turn = chain.from_iterable(zip_longest(*map(_addresses, questions)))
        addresses = tuple(dict.fromkeys(filter(None, in_turn)))
        expires = obtained + SHARE_FOR
        if addresses:
            lead = min(2 * (monotonic() - began) + 0.005, SHARE_FOR / 2)
            return self._share(host, Answer(addresses, expires, expires - lead))
        codes = set(map(_error_code, questions))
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

    def _join_control(self, asked_at: float) -> asyncio.Task[bool]:
        now = monotonic()
        is_old = self._control_began <= max(asked_at, now - _SUSPECT_AFTER / 2)
        if self._control is None or (self._control.done() and is_old):
            self._control, self._control_began = self._start(self._replies_at_all()), now
        return self._control

    async def _replies_at_all(self) -> bool:
        """Every resolver knows the root's servers, and even a refusal shows that it is there."""
        with self._channels.asking(".", QUERY_TYPE_NS) as (question,):
            await _wait(question, monotonic() + _CONTROL_LIMIT)
        return _error_code(question) not in _NO_REPLY

    def _start(self, work: Coroutine[None, None, T]) -> asyncio.Task[T]:
        if self._closed:
            work.close()
            raise stopping()
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def close(self) -> None:
        self._closed = True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._channels.close()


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


async def _wait(future: asyncio.Future[Any], until: float) -> None:
    """Wait without cancelling the future, which others may share."""
    while not future.done() and (left := until - monotonic()) > 0:
        await asyncio.wait([future], timeout=left + 0.001)  # uvloop rounds to milliseconds


def _outcome(lookup: Lookup) -> Answer | None:
    if lookup.cancelled():
        raise stopping()
    return lookup.result() if lookup.done() else None


async def _await_families(questions: list[Question], limit: float) -> float:
    """Wait for both, or for one and a while. Returns when the oldest address was obtained."""
    ipv4, ipv6 = questions
    await asyncio.wait(questions, timeout=limit - monotonic(), return_when=asyncio.FIRST_COMPLETED)
    first_reply = monotonic()
    if _addresses(ipv4):
        await _wait(ipv6, first_reply + _WAIT_FOR_IPV6)
    elif _addresses(ipv6):
        await _wait(ipv4, min(limit, first_reply + _WAIT_FOR_IPV4))
    else:
        await _wait(ipv6 if ipv4.done() else ipv4, limit)
        return monotonic()
    return first_reply


def _addresses(question: Question) -> list[str]:
    if not question.done() or question.cancelled() or question.exception():
        return []
    records = (record.data for record in question.result().answer)
    kinds = (ARecordData, AAAARecordData)
    return [data.addr for data in records if isinstance(data, kinds)][:_ADDRESSES_PER_FAMILY]


def _error_code(question: Question) -> int | None:
    if question.cancelled():
        return int(dns.ARES_ETIMEOUT)
    error = question.exception()
    return int(error.args[0]) if error else None
