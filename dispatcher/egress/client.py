"""One attempt: resolve, vet every address, pin, POST."""

from asyncio import CancelledError
from time import monotonic

from dispatcher.config import NetworkConfig
from dispatcher.egress import guard, replies
from dispatcher.egress.channels import LOOKUP_LIMIT
from dispatcher.egress.connection import OnStatus
from dispatcher.egress.pool import Pool, tls_context
from dispatcher.egress.request import Target
from dispatcher.egress.resolver import Answer, Resolver
from dispatcher.errors import UrlRefused
from dispatcher.model import Reply


class Egress:
    """Make it inside the running loop."""

    def __init__(self, network: NetworkConfig, *, max_sockets: int) -> None:
        self._network = network
        self._pool = Pool(tls_context(network.ca_file), max_sockets)
        self._resolver = Resolver(network.nameservers)

    async def check(self, target: Target, workspace_id: str) -> None:
        """Look the host up anew and vet it. Raises UrlRefused, or Unavailable for our own fault."""
        guard.vet_scheme(self._network, target.tls)
        answer = await self._resolver.resolve(target, monotonic() + LOOKUP_LIMIT)
        self._vet(target, workspace_id, answer)

    async def post(
        self,
        target: Target,
        workspace_id: str,
        headers: bytes,
        body: bytes,
        timeout: float,
        on_status: OnStatus | None = None,
    ) -> Reply:
        """Send once, within ``timeout`` seconds. Raises only Unavailable, for our own fault.

        ``headers`` are whole lines, already validated. ``on_status`` is told a status that comes
        ahead of the end of its body.
        """
        now = monotonic()
        deadline = now + timeout
        try:
            guard.vet_scheme(self._network, target.tls)
            answer = self._resolver.recent(target, now)
            if answer is None:
                answer = await self._resolver.resolve(target, deadline)
            self._vet(target, workspace_id, answer)
        except UrlRefused as refusal:
            return replies.failure(refusal.code, refusal.message, refusal.hint)

        connection = self._pool.take(target.origin, answer.addresses)
        while True:
            reused = connection is not None
            if connection is None:
                try:
                    connection = await self._pool.connect(target, answer.addresses, deadline)
                except OSError as error:
                    return replies.connect_failure(error)
            waiter = connection.send(target.request(headers, body), deadline, on_status)
            try:
                reply = await waiter
            except CancelledError:
                if waiter.cancelled():  # otherwise it may already carry another request
                    connection.close()
                raise
            # A server may close a kept-alive connection just as we write to it.
            if reply.status or not reused or connection.received or reply.error_code == "timeout":
                return reply
            connection = None

    def _vet(self, target: Target, workspace_id: str, answer: Answer) -> None:
        rules = (workspace_id if workspace_id in self._network.allow_for else None, target.tls)
        if rules in answer.vetted:
            return
        if not answer.addresses:
            message = f"the host {target.host} cannot be resolved: {answer.problem}"
            raise UrlRefused(message, code="url_unresolvable")
        guard.vet_addresses(self._network, answer.addresses, workspace_id, target.tls)
        answer.vetted.add(rules)

    async def close(self) -> None:
        """Close every socket. Attempts still under way raise Unavailable."""
        self._resolver.close()
        await self._pool.close()
