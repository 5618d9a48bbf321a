"""What follows a failure, on the injected clock and against real receivers."""

import asyncio

import pytest

from dispatcher.egress.resolver import SHARE_FOR
from tests.delivery.helpers import act, data_of, retry_after, start_frozen
from tests.support.clock import HOUR, MINUTE, SECOND


async def next_attempt(site):
    await asyncio.sleep(SHARE_FOR + 0.01)  # so that the name is looked up again
    await site.advance(MINUTE)


async def outcomes(site, endpoint):
    return [x["errorCode"] or x["responseCode"] for x in reversed(await site.attempts(endpoint))]


async def test_no_such_name_then_a_refused_connection_then_200(site, receiver):
    site.configure(network={"allow": ["127.0.0.1/32", "127.0.0.3/32"]})
    retry_after(site, "1m", "1m")
    await start_frozen(site)
    endpoint = await site.add_endpoint(receiver)
    site.dns.forget("*.test")
    await next_attempt(site)
    site.publish()
    await site.settle()
    for address in ("127.0.0.3", "127.0.0.1"):
        site.dns.point("a.test", address)
        await next_attempt(site)
    assert await outcomes(site, endpoint) == ["url_unresolvable", "connection_refused", 200]
    assert (await site.deliveries(endpoint))[0]["status"] == "delivered"


async def test_a_refusal_by_the_guard_is_an_attempt_that_follows_the_schedule(site, receiver):
    blocked = await site.receiver(host="127.0.0.2", port=receiver.port)
    retry_after(site, "1m", "2m")
    await start_frozen(site)
    endpoint = await site.add_endpoint(receiver)
    site.dns.point("a.test", "127.0.0.2")
    await next_attempt(site)
    site.publish()
    await next_attempt(site)
    site.dns.point("a.test", "127.0.0.1")
    await next_attempt(site)
    assert await outcomes(site, endpoint) == ["url_private_address"] * 2
    await next_attempt(site)
    assert (len(receiver.requests), blocked.connections) == (1, 0)


@pytest.mark.parametrize(
    "profile, waits",
    [
        ("eel", [30 * SECOND, 2 * MINUTE, 10 * MINUTE, HOUR, 6 * HOUR, 6 * HOUR]),
        ("planely", [SECOND, 2 * SECOND, 4 * SECOND]),
        ("ai-tasker", []),
    ],
)
async def test_a_profiles_schedule_to_the_millisecond(site, receiver, profile, waits):
    receiver.respond = lambda request: 500
    await start_frozen(site)
    endpoint = await site.add_endpoint(receiver, profile=profile)
    site.publish()
    for made, wait in enumerate(waits, 1):
        await site.advance(wait - 1)
        assert len(receiver.requests) == made
        await site.advance(1)
    await site.wait_for_deliveries(endpoint, status="failed", attempts=len(waits) + 1)
    assert len({each.body for each in receiver.requests}) == 1


async def test_later_events_pass_one_that_always_fails(site, receiver):
    receiver.respond = lambda request: 500 if request.json()["data"] == 0 else 200
    await start_frozen(site)
    endpoint = await site.add_endpoint(receiver, concurrency=1)
    site.publish_many(range(5))
    await site.settle()
    assert data_of(receiver) == list(range(5))
    for _ in range(9):
        await site.advance(27 * HOUR)
        site.publish(data=1)
    await site.wait_for_deliveries(endpoint, status="failed", attempts=10)
    assert (await site.endpoint(endpoint))["status"] == "active"


@pytest.mark.parametrize("header, wait", [("1", MINUTE), ("90.5", 90_500), ("999999", HOUR)])
async def test_retry_after_gives_a_wait_between_the_schedule_and_the_cap(
    site, receiver, header, wait
):
    receiver.respond = lambda request: (500, {"Retry-After": header}, "")
    retry_after(site, "1m")
    await start_frozen(site)
    await site.add_endpoint(receiver)
    site.publish()
    await site.advance(wait - 1)
    assert len(receiver.requests) == 1
    await site.advance(1)
    assert len(receiver.requests) == 2


@pytest.mark.parametrize("profile, status, tried", [("standard", 410, 1), ("eel", 500, 20)])
async def test_a_disabled_endpoint_holds_its_deliveries_until_resumed(
    site, receiver, profile, status, tried
):
    receiver.respond = lambda request: status
    await start_frozen(site)
    endpoint = await site.add_endpoint(receiver, profile=profile, concurrency=1)
    site.publish_many(range(30))
    await site.advance(HOUR)
    assert (await site.endpoint(endpoint))["status"] == "disabled"
    assert len(receiver.requests) == tried

    receiver.respond = lambda request: 200
    await act(site, endpoint, "resume")
    await site.settle()
    assert sorted(data_of(receiver, status=200)) == list(range(1 if status == 410 else 0, 30))


async def test_idle_connections_that_the_receiver_closes_fail_no_attempt(site, receiver):
    await site.start()
    endpoint = await site.add_endpoint(receiver)
    for _ in range(5):
        site.publish()
        await site.settle()
        receiver.hang_up()
    assert await outcomes(site, endpoint) == [200] * 5
