from unittest.mock import ANY
from uuid import UUID

from dispatcher.clock import format_time
from tests.products.walk import DATA, Walk, own_headers
from tests.support.clock import DAY, SECOND


async def test_the_planely_contract(site, receiver, run_example):
    await run_example("planely")
    walk = await Walk(site, receiver, "planely").begin("project-7")

    # The body and the headers.
    request = await walk.send(occurred_at="2020-01-01T00:00:00Z")
    delivery_id = str(UUID(request.headers["x-planely-delivery"]))
    assert request.body.decode() == (
        f'{{"event":"task.moved","deliveryId":"{delivery_id}",'
        f'"sentAt":"{format_time(site.clock.wall())}","projectId":"project-7","data":{DATA}}}'
    )
    assert own_headers(request) == {
        "x-planely-event": "task.moved",
        "x-planely-delivery": delivery_id,
        "x-planely-timestamp": str(site.clock.wall() // 1000),
        "x-planely-signature": ANY,
    }

    # Three retries, which repeat the delivery's id and ignore Retry-After.
    walk.answer(429, retry_after="60")
    await walk.send()
    assert await walk.follow_retries() == [SECOND, 2 * SECOND, 4 * SECOND]
    assert len({each.headers["x-planely-delivery"] for each in receiver.requests[-4:]}) == 1

    # It stays in the history, and a resend is the same bytes even after a restart.
    failed = await walk.latest()
    assert failed["status"] == "failed"
    await site.restart()
    walk.answer(204)
    resent = await site.api("POST", f"/api/deliveries/{failed['id']}/resend")
    assert (resent["status"], resent["attempts"]) == ("delivered", 5)
    assert receiver.requests[-1].body == receiver.requests[-2].body

    assert all([await walk.is_retried(status) for status in (301, 400, 410, 500)])
    await walk.check_timeout(5)
    await walk.check_dead(await walk.rotate())

    # It is never disabled.
    walk.answer(410)
    site.publish_many([{}] * 10, "project-7")
    for _ in range(3):
        await site.advance(2 * DAY)
    assert await walk.standing() == ("active", 40)

    await walk.check_test_event("ping", "event")
    assert await walk.managers() == ["owner"]
    tasks = ["task.created", "task.updated", "task.deleted", "task.restored"]
    others = ["dependency.added", "dependency.removed", "comment.created", "sprint.closed"]
    await walk.check_catalogue(tasks + others)

    # Each endpoint has its own id for a delivery.
    await site.add_endpoint(receiver, "project-7", "/second")
    site.publish("project-7")
    await site.settle()
    assert len({each.json()["deliveryId"] for each in receiver.requests[-2:]}) == 2

    # The last result is on the list, however old.
    last = {"at": format_time(site.clock.wall()), "result": "success", "responseCode": 200}
    await site.advance(400 * DAY)
    await site.restart()
    assert await site.deliveries(walk.endpoint) == []
    listed = (await site.api("GET", "/api/webhooks", workspaceId="project-7"))["items"]
    assert [each["lastResult"] for each in listed] == [last | {"error": None}] * 2
