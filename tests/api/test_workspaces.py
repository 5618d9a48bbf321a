import asyncio
import random
import sqlite3
import subprocess
from contextlib import closing, suppress

import aiohttp

from dispatcher.store import workspaces
from dispatcher.store.sql import one
from tests.api.helpers import at, every_item, refusal
from tests.support.clock import HOUR, MINUTE
from tests.support.site import until

DOOMED = "doomed-workspace"
PATH = f"/api/workspaces/{DOOMED}"


def traces(site, *markers):
    """Which markers are in which of the state's files."""
    files = [each for each in site.state.iterdir() if each.is_file()]
    return [(x.name, marker) for x in files for marker in markers if marker.encode() in _read(x)]


def _read(path):
    # Closing a database file here would drop the locks that the daemon holds on it.
    return subprocess.run(["cat", path], capture_output=True, check=True).stdout


async def test_quotas_by_default_and_for_one_workspace(site, receiver):
    site.configure(limits={"endpoints_per_workspace": 1, "deliveries_per_minute": 2})
    await site.start()
    await site.api("PUT", "/api/workspaces/acme", {"endpointLimit": 2})
    await site.api("PUT", "/api/workspaces/acme", {"deliveriesPerMinute": 4})
    await site.restart()
    for workspace, limit in (("acme", 2), ("globex", 1)):
        for _ in range(limit):
            await site.add_endpoint(receiver, workspace, f"/{workspace}")
        wanted = {"workspaceId": workspace, "url": receiver.url()}
        answer = await site.request("POST", "/api/webhooks", wanted)
        assert refusal(answer) == (409, "endpoint_limit")
        site.publish_many([{}] * 5, workspace)

    async def arrived():
        await site.settle()
        return [sum(x.path == path for x in receiver.requests) for path in ("/acme", "/globex")]

    assert await arrived() == [4, 2]
    await site.api("PUT", "/api/workspaces/globex", {"deliveriesPerMinute": 100})
    assert await arrived() == [4, 5]
    shown = await site.api("PUT", "/api/workspaces/acme", {"deliveriesPerMinute": None})
    assert (shown["endpoints"], shown["endpointLimit"], shown["deliveriesPerMinute"]) == (2, 2, 2)
    await site.advance(MINUTE)
    assert await arrived() == [6, 5]


async def test_erasure_leaves_no_byte_and_spares_the_others(live, receiver):
    await live.add_endpoint(receiver, "_operator", status="paused")
    kept = await live.add_endpoint(receiver, "kept", "/kept", status="paused")
    fields = {"description": "doomed-note", "headers": {"X-Key": "doomed-header"}}
    gone = await live.add_endpoint(receiver, DOOMED, "/doomed-path", "doomed.test", **fields)
    rotated = await live.api("POST", at(gone, "rotate"))
    await live.add_endpoint(receiver, DOOMED, status="paused")
    await live.api("PUT", PATH, {"endpointLimit": 5})
    token = (await live.session(DOOMED, user="doomed-user"))["token"]
    receiver.respond = lambda request: (410, {}, "doomed-answer")
    await live.api("POST", at(gone, "test"))
    live.publish(DOOMED, data="doomed, and not JSON")
    chance = random.Random(1)
    for n in range(3000):
        name = (DOOMED, "kept")[n % 2]
        data = {"text": name * chance.randrange(1, 400 if n % 50 == 0 else 20)}
        live.publish(name, f"{name}.made", data, id=f"{name}-{chance.random() * 1e9:.0f}")
    live.publish("kept", data="not JSON")
    await live.settle()
    markers = "doomed", gone["secret"], rotated["secret"], gone["id"]
    assert {marker for _, marker in traces(live, *markers)} == set(markers)

    erased = await live.api("DELETE", PATH)
    assert (erased["endpointsRemoved"], traces(live, *markers)) == (2, [])
    assert erased["compacted"]
    assert (await live.request("GET", "/api/webhooks", token=token)).status == 401
    assert (await live.endpoint(kept))["pending"] == 1500
    (alert,) = await every_item(live, "/api/events", workspaceId="_operator")
    assert alert["type"] == "event.rejected"

    live.publish(DOOMED, data={"doomed": "from an app that has not heard"})
    await live.advance(HOUR)
    with live.app:
        assert live.app.execute(erased["outboxSql"]).rowcount == 1502
    live.publish("kept")
    await live.advance(HOUR)
    assert (await live.endpoint(kept))["pending"] == 1501
    assert (await live.api("GET", PATH))["erasedAt"]
    await live.stop()
    assert traces(live, *markers) == []


