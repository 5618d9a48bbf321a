"""A fresh event arrives while the trouble of others is still outstanding."""

import asyncio

import psutil
import pytest

from dispatcher.egress.resolver import SHARE_FOR
from tests.delivery.helpers import data_of, hang
from tests.support.site import until


@pytest.fixture
async def healthy(site):
    site.configure(profiles={"standard": {"timeout": "5m"}})  # so what hangs stays outstanding
    return await site.receiver()


async def add_workspaces(site, receiver, count, host="a.test"):
    """One endpoint each. Returns them by workspace."""
    names, made = [f"w{n}" for n in range(count)], []
    for start in range(0, count, 25):
        some = names[start : start + 25]
        made += await asyncio.gather(
            *(site.add_endpoint(receiver, x, host=host.format(x)) for x in some)
        )
    return dict(zip(names, made, strict=True))


def publish_to_each(site, workspaces, count):
    for workspace in workspaces:
        site.publish_many(range(count), workspace)


async def require_fresh_events_arrive(site, healthy):
    await site.add_endpoint(healthy, "fresh", host="fresh.test")
    for number in range(3):
        site.publish("fresh", data=number)
        await healthy.wait_for(number + 1)


async def test_beside_another_workspaces_backlog(site, receiver, healthy):
    engine = (await site.start()).engine
    endpoint = await site.add_endpoint(receiver, status="paused")
    site.publish_many(range(30_000))
    await site.settle()
    await site.api("POST", f"/api/webhooks/{endpoint['id']}/resume")
    await receiver.wait_for(100)
    await require_fresh_events_arrive(site, healthy)
    assert len(receiver.requests) < 15_000
    lane = engine.directory.by_id[endpoint["id"]]
    assert len(lane.window) < 1000  # memory does not follow the backlog


async def test_beside_100_healthy_endpoints_that_all_start_to_hang(site, receiver, healthy):
    site.configure(delivery={"max_in_flight": 200})
    await site.spawn()
    endpoints = await add_workspaces(site, receiver, 100)
    publish_to_each(site, endpoints, 3)
    await receiver.wait_for(300, timeout=30)
    receiver.respond = hang
    publish_to_each(site, endpoints, 20)
    await receiver.wait_for(lambda: receiver.in_flight >= 160, timeout=30)
    await require_fresh_events_arrive(site, healthy)
    assert receiver.in_flight >= 160


async def test_beside_more_hanging_endpoints_than_slots(site, receiver, healthy):
    receiver.respond = hang
    site.configure(delivery={"max_in_flight": 200})
    await site.spawn()
    endpoints = await add_workspaces(site, receiver, 220)
    await site.stop()
    publish_to_each(site, endpoints, 5)
    await site.spawn()
    await receiver.wait_for(60, timeout=30)
    await site.wait_for_deliveries(endpoints["w219"], 5)
    await require_fresh_events_arrive(site, healthy)
    assert 60 <= receiver.in_flight <= 100


async def test_beside_one_workspace_that_wants_every_slot(site, receiver, healthy):
    site.configure(delivery={"max_in_flight": 20})
    await site.start()
    for _ in range(30):
        await site.add_endpoint(receiver)
    site.publish()
    await site.settle()
    receiver.respond = hang
    site.publish_many(range(5))
    await receiver.wait_for(lambda: receiver.in_flight == 12)
    await require_fresh_events_arrive(site, healthy)
    assert receiver.in_flight == 12


async def test_beside_names_that_never_resolve(site, receiver, healthy):
    await site.spawn()
    endpoints = await add_workspaces(site, receiver, 20, host="{}.dead.test")
    site.dns.dead.add("*.dead.test")
    await asyncio.sleep(SHARE_FOR)
    site.dns.queries.clear()
    publish_to_each(site, endpoints, 25)
    await until(lambda: len({each.name for each in site.dns.queries}) >= 20)
    await require_fresh_events_arrive(site, healthy)
    assert not receiver.requests
    assert (await site.health()).status == 200


async def require_no_blame(site, endpoints, each_gets):
    for endpoint in endpoints:
        await site.wait_for_deliveries(endpoint, each_gets, status="delivered", attempts=1)
    assert not [line for line in site.logs if line["event"].endswith(" failed")]


async def test_1024_descriptors_are_enough_for_any_demand(site):
    receiver, release = await site.receiver(ca=None), asyncio.Event()

    async def respond(request):
        if request.json()["data"] >= 100:
            await release.wait()
        return 200

    receiver.respond = respond
    site.configure(
        network={"allow_http": True}, delivery={"concurrency": 100, "max_in_flight": 5000}
    )
    await site.spawn("sh", "-c", 'ulimit -n 1024 && exec "$@"', "sh")
    endpoints = await add_workspaces(site, receiver, 15)
    publish_to_each(site, endpoints, 200)  # they earn 1,500 connections, and then keep them
    await receiver.wait_for(lambda: receiver.in_flight > 300, timeout=30)
    assert (await site.health()).status == 200
    release.set()
    await require_no_blame(site, endpoints.values(), 200)


async def test_with_no_descriptors_left_nothing_is_lost_or_blamed(site, receiver):

    daemon = psutil.Process((await site.spawn()).pid)
    endpoint = await site.add_endpoint(receiver, host="127.0.0.1")
    site.publish_many(range(5), deliver_at=site.clock.wall() + 500)
    await site.wait_for_deliveries(endpoint, 5)
    soft, hard = daemon.rlimit(psutil.RLIMIT_NOFILE)
    daemon.rlimit(psutil.RLIMIT_NOFILE, (3, hard))
    await until(lambda: receiver.requests or any(x.get("part") == "network" for x in site.logs))
    daemon.rlimit(psutil.RLIMIT_NOFILE, (soft, hard))
    await require_no_blame(site, [endpoint], 5)


async def test_with_the_name_server_down_nothing_is_lost_or_blamed(site, receiver):
    site.configure(profiles={"ai-tasker": {"timeout": "2s"}}, delivery={"profile": "ai-tasker"})
    await site.spawn()
    endpoints = await add_workspaces(site, receiver, 3, host="a.test")
    site.dns.silent = True
    await asyncio.sleep(SHARE_FOR)
    publish_to_each(site, endpoints, 5)

    async def health_is(status):
        return (await site.health()).status == status

    await until(lambda: health_is(503))
    assert not receiver.requests
    site.dns.silent = False
    await require_no_blame(site, endpoints.values(), 5)
    assert sorted(data_of(receiver)) == sorted([*range(5)] * 3)
    assert await health_is(200)
