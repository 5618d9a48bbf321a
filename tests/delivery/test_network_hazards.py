"""What HTTP and DNS libraries do by default, and the daemon must not."""

import re
from pathlib import Path

import psutil
import pytest

from dispatcher.egress import client
from dispatcher.egress.connection import Connection
from tests.support import hostile
from tests.support.receiver import server_tls
from tests.support.site import until
from tests.support.tools import missing, require_program

FLOODS = {
    "stray responses": hostile.answers(
        hostile.EMPTY_OK, then=hostile.repeat(hostile.EMPTY_OK * 50_000)
    ),
    "endless body": hostile.CASES["endless body"].script,
}


def peak_kilobytes(pid):
    status = Path(f"/proc/{pid}/status")
    if not status.exists():
        missing("/proc")
    return int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1])


@pytest.mark.parametrize("flood", FLOODS)
async def test_a_flood_is_cut_off_before_it_takes_memory(site, receiver, flood):
    server = await hostile.ScriptedServer.start(FLOODS[flood], server_tls(site.ca, hostile.NAME))
    site.closing.push_async_callback(server.close)
    pid = (await site.spawn()).pid
    warm_up = await site.add_endpoint(receiver, "other")
    await site.api("POST", f"/api/webhooks/{warm_up['id']}/test")
    endpoint = await site.add_endpoint(server.url())
    before = peak_kilobytes(pid)
    for count in range(1, 6):
        site.publish()
        await site.wait_for_deliveries(endpoint, count, status="delivered")
        await server.until_all_closed(30)
    assert len(server.requests) == 5
    assert peak_kilobytes(pid) - before < 16_000


async def test_a_timeout_is_not_rounded_up_to_a_second(site, receiver, monkeypatch):
    site.configure(profiles={"standard": {"timeout": "5200ms"}})
    await site.start()
    await site.add_endpoint(receiver)
    began, timers, monotonic, send = [], [], client.monotonic, Connection.send

    def note_the_timer(connection, *args):
        waiter = send(connection, *args)
        timers.append(connection._timer_at)
        return waiter

    monkeypatch.setattr(client, "monotonic", lambda: began.append(monotonic()) or began[-1])
    monkeypatch.setattr(Connection, "send", note_the_timer)
    site.publish()
    await site.settle()
    assert timers == [began[0] + 5.2]


async def test_a_lookup_connects_to_none_of_the_addresses(site):
    """getaddrinfo would, to sort them, before any had been vetted."""
    require_program("strace")
    site.dns.point("blocked.test", "127.0.0.2", "127.0.0.3")
    trace = site.folder / "trace"
    tracer = await site.spawn("strace", "-f", "--seccomp-bpf", "-e", "trace=connect", "-o", trace)
    (daemon,) = psutil.Process(tracer.pid).children()
    try:
        wanted = {"workspaceId": "acme", "url": "https://blocked.test/"}
        answer = await site.request("POST", "/api/webhooks", wanted)
    finally:
        daemon.terminate()
        await until(lambda: tracer.returncode is not None, 30)
    assert answer.body["code"] == "url_private_address"
    # The name server's, which shows that the trace works.
    assert set(re.findall(r'inet_addr\("(.*?)"\)', trace.read_text())) == {"127.0.0.1"}