async def test_unread_rows_stay_erased_when_the_workspace_comes_back(site, receiver):
    site.configure(limits={"free_disk_bytes": 2**62})  # so that intake waits
    await site.start()
    site.publish(DOOMED, data={"n": "before"})
    await site.api("DELETE", PATH)
    assert (await site.api("GET", "/api/events"))["unread"] == []
    endpoint = await site.add_endpoint(receiver, DOOMED)
    assert (await site.api("GET", PATH))["erasedAt"] is None
    site.clock.advance(1000)
    site.publish(DOOMED, data={"n": "after"})
    site.configure(limits={"free_disk_bytes": 0})
    await site.restart()
    await site.settle()
    assert [each.json()["data"] for each in receiver.requests] == [{"n": "after"}]
    assert len(await every_item(site, "/api/events")) == len(await site.deliveries(endpoint)) == 1


async def test_an_erasure_goes_on_after_a_restart(live, receiver, monkeypatch):
    await live.add_endpoint(receiver, DOOMED, status="paused")
    live.publish_many([{"doomed": True}] * 600, DOOMED)
    await live.settle()
    with monkeypatch.context() as patch:
        patch.setattr(workspaces, "purge", lambda *_: True)  # it never gets past the events
        erasing = asyncio.create_task(live.request("DELETE", PATH))
        await until(lambda: live.daemon.engine.directory.tombstones)
        wanted = {"workspaceId": DOOMED, "url": receiver.url()}
        answer = await live.request("POST", "/api/webhooks", wanted)
        assert refusal(answer) == (409, "workspace_erasing")
        await live.kill()
        with suppress(aiohttp.ClientError):
            assert (await erasing).status == 503
    assert traces(live, "doomed")
    await live.start()
    await live.settle()
    assert await every_item(live, "/api/events") == []
    assert (await live.api("DELETE", PATH))["endpointsRemoved"] == 0
    assert traces(live, "doomed") == []


async def test_an_erasure_says_when_the_file_is_too_large_to_rewrite(live, monkeypatch):
    monkeypatch.setattr(workspaces, "_LARGEST_TO_COMPACT", 0)
    live.publish(DOOMED)
    await live.settle()
    erased = await live.api("DELETE", PATH)
    assert (erased["compacted"], traces(live, "doomed")) == (False, [])
    assert "VACUUM" in erased["note"] and "reader" not in erased["note"]


async def test_a_creation_under_way_does_not_undo_an_erasure(live, receiver, monkeypatch):
    checking, erased = asyncio.Event(), asyncio.Event()

    async def slow_check(*_):
        checking.set()
        await erased.wait()

    monkeypatch.setattr(live.daemon.engine.egress, "check", slow_check)
    token, wanted = (await live.session(DOOMED))["token"], {"url": receiver.url()}
    creating = asyncio.create_task(live.request("POST", "/api/webhooks", wanted, token=token))
    await checking.wait()
    await asyncio.gather(live.api("DELETE", PATH), live.api("DELETE", PATH))
    erased.set()
    assert refusal(await creating) == (409, "workspace_erasing")


async def test_the_outbox_sql_covers_a_number_written_as_a_float(live):
    for workspace in (42, 42.0, "420"):
        live.publish(workspace)
    erased = await live.api("DELETE", "/api/workspaces/42")
    with live.app:
        assert live.app.execute(erased["outboxSql"]).rowcount == 2


async def test_an_erasure_does_not_wait_for_a_reader_and_clears_up_after_it(site):
    store = (await site.start()).engine.store
    await store.read_latest(one, f"PRAGMA busy_timeout = {HOUR}")  # any wait would never end
    site.publish("gone", data={"name": "forget-me"})
    await site.settle()
    with closing(sqlite3.connect(store.path)) as backup:
        backup.execute("BEGIN")
        backup.execute("SELECT count(*) FROM events").fetchall()
        erasure = await asyncio.wait_for(site.api("DELETE", "/api/workspaces/gone"), 30)
        assert not erasure["compacted"] and traces(site, "forget-me")
        assert "reader" in erasure["note"] and "VACUUM" not in erasure["note"]
        await site.settle()
    await site.advance(MINUTE)
    assert not traces(site, "forget-me")
    assert await store.read_latest(one, "PRAGMA busy_timeout") == HOUR
