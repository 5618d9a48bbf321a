import asyncio
import gc
import inspect
import socket

import psutil
import pytest

from dispatcher.config import NetworkConfig, convert_settings
from dispatcher.egress import Egress, parse_url
from tests.support.hostile import NAME, ScriptedServer
from tests.support.nameserver import Nameserver
from tests.support.receiver import Receiver, server_tls


class World:
    """Servers and clients that are closed with the test. All of *.test is 127.0.0.1."""

    def __init__(self, ca, folder, dns):
        self.ca = ca
        self.dns = dns
        self.ca_file = folder / "ca.pem"
        self.opened = [dns]
        ca.cert_pem.write_to_path(self.ca_file)
        dns.point("*.test", "127.0.0.1")
        self.configure()

    def own(self, thing):
        self.opened.append(thing)
        return thing

    def configure(self, max_sockets=50, **settings):
        defaults = {
            "allow": ["127.0.0.1/32"],
            "nameservers": [self.dns.address],
            "ca_file": str(self.ca_file),
        }
        network = convert_settings(defaults | settings, NetworkConfig)
        self.egress = self.own(Egress(network, max_sockets=max_sockets))

    async def receiver(self, **options):
        return self.own(await Receiver.start(**{"ca": self.ca} | options))

    async def scripted(self, script, tls=True, **options):
        context = server_tls(self.ca, NAME) if tls else None
        return self.own(await ScriptedServer.start(script, context, **options))

    def closed_port(self, host="127.0.0.1", port=0):
        """A port of ours that refuses connections."""
        sock = self.own(socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET))
        sock.bind((host, port))
        return sock.getsockname()[1]

    async def post(self, url, body=b"{}", *, headers=b"", workspace="acme", timeout=5):
        return await self.egress.post(parse_url(url), workspace, headers, body, timeout)

    async def check(self, url, workspace="acme"):
        await self.egress.check(parse_url(url), workspace)

    @staticmethod
    async def outlast_shared_answer():
        await asyncio.sleep(0.105)

    @staticmethod
    def descriptors():
        return psutil.Process().num_fds()

    async def until(self, condition):
        async with asyncio.timeout(5):
            while not condition():
                await asyncio.sleep(0.002)


@pytest.fixture
async def world(ca, tmp_path, monkeypatch):
    """Also fails a test that leaves a socket, a task or an unhandled error behind."""
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "none"))  # the system's roots load slowly
    errors = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context))
    world = World(ca, tmp_path, await Nameserver.start())
    # libuv opens a spare descriptor with its first stream.
    await (await Receiver.start()).close()
    before = world.descriptors() - 1  # less the name server's
    yield world
    for thing in reversed(world.opened):
        if inspect.isawaitable(closing := thing.close()):
            await closing
    await world.until(lambda: world.descriptors() <= before and len(asyncio.all_tasks()) == 1)
    gc.collect(1)
    assert errors == []
