"""A row in the outbox becomes a signed HTTPS delivery, through the real process."""

import asyncio
import signal

import pytest

from tests.support.site import until
from tests.support.verifiers import verify


@pytest.mark.parametrize("profile", ["standard", "eel", "planely", "ai-tasker"])
async def test_a_committed_row_arrives_signed_and_a_rolled_back_one_never(site, receiver, profile):
    await site.spawn()
    endpoint = await site.add_endpoint(receiver, profile=profile)
    site.app.execute("INSERT INTO webhook_outbox (workspace_id, type) VALUES ('acme', 'undone')")
    site.app.rollback()
    data = '{"имя":  "🚀", "n": 1.10, "big": 123456789012345678901234567890, "t": "{timestamp}"}'
    site.publish(data=data)

    (delivery,) = await site.wait_for_deliveries(endpoint, status="delivered")
    (request,) = receiver.requests
    assert data.encode() in request.body
    assert verify(profile, endpoint["secret"], request.headers, request.body)["data"]["имя"] == "🚀"
    assert (delivery["event"], delivery["attempts"], delivery["responseCode"]) == (
        "task.moved",
        1,
        200,
    )
    assert (await site.health()).status == 200
    assert await site.stop() == 0


async def test_events_fan_out_by_workspace_and_subscription(site, receiver):
    await site.start()
    site.publish(type="task.before")
    await site.add_endpoint(receiver, path="/all")
    await site.add_endpoint(receiver, path="/tasks", events=["task.*"])
    await site.add_endpoint(receiver, path="/one", events=["comment.created"])
    await site.add_endpoint(receiver, "other", path="/other")
    for type in ("task.moved", "task.label.added", "taskforce.made", "comment.created"):
        site.publish(type=type)
    await site.settle()

    got = {}
    for request in receiver.requests:
        got.setdefault(request.path, set()).add(request.json()["type"])
    assert got == {
        "/all": {"task.moved", "task.label.added", "taskforce.made", "comment.created"},
        "/tasks": {"task.moved", "task.label.added"},
        "/one": {"comment.created"},
    }
    assert len(receiver.requests) == 7


@pytest.mark.parametrize("kept_alive", [True, False])
async def test_a_name_that_moves_to_a_blocked_address_gets_nothing_more(site, receiver, kept_alive):
    blocked = await site.receiver(host="127.0.0.2", port=receiver.port)
    site.dns.point("moving.test", "127.0.0.1", ttl=3600)
    await site.spawn()
    endpoint = await site.add_endpoint(receiver, host="moving.test", profile="ai-tasker")
    site.publish()
    await site.wait_for_deliveries(endpoint, status="delivered")
    if not kept_alive:
        receiver.hang_up()
    site.dns.point("moving.test", "127.0.0.2", ttl=3600)
    await asyncio.sleep(0.11)  # a burst may share an answer for 100 ms
    site.publish()

    await site.wait_for_deliveries(endpoint, status="failed")
    assert (await site.attempts(endpoint))[0]["errorCode"] == "url_private_address"
    assert (len(receiver.requests), blocked.connections) == (1, 0)


async def test_an_endpoint_reaches_its_concurrency_and_never_passes_it(site, receiver):
    async def answer_slowly(request):
        await asyncio.sleep(0.02)
        return 200

    receiver.respond = answer_slowly
    await site.spawn()
    await site.add_endpoint(receiver, concurrency=3)
    site.publish_many(range(60))
    await receiver.wait_for(60)
    assert receiver.peak_in_flight == 3


async def test_a_retry_survives_a_restart(site, receiver):
    receiver.respond = lambda request: 500
    await site.start()
    endpoint = await site.add_endpoint(receiver)
    site.publish(data={"n": 1})
    await site.advance(4000)
    await site.restart()
    await site.settle()
    assert len(receiver.requests) == 1

    receiver.respond = lambda request: 200
    await site.advance(1600)
    first, second = receiver.requests
    assert (first.body, first.headers["webhook-id"]) == (second.body, second.headers["webhook-id"])
    assert [each["responseCode"] for each in await site.attempts(endpoint)] == [200, 500]


async def test_all_of_20000_events_arrive_across_a_kill(site, receiver):
    await site.spawn()
    await site.add_endpoint(receiver)
    site.publish_many(range(20_000))
    await receiver.wait_for(7000, timeout=60)
    await site.kill()
    assert len(receiver.requests) < 20_000
    await site.spawn()
    await receiver.wait_for(20_000, timeout=60)
    await until(lambda: len({each.body for each in receiver.requests}) == 20_000)
    assert {each.json()["data"] for each in receiver.requests} == set(range(20_000))
    assert len(receiver.requests) <= 20_000 + 10  # only those in flight are repeated


async def held_attempt(site, receiver):
    release = asyncio.Event()

    async def answer_when_released(request):
        await release.wait()
        return 200

    receiver.respond = answer_when_released
    await site.spawn()
    endpoint = await site.add_endpoint(receiver)
    site.publish()
    await receiver.wait_for(1)
    site.process.send_signal(signal.SIGTERM)
    await until(lambda: any(line["event"] == "stopping" for line in site.logs))
    return endpoint, release


async def test_a_stop_lets_the_attempt_in_flight_finish(site, receiver):
    endpoint, release = await held_attempt(site, receiver)
    release.set()
    assert await site.process.wait() == 0
    await site.restart()
    assert [each["status"] for each in await site.deliveries(endpoint)] == ["delivered"]
    assert len(receiver.requests) == 1


@pytest.mark.parametrize("second_signal", [True, False])
async def test_a_stop_is_bounded_and_what_it_cuts_off_is_sent_again(site, receiver, second_signal):
    site.configure(
        delivery={"stop_timeout": "1h" if second_signal else "100ms"},
        profiles={"standard": {"timeout": "5m"}},
    )
    endpoint, release = await held_attempt(site, receiver)
    if second_signal:
        site.process.send_signal(signal.SIGTERM)
    assert await site.process.wait() == 0
    release.set()
    await site.restart()
    await site.wait_for_deliveries(endpoint, status="delivered", attempts=1)
    assert len(receiver.requests) == 2
