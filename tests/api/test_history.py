from dispatcher.clock import format_time
from dispatcher.store import history
from tests.api.helpers import at, every_item, every_page
from tests.support.clock import DAY, HOUR, MINUTE


async def test_endpoints_page_newest_first_past_a_deletion(live, receiver):
    made = [await live.add_endpoint(receiver, ("acme", "globex")[n % 2]) for n in range(8)][::-1]
    ids = [each["id"] for each in made]
    assert [x["id"] for x in await every_item(live, "/api/webhooks", limit=3)] == ids
    pages = await every_page(live, "/api/webhooks", limit=2, workspaceId="acme")
    assert [[x["id"] for x in page["items"]] for page in pages] == [ids[1:4:2], ids[5::2]]
    await live.api("DELETE", at(made[3]))
    rest = await live.api("GET", "/api/webhooks", workspaceId="acme", cursor=pages[0]["next"])
    assert rest == pages[1]


async def test_deliveries_and_attempts_page_under_each_filter(live, receiver, monkeypatch):
    endpoint = await live.add_endpoint(receiver, profile="eel", concurrency=1)
    receiver.respond = lambda request: request.json()["data"]
    for n in range(120):
        live.publish(type=("task.moved", "note.added")[n % 2], data=(200, 400, 500)[n % 3])
    await live.settle()
    first = await live.api("GET", at(endpoint, "deliveries"))
    assert (len(first["items"]), bool(first["next"])) == (100, True)
    deliveries = await live.deliveries(endpoint, limit=1000)
    attempts = await live.attempts(endpoint, limit=1000)
    assert [int(x["id"]) for x in deliveries] == [int(x["id"]) for x in attempts]
    assert [int(x["id"]) for x in deliveries] == list(range(120, 0, -1))

    for seconds, sortable in ((10, 1000), (-1, 5)):
        monkeypatch.setattr(history, "_SEARCH_SECONDS", seconds)
        monkeypatch.setattr(history, "_SORTABLE", sortable)
        for status in ("pending", "delivered", "failed"):
            found = await every_item(live, at(endpoint, "deliveries"), status=status, limit=20)
            assert found == [x for x in deliveries if x["status"] == status]
            assert len(found) == 40
        for result, type in (("success", "task.*"), ("failure", "task.moved")):
            query = {"result": result, "event": type, "limit": 15}
            assert await every_item(live, at(endpoint, "attempts"), **query) == [
                x for x in attempts if (x["result"], x["event"]) == (result, "task.moved")
            ]


async def test_events_page_through_ties_under_each_filter(live, monkeypatch):
    times = [format_time(live.clock.wall() - n * MINUTE) for n in range(3)]
    for n in range(60):
        data = "broken" if n % 7 == 0 else f'{{"n": "é{n % 4}%"}}'
        workspace, type = ("acme", "globex")[n % 2], ("task.a", "task.b.c", "t_sk")[n // 20]
        live.publish(workspace, type, data, created_at=times[n % 3], id=f"e{n // 2}")
    await live.settle()
    everything = (await live.api("GET", "/api/events"))["items"]
    numbers = [int(each["id"]) - 1 for each in everything]
    assert numbers == sorted(range(60), key=lambda n: (n % 3, -n))

    for seconds, sortable in ((10, 1000), (-1, 0)):
        monkeypatch.setattr(history, "_SEARCH_SECONDS", seconds)
        monkeypatch.setattr(history, "_SORTABLE", sortable)
        for query, is_wanted in (
            ({}, lambda n: True),
            ({"workspaceId": "acme", "type": "task.*"}, lambda n: n % 2 == 0 and n < 40),
            ({"type": "t_sk", "status": "accepted"}, lambda n: n >= 40 and n % 7),
            ({"status": "rejected"}, lambda n: n % 7 == 0),
            ({"status": "rejected", "workspaceId": "globex"}, lambda n: n % 14 == 7),
            ({"eventId": "e5"}, lambda n: n in (10, 11)),
            ({"eventId": "e5", "workspaceId": "acme"}, lambda n: n == 10),
            ({"since": times[1], "until": times[0]}, lambda n: n % 3 == 1),
            ({"contains": "é3%"}, lambda n: n % 4 == 3 and n % 7),
        ):
            found = await every_item(live, "/api/events", limit=9, **query)
            assert [int(x["id"]) - 1 for x in found] == list(filter(is_wanted, numbers)), query

    pages = await every_page(live, "/api/events", contains="nothing has this")
    assert len(pages) > 1
    assert not any(page["items"] for page in pages)


async def test_old_history_goes_and_pending_work_stays(site, receiver):
    site.configure(state={"retention": "1d", "keep_last": 2})
    await site.start()
    done, held = await site.add_endpoint(receiver), await site.add_endpoint(receiver, "globex")
    site.publish_many([{}] * 600)
    site.publish("globex", deliver_at=format_time(site.clock.wall() + 3 * DAY))
    await site.advance(DAY - HOUR)
    assert len(await site.deliveries(done, limit=1000)) == 600
    await site.advance(3 * HOUR)
    assert len(await site.deliveries(done)) == len(await site.attempts(done)) == 2
    assert len(await every_item(site, "/api/events")) == 3
    await site.advance(2 * DAY)
    assert (await site.deliveries(held))[0]["status"] == "delivered"


async def test_the_state_stops_growing(site, receiver):
    await site.start()
    await site.add_endpoint(receiver)
    await site.add_endpoint(receiver, status="paused")
    sizes = []
    for _ in range(4):
        for _ in range(6):
            site.publish_many([{"text": "x" * 1000}] * 40)
            site.publish(data="broken")
            await site.advance(5 * DAY)
        await site.stop()
        sizes.append(site.config.state.database.stat().st_size)
        await site.start()
    assert sizes[3] <= sizes[1] * 1.05, sizes
