from unittest.mock import ANY

from dispatcher.clock import format_time
from tests.api.helpers import refusal
from tests.products.walk import DATA, Walk, own_headers
from tests.support.clock import DAY, MINUTE


async def test_the_ai_tasker_contract(site, receiver, run_example):
    await run_example("ai-tasker")
    walk = await Walk(site, receiver, "ai-tasker").begin()

    # The body and the headers.
    request = await walk.send(id="evt_1", occurred_at="2020-01-01T00:00:00Z")
    assert request.body.decode() == (
        '{"id":"evt_1","event":"task.moved",'
        f'"createdAt":"{format_time(site.clock.wall())}","data":{DATA}}}'
    )
    assert own_headers(request) == {
        "x-ai-tasker-event": "task.moved",
        "x-ai-tasker-event-id": "evt_1",
        "x-ai-tasker-signature": ANY,
    }

    # Two deliveries a minute for the workspace. The rest wait, and a test does not.
    site.publish_many([{}] * 4)
    await site.advance(MINUTE - 100)
    assert len(receiver.requests) == 2
    assert "rate of 2 a minute" in (await walk.latest())["waitingFor"]
    await walk.check_timeout(10)
    await site.advance(100)
    assert len(await site.deliveries(walk.endpoint, status="delivered")) == 4
    await site.advance(MINUTE)
    assert len(await site.deliveries(walk.endpoint, status="delivered")) == 5

    # Nothing is retried.
    for status in (302, 400, 410, 429, 500):
        await site.advance(MINUTE)
        assert not await walk.is_retried(status)

    await walk.check_test_event("webhook.test", "event")
    await walk.check_dead(await walk.rotate())
    assert await walk.managers() == ["owner", "admin"]
    await walk.check_catalogue(["task.created", "task.updated", "task.moved", "task.archived"])

    # Three endpoints for each workspace.
    for _ in range(3):
        await site.add_endpoint(receiver, "globex")
    fourth = {"workspaceId": "globex", "url": receiver.url("/", "a.test")}
    assert refusal(await site.request("POST", "/api/webhooks", fourth)) == (409, "endpoint_limit")

    # It is never disabled, and its last 100 deliveries are kept, however old.
    await site.api("PUT", "/api/workspaces/acme", {"deliveriesPerMinute": 1000})
    walk.answer(410)
    site.publish_many([{"n": n} for n in range(105)])
    await site.advance(6 * DAY)
    await walk.send()
    assert await walk.standing() == ("active", 106)
    before = await site.deliveries(walk.endpoint, limit=1000)
    await site.advance(400 * DAY)
    assert await site.deliveries(walk.endpoint, limit=1000) == before[:100]
    oldest = await site.api("GET", f"/api/deliveries/{before[99]['id']}")
    assert '{"n": 6}' in oldest["body"]
