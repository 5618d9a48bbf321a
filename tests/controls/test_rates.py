import pytest

from tests.delivery.helpers import change, data_of, kill_and_respawn, retry_after, start_frozen
from tests.support.clock import MINUTE


async def test_a_kill_does_not_renew_a_rate(site, receiver):
    await site.spawn()
    endpoint = await site.add_endpoint(receiver, ratePerMinute=3)
    site.publish_many(range(5))
    await site.wait_for_deliveries(endpoint, 3, status="delivered")
    await kill_and_respawn(site)
    waiting = await site.deliveries(endpoint, status="pending")
    assert [(x["attempts"], "rate" in x["waitingFor"]) for x in waiting] == [(0, True)] * 2

    await site.kill()
    await site.start()
    await site.settle()
    assert len(receiver.requests) == 3
    await site.advance(MINUTE)
    assert sorted(data_of(receiver)) == list(range(5))


async def test_a_new_limit_counts_what_the_old_one_spent(site, receiver):
    await start_frozen(site)
    endpoint = await site.add_endpoint(receiver, ratePerMinute=2)
    site.publish_many(range(10))
    for limit, sent in ((2, 2), (5, 5), (1, 5)):
        await change(site, endpoint, ratePerMinute=limit)
        await site.settle()
        assert len(receiver.requests) == sent
    await site.advance(MINUTE)
    assert len(receiver.requests) == 6


@pytest.mark.parametrize("restart", [False, True])
async def test_replacing_its_endpoints_does_not_renew_a_workspaces_rate(site, receiver, restart):
    site.configure(limits={"deliveries_per_minute": 2})
    await start_frozen(site)
    first = await site.add_endpoint(receiver)
    site.publish_many(range(2))
    await site.settle()
    await site.api("DELETE", f"/api/webhooks/{first['id']}")
    if restart:
        await site.restart()
    await site.add_endpoint(receiver)
    site.publish(data=2)
    await site.advance(MINUTE - 1)
    assert len(receiver.requests) == 2
    await site.advance(1)
    assert len(receiver.requests) == 3


@pytest.mark.parametrize("status", [429, 503])
async def test_retry_after_slows_the_whole_lane_across_a_kill(site, receiver, status):
    receiver.respond = lambda request: (status, {"Retry-After": "600"}, "")
    retry_after(site, "1s")
    await site.spawn()
    endpoint = await site.add_endpoint(receiver, concurrency=1)
    site.publish_many(range(3))
    await site.wait_for_deliveries(endpoint, responseCode=status)
    await site.kill()

    receiver.respond = lambda request: 200
    await site.start()
    await site.advance(5 * MINUTE)
    assert data_of(receiver) == [0]
    await site.advance(5 * MINUTE)
    assert sorted(data_of(receiver)) == [0, 0, 1, 2]


async def test_a_profile_that_ignores_retry_after_is_not_slowed(site, receiver):
    receiver.respond = lambda request: (429, {"Retry-After": "600"}, "")
    await start_frozen(site)
    await site.add_endpoint(receiver, profile="eel", concurrency=1)
    site.publish_many(range(3))
    await site.settle()
    assert data_of(receiver) == [0, 1, 2]
