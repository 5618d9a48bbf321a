import asyncio
import sqlite3
from contextlib import closing, suppress

import aiohttp
import pytest

from dispatcher.clock import format_time
from dispatcher.engine import backlog
from dispatcher.store import replays
from tests.delivery.helpers import act, change, data_of, hang, retry_after, start_frozen
from tests.support.clock import HOUR, MINUTE
from tests.support.site import until

ALWAYS = {"since": "2000-01-01T00:00:00Z"}


def cancel(site, endpoint):
    return site.request("DELETE", f"/api/webhooks/{endpoint['id']}/replay")


async def progress(site, endpoint):
    shown = await site.endpoint(endpoint)
    return tuple(shown["replay"][each] for each in ("status", "queued", "remaining", "dropped"))


async def test_the_untried_go_and_the_tried_the_live_and_other_endpoints_stay(site, receiver):
    receiver.respond = lambda request: 500 if request.json()["data"] == 1 else 200
    retry_after(site, "1m")
    await start_frozen(site)
    site.publish_many(range(600))
    await site.settle()
    endpoint = await site.add_endpoint(receiver, ratePerMinute=2)
    other = await site.add_endpoint(receiver, status="paused")
    for each in (endpoint, other):
        await act(site, each, "replay", ALWAYS)
    await site.settle()
    site.publish(data=600)
    await site.settle()

    assert (await cancel(site, endpoint)).body["pending"] == 2
    assert await progress(site, endpoint) == ("cancelled", 600, 0, 598)
    assert await progress(site, other) == ("running", 600, 600, 0)
    receiver.respond = lambda request: 200
    await change(site, endpoint, ratePerMinute=None)
    await site.advance(MINUTE)
    assert sorted(data_of(receiver)) == [0, 1, 1, 600]
    assert [each["attempts"] for each in await site.deliveries(endpoint)] == [1, 2, 1]
    again = await cancel(site, endpoint)
    assert (again.status, again.body["pending"]) == (200, 0)


async def test_an_attempt_under_way_ends_and_the_next_replay_is_its_own(site, receiver):
    release = asyncio.Event()

    async def respond(request):
        await release.wait()
        return 500 if len(receiver.requests) == 1 else 200

    receiver.respond = respond
    retry_after(site, "1m")
    await start_frozen(site)
    site.publish_many(range(5))
    await site.advance(MINUTE)
    corrected = {"since": format_time(site.clock.wall())}
    site.publish_many([5, 6])
    await site.settle()
    endpoint = await site.add_endpoint(receiver, concurrency=1)
    await act(site, endpoint, "replay", ALWAYS)
    await receiver.wait_for(1)

    assert (await cancel(site, endpoint)).body["pending"] == 1
    await site.daemon.engine.chores["replays"].run_to_rest()  # it does not spin meanwhile
    await act(site, endpoint, "replay", corrected)
    assert await progress(site, endpoint) == ("running", 0, 0, 0)
    release.set()
    await site.advance(MINUTE)
    assert data_of(receiver) == [0, 5, 6, 0]
    assert await progress(site, endpoint) == ("finished", 2, 0, 0)


async def test_it_takes_its_own_scheduled_deliveries_and_no_others(site, receiver):
    await start_frozen(site)
    soon, later = (format_time(site.clock.wall() + wait) for wait in (HOUR, 2 * HOUR))
    site.publish(data=0, deliver_at=later)
    await site.advance(MINUTE)
    first = ALWAYS | {"until": format_time(site.clock.wall())}
    site.publish(data=1, deliver_at=soon)
    site.publish(data=2, deliver_at=later)
    await site.settle()
    endpoint = await site.add_endpoint(receiver, status="paused")
    site.publish(data=3, deliver_at=later)
    for wanted in (first, ALWAYS):
        await act(site, endpoint, "replay", wanted)
        await site.settle()
    await site.advance(HOUR)

    assert (await cancel(site, endpoint)).body["pending"] == 2
    await act(site, endpoint, "resume")
    await site.advance(HOUR)
    assert sorted(data_of(receiver)) == [0, 3]


