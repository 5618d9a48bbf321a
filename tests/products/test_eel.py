import re
from unittest.mock import ANY
from uuid import UUID

from tests.api.helpers import at
from tests.products.walk import DATA, Walk, own_headers
from tests.support.clock import DAY, HOUR, MINUTE, SECOND


async def test_the_eel_contract(site, receiver, run_example):
    await run_example("eel")
    walk = await Walk(site, receiver, "eel").begin()
    endpoint = walk.endpoint

    # The body and the headers.
    meta = '{"actor": {"id":"u1"}, "app": "tasks", "version": 2}'
    request = await walk.send(id="evt_1", meta=meta, occurred_at="2026-09-09 16:02:11.412+02:00")
    assert request.body.decode() == (
        '{"id":"evt_1","type":"task.moved","version":2,"app":"tasks","workspace_id":"acme",'
        f'"occurred_at":"2026-09-09T14:02:11.412Z","actor":{{"id":"u1"}},"data":{DATA}}}'
    )
    assert own_headers(request) == {
        "user-agent": "Eel-Webhooks/1",
        "x-eel-event": "task.moved",
        "x-eel-delivery": ANY,
        "x-eel-event-id": "evt_1",
        "x-eel-attempt": "1",
        "x-eel-timestamp": str(site.clock.wall() // 1000),
        "x-eel-signature": ANY,
    }
    body = (await walk.send()).json()
    assert (body["version"], body["app"], body["actor"]) == (1, None, None)

    # Six retries, which ignore Retry-After.
    walk.answer(503, retry_after="3000")
    await walk.send(id="evt_2")
    waits = await walk.follow_retries()
    assert waits == [30 * SECOND, 2 * MINUTE, 10 * MINUTE, HOUR, 6 * HOUR, 6 * HOUR]
    assert (await walk.latest())["status"] == "failed"
    tries = [each.headers for each in receiver.requests[-7:]]
    assert [each["X-Eel-Attempt"] for each in tries] == list("1234567")
    assert {each["X-Eel-Event-Id"] for each in tries} == {"evt_2"}
    assert len({UUID(each["X-Eel-Delivery"]) for each in tries}) == 7
    assert len({each["X-Eel-Timestamp"] for each in tries}) == 7

    # A receiver that is down for eight hours gets its event.
    back_at = site.clock.wall() + 8 * HOUR
    receiver.respond = lambda request: 200 if site.clock.wall() >= back_at else 502
    await walk.send()
    await walk.follow_retries()
    assert (await walk.latest())["status"] == "delivered"
    assert await walk.standing() == ("active", 0)

    retried = [x for x in (302, 400, 404, 410, 429, 499, 500) if await walk.is_retried(x)]
    assert retried == [302, 429, 500]
    await walk.check_timeout(5)
    await walk.check_dead(await walk.rotate(graceSeconds=3600))

    # Twenty failed attempts in a row disable it, and what comes meanwhile is held.
    walk.answer(400)
    site.publish_many([{}] * 19)
    await site.settle()
    assert await walk.standing() == ("active", 19)
    await walk.send()
    (listed,) = (await site.api("GET", "/api/webhooks", workspaceId="acme"))["items"]
    assert (listed["status"], listed["consecutiveFailures"]) == ("disabled", 20)
    assert "20 attempts" in listed["disabledReason"]
    site.publish()
    await site.advance(HOUR)
    assert (await walk.latest())["attempts"] == 0
    walk.answer(200)
    await site.api("POST", at(endpoint, "resume"))
    await site.settle()
    assert (await walk.latest())["status"] == "delivered"

    await walk.check_test_event("ping", "type")
    assert await walk.managers() == ["owner", "admin"]
    await walk.check_catalogue(["task.updated", "task.moved", "task.assigned"])
    assert "whole workspace" in await walk.portal_page("new")

    # The event's id is the same for every endpoint.
    await site.add_endpoint(receiver, path="/second")
    site.publish()
    await site.settle()
    assert len({each.headers["X-Eel-Event-Id"] for each in receiver.requests[-2:]}) == 1

    # The last 50 attempts are shown, and are kept for 14 days.
    attempts = await site.attempts(endpoint)
    page = await walk.portal_page(f"endpoints/{endpoint['id']}")
    assert len(attempts) > 50
    assert re.findall(r'/deliveries/(\d+)"', page) == [x["deliveryId"] for x in attempts[:50]]
    await site.advance(14 * DAY - MINUTE)
    assert (await site.attempts(endpoint))[0] == attempts[0]
    await site.advance(2 * HOUR)
    assert await site.attempts(endpoint) == []
