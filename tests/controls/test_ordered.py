import asyncio
from itertools import groupby

from dispatcher.clock import format_time
from tests.delivery.helpers import (
    act,
    change,
    data_of,
    kill_and_respawn,
    retry_after,
    start_frozen,
)
from tests.support.clock import HOUR, MINUTE, SECOND


async def test_a_failing_event_holds_the_rest_across_a_kill(site, receiver):
    receiver.respond = lambda request: 500 if request.json()["data"] == 20 else 200
    retry_after(site, "1h")
    await site.spawn()
    endpoint = await site.add_endpoint(receiver, ordered=True)
    site.publish_many(range(300))
    (head,) = await site.wait_for_deliveries(endpoint, responseCode=500)
    await kill_and_respawn(site)

    held = await site.wait_for_deliveries(endpoint, 279, blockedBy=head["id"])
    assert head["eventId"] in held[0]["waitingFor"]
    assert data_of(receiver) == list(range(21))
    receiver.respond = lambda request: 200
    await act(site, endpoint, "retry")
    await receiver.wait_for(100)
    await kill_and_respawn(site)
    await site.wait_for_deliveries(endpoint, 300, status="delivered")
    assert [number for number, _ in groupby(data_of(receiver))] == list(range(300))
    assert receiver.peak_in_flight == 1


async def test_the_rest_flow_once_the_first_has_failed_for_good(site, receiver):
    receiver.respond = lambda request: 500 if request.json()["data"] == 0 else 200
    retry_after(site, "1m")
    await start_frozen(site)
    await site.add_endpoint(receiver, ordered=True)
    site.publish_many(range(3))
    await site.advance(MINUTE)
    assert data_of(receiver) == [0, 0, 1, 2]


async def test_switching_it_on_respects_a_failure_that_is_not_stored_yet(
    site, receiver, monkeypatch
):
    monkeypatch.setattr("dispatcher.engine.recorder._GATHER", 60)
    release = asyncio.Event()

    async def respond(request):
        if request.json()["data"] == 0:
            return 500
        await release.wait()
        return 200

    receiver.respond = respond
    await start_frozen(site)
    endpoint = await site.add_endpoint(receiver, concurrency=1)
    site.publish_many(range(4))
    await receiver.wait_for(2)
    await change(site, endpoint, ordered=True)
    release.set()
    await site.settle()
    assert data_of(receiver) == [0, 1]


async def test_a_scheduled_event_takes_its_place_when_it_falls_due(site, receiver):
    await start_frozen(site)
    endpoint = await site.add_endpoint(receiver, ordered=True, status="paused")
    site.publish(data=4, deliver_at=format_time(site.clock.wall() + 3 * MINUTE))
    site.publish(data=2, deliver_at=format_time(site.clock.wall() + 90 * SECOND))
    for number in (0, 1, 3):
        site.publish(data=number)
        await site.advance(MINUTE)
    site.publish(data=5)
    await act(site, endpoint, "resume")
    await site.settle()
    assert data_of(receiver) == list(range(6))


async def test_nothing_passes_events_that_fell_due_while_the_daemon_was_down(site, receiver):
    await start_frozen(site)
    await site.add_endpoint(receiver, "crowd", status="paused")
    await site.add_endpoint(receiver, ordered=True)
    # So many fall due before it that its own release comes long after the next row's intake.
    site.publish_many(range(3000), "crowd", deliver_at=format_time(site.clock.wall() + SECOND))
    site.publish_many([0, 1], deliver_at=format_time(site.clock.wall() + MINUTE))
    await site.settle()
    await site.stop()
    site.clock.advance(HOUR)
    site.publish(data=2)
    await site.start()
    await site.settle()
    assert data_of(receiver) == [0, 1, 2]
