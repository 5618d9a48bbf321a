"""After a restore, the app may give a workspace id or an event id to somebody else."""

from contextlib import closing

import pytest

from tests.files.support import back_up, rebuild
from tests.outbox.support import arrived
from tests.support.clock import SECOND


@pytest.fixture
async def backup(site, receiver):
    """Made after the event 0, which acme's endpoint has had."""
    site.serve_api()
    await site.start()
    await site.add_endpoint(receiver)
    site.publish(data=0)
    await site.advance(SECOND)
    with closing(back_up(site.app)) as copy:
        yield copy


async def restore(site, copy):
    await site.advance(SECOND)
    copy.backup(site.app)
    await site.settle()


async def shown_to_a_session(site, workspace="acme"):
    token = (await site.session(workspace))["token"]
    events = (await site.api("GET", "/api/events", token=token))["items"]
    details = [await site.api("GET", f"/api/events/{x['id']}", token=token) for x in events]
    return sorted(int(each["data"]) for each in details)


async def test_lost_events_are_for_the_operator_alone(site, receiver, backup):
    site.publish("7", data=1)
    await restore(site, backup)
    site.publish("7", data=2)
    await site.settle()
    await site.restart()

    new, lost = (await site.api("GET", "/api/events", workspaceId="7"))["items"]
    assert (new["lost"], lost["lost"]) == (False, True)
    assert await shown_to_a_session(site, "7") == [2]
    token = (await site.session("7"))["token"]
    assert (await site.request("GET", f"/api/events/{lost['id']}", token=token)).status == 404
    endpoint = await site.add_endpoint(receiver, "7", "/7")
    await site.api("POST", f"/api/webhooks/{endpoint['id']}/replay", {"since": "2020-01-01"})
    await site.settle()
    assert arrived(receiver, "/7") == [2]


async def test_what_was_queued_for_an_older_endpoint_still_goes(site, receiver, backup):
    (endpoint,) = (await site.api("GET", "/api/webhooks"))["items"]
    await site.api("PUT", f"/api/webhooks/{endpoint['id']}", {"status": "paused"})
    site.publish(data=1)
    await restore(site, backup)
    await site.api("POST", f"/api/webhooks/{endpoint['id']}/resume")
    await site.settle()
    assert arrived(receiver) == [0, 1]


@pytest.mark.parametrize("data", [1, 2], ids=["alike", "different"])
async def test_a_lost_id_is_free_but_no_row_is_sent_twice(site, receiver, backup, data):
    site.publish(data=1, id="counted")
    site.publish(data=3, created_at=None)
    with closing(back_up(site.app)) as newer:
        await restore(site, backup)
        site.publish(data=data, id="counted")
        await site.settle()
        assert await shown_to_a_session(site) == [0, data]
        await restore(site, newer)
    assert await shown_to_a_session(site) == [0, 1, 3]
    site.publish(data=1, id="counted")  # an ordinary repeat again
    await restore(site, backup)
    assert await shown_to_a_session(site) == [0]
    assert arrived(receiver) == sorted([0, 1, 3, data])


async def test_a_restore_spares_events_that_were_read_under_other_numbers(site, backup):
    site.publish(data=1, seq=1000)
    await site.settle()
    rebuild(site.app, "NULL")
    with closing(back_up(site.app)) as renumbered:
        await site.settle()
        site.publish(data=2)
        await restore(site, renumbered)
    assert await shown_to_a_session(site) == [0, 1]


@pytest.mark.parametrize("status", ["active", "paused", "disabled"])
async def test_a_later_endpoint_is_for_the_operator_alone(site, receiver, backup, status):
    await site.api("PUT", "/api/workspaces/7", {"endpointLimit": 1})
    old = await site.add_endpoint(receiver, "7", "/old", status=status, externalId="1")
    path = f"/api/webhooks/{old['id']}"
    site.publish("7", data=1)
    await restore(site, backup)
    site.publish("7", data=2)
    await site.settle()
    await site.api("PUT", path, {"status": "disabled"})
    await site.restart()
    assert (await site.endpoint(old))["quarantined"]

    token = (await site.session("7"))["token"]
    delivery = (await site.deliveries(old))[0]
    for method, hidden in [
        ("GET", path),
        ("POST", f"{path}/resume"),
        ("POST", f"{path}/test"),
        ("GET", f"/api/deliveries/{delivery['id']}"),
    ]:
        assert (await site.request(method, hidden, token=token)).status == 404
    assert (await site.api("GET", "/api/webhooks", token=token))["items"] == []
    (event,) = (await site.api("GET", "/api/events", token=token))["items"]
    assert (await site.api("GET", f"/api/events/{event['id']}", token=token))["endpoints"] == []
    assert 2 not in arrived(receiver, "/old")

    new = await site.add_endpoint(receiver, "7", "/new", externalId="1")
    assert (await site.request("POST", f"{path}/resume")).body["code"] == "external_id_taken"
    await site.api("PUT", path, {"externalId": None, "status": "active"})
    listed = (await site.api("GET", "/api/webhooks", token=token))["items"]
    assert [each["id"] for each in listed] == [new["id"], old["id"]]
