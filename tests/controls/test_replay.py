import asyncio
import sqlite3
from contextlib import closing

from dispatcher.clock import format_time
from dispatcher.store import events, replays
from tests.delivery.helpers import act, data_of, hang, retry_after, start_frozen
from tests.support.clock import MINUTE

ALWAYS = {"since": "2000-01-01T00:00:00Z"}


async def test_earlier_events_come_once_behind_live_traffic_across_a_kill(site, receiver):
    receiver.respond = hang
    await site.spawn()
    site.publish_many(range(700))
    site.publish(type="comment.created", data=-1)
    witness = await site.add_endpoint(receiver, events=["marker"], status="paused")
    site.publish(type="marker")
    await site.wait_for_deliveries(witness)  # so all before it are stored
    endpoint = await site.add_endpoint(receiver, events=["task.*"], concurrency=1)
    await act(site, endpoint, "replay", ALWAYS)
    await site.kill()

    await site.spawn()
    assert (await act(site, endpoint, "replay", ALWAYS))["replay"]["status"] == "running"
    site.publish(data=700)
    await site.wait_for_deliveries(endpoint, 701)
    progress = (await site.endpoint(endpoint))["replay"]
    assert (progress["queued"], progress["remaining"]) == (700, 700)
    await site.kill()

    receiver.requests.clear()
    receiver.respond = lambda request: 200
    await site.spawn()
    await site.wait_for_deliveries(endpoint, 701, status="delivered", timeout=30)
    assert data_of(receiver) == [700, *range(700)]
    assert (await site.endpoint(endpoint))["replay"]["status"] == "finished"


async def test_only_the_failed_ones_in_the_range_come_again_with_the_same_bytes(site, receiver):
    receiver.respond = lambda request: 200 if request.json()["data"] == 2 else 500
    retry_after(site)
    await start_frozen(site)
    endpoint = await site.add_endpoint(receiver)
    began = site.clock.wall()
    for number in range(5):
        site.publish(data=number)
        await site.advance(MINUTE)
    receiver.respond = lambda request: 200
    span = {"since": format_time(began + MINUTE), "until": format_time(began + 4 * MINUTE)}
    for _ in range(2):
        await act(site, endpoint, "replay", span | {"only": "failed"})
        await site.settle()
    sent = [(each.headers["webhook-id"], each.body) for each in receiver.requests]
    assert sorted(sent[5:]) == sorted([sent[1], sent[3]])


async def test_a_replayed_delivery_whose_resend_fails_is_still_sent(site, receiver):
    release = asyncio.Event()

    async def respond(request):
        await release.wait()
        return 500 if len(receiver.requests) == 2 else 200

    receiver.respond = respond
    engine = (await start_frozen(site)).engine
    site.publish_many(range(2))
    await site.settle()
    endpoint = await site.add_endpoint(receiver, concurrency=1)
    await act(site, endpoint, "replay", ALWAYS)
    await receiver.wait_for(1)
    waiting = (await site.deliveries(endpoint))[0]
    await engine.sender.resend(engine.directory.by_id[endpoint["id"]], int(waiting["id"]))
    release.set()
    await site.settle()
    assert data_of(receiver) == [0, 1, 1]


async def test_a_filtered_replay_reads_few_large_payloads_in_a_batch(site, receiver, monkeypatch):
    await site.start()
    site.publish_many([{"n": n, "padding": "x" * 100_000} for n in range(7)])
    await site.settle()
    endpoint = await site.add_endpoint(receiver, filter={"data.n": [2, 6]}, status="paused")
    steps, payload, put = [], events.payload, replays.put
    monkeypatch.setattr(events, "payload", lambda *args: steps.append("r") or payload(*args))
    monkeypatch.setattr(replays, "put", lambda *args: steps.append(" ") or put(*args))
    await site.api("POST", f"/api/webhooks/{endpoint['id']}/replay", ALWAYS)
    await site.settle()
    assert "".join(steps).split() == ["rr", "rr", "rr", "r"]
    await site.api("POST", f"/api/webhooks/{endpoint['id']}/resume")
    await site.settle()
    assert sorted(each["n"] for each in data_of(receiver)) == [2, 6]


async def test_progress_is_read_as_of_one_moment(site, receiver, monkeypatch):
    """With the counts from before a batch and the search from after it, it would look finished."""
    await site.start()
    site.publish()
    await site.settle()
    endpoint = await site.add_endpoint(receiver, status="paused")
    await act(site, endpoint, "replay", {"since": "2000-01-01T00:00:00Z"})
    await site.settle()

    def commit(searching, count):
        with closing(sqlite3.connect(site.state / "state.db", timeout=30)) as db, db:
            db.execute("UPDATE replays SET searching = ?", (searching,))
            db.execute("UPDATE backlog SET count = ?", (count,))

    commit(searching=True, count=0)
    of = replays.of
    monkeypatch.setattr(replays, "of", lambda *a: commit(searching=False, count=1) or of(*a))
    assert (await site.endpoint(endpoint))["replay"]["status"] == "running"