@pytest.mark.parametrize("wait", [MINUTE, 0])
async def test_one_with_a_resend_made_or_waiting_is_kept(site, receiver, wait):
    receiver.respond = lambda request: 500 if len(receiver.requests) == 2 else 200
    await start_frozen(site)
    site.publish_many(range(3))
    await site.settle()
    endpoint = await site.add_endpoint(receiver, ratePerMinute=1)
    await act(site, endpoint, "replay", ALWAYS)
    await site.settle()
    await site.api("POST", f"/api/deliveries/{(await site.deliveries(endpoint))[0]['id']}/resend")
    await site.advance(wait)
    assert (await cancel(site, endpoint)).body["pending"] == 1
    await change(site, endpoint, ratePerMinute=None)
    await site.settle()
    assert data_of(receiver) == [0, 2, 2]


async def test_the_search_stops_and_the_deleting_goes_in_batches(site, receiver, monkeypatch):
    monkeypatch.setattr(backlog, "_BATCH", 50)
    await site.start()
    site.publish_many(range(300))
    await site.settle()
    endpoint = await site.add_endpoint(receiver, status="paused")
    with monkeypatch.context() as patch:
        search = replays.candidates  # it finds one batch again and again, and so never ends
        found = []
        patch.setattr(replays, "candidates", lambda *a: found or found.extend(search(*a)) or found)
        await act(site, endpoint, "replay", ALWAYS)
        await until(lambda: found)
        left, put = [], replays.put
        patch.setattr(replays, "put", lambda db, it: left.append(it.dropped) or put(db, it))
        await cancel(site, endpoint)
        await site.settle()
    assert sorted(set(left))[:3] == [0, 50, 100]
    assert await site.deliveries(endpoint) == []


async def test_a_large_one_is_answered_before_all_of_it_is_gone(site, receiver, monkeypatch):
    monkeypatch.setattr(backlog, "_BATCH", 2)
    await site.start()
    site.publish_many(range(200))
    await site.settle()
    endpoint = await site.add_endpoint(receiver, status="paused")
    await act(site, endpoint, "replay", ALWAYS)
    await site.settle()
    assert (await cancel(site, endpoint)).body["replay"]["remaining"] > 0
    await act(site, endpoint, "resume")
    await site.settle()
    assert await progress(site, endpoint) == ("cancelled", 200, 0, 200)
    assert not receiver.requests


async def test_there_must_be_something_to_cancel(site, receiver):
    await site.start()
    endpoint = await site.add_endpoint(receiver)
    assert (await cancel(site, endpoint)).body["code"] == "replay_not_running"
    await act(site, endpoint, "replay", ALWAYS)
    await site.settle()
    assert (await cancel(site, endpoint)).status == 409
    assert await progress(site, endpoint) == ("finished", 0, 0, 0)


async def test_a_kill_in_the_middle_does_not_bring_the_replay_back(site, receiver):
    count = 5000
    await site.start()
    site.publish_many(range(count))
    await site.settle()
    endpoint = await site.add_endpoint(receiver, status="paused", concurrency=1)
    await act(site, endpoint, "replay", ALWAYS)
    await site.settle()
    await site.stop()

    def execute(sql):
        with closing(sqlite3.connect(site.state / "state.db", timeout=30)) as db, db:
            return db.execute(sql).fetchall()

    # The deleting cannot get past half way, so that the kill is sure to come in the middle.
    execute(f"""CREATE TRIGGER stuck BEFORE UPDATE ON deliveries WHEN old.id > {count // 2}
                BEGIN SELECT RAISE(IGNORE); END""")
    execute(f"""CREATE TRIGGER kept BEFORE DELETE ON deliveries WHEN old.id > {count // 2}
                BEGIN SELECT RAISE(IGNORE); END""")
    receiver.respond = hang
    await site.spawn()
    await act(site, endpoint, "resume")
    await receiver.wait_for(1)
    cancelling = asyncio.create_task(cancel(site, endpoint))

    async def begun():
        return (await site.endpoint(endpoint))["pending"] < count

    await until(begun)
    await site.kill()
    with suppress(aiohttp.ClientError):
        await cancelling
    assert execute("SELECT count(*) FROM deliveries")[0][0] >= count // 2
    execute("DROP TRIGGER stuck")
    execute("DROP TRIGGER kept")

    receiver.respond = lambda request: 200
    await site.spawn()
    site.publish(data=count)

    async def cleared():
        return data_of(receiver)[1:] and not (await site.endpoint(endpoint))["pending"]

    await until(cleared, 30)
    assert data_of(receiver) == [0, count]
    assert (await site.endpoint(endpoint))["replay"]["status"] == "cancelled"
    assert len(await site.deliveries(endpoint)) == 1
