import json
import re

import pytest

from tests.delivery.helpers import act, data_of, kill_and_respawn, retry_after, start_frozen
from tests.support.clock import HOUR, MINUTE
from tests.support.tools import ROOT
from tests.support.verifiers import verify


@pytest.fixture
async def operator(site):
    return await site.receiver()


def alerts_of(operator):
    """Each once, since a kill may repeat one."""
    bodies = {each.headers["webhook-id"]: each.json() for each in operator.requests}
    return [(body["type"], body["data"]) for body in bodies.values()]


def documented_fields(type):
    page = (ROOT / "docs/delivery-controls.md").read_text()
    row = next(line for line in page.splitlines() if line.startswith(f"| `{type}` |"))
    return set(re.findall(r"`(\w+)`", row.split("|")[3]))


async def test_each_alert_arrives_once_across_kills_as_documented(site, receiver, operator):
    receiver.respond = lambda request: 500
    retry_after(site, "14h")
    await site.spawn()
    watcher = await site.add_endpoint(operator, "_operator", status="paused")
    endpoint = await site.add_endpoint(receiver, path="/hush")
    site.publish(id="first")
    await site.wait_for_deliveries(endpoint, attempts=1)
    await site.kill()

    await site.start()
    await site.advance(50 * MINUTE)
    assert not await site.deliveries(watcher)
    await site.advance(11 * MINUTE)
    await site.stop()

    await site.spawn()
    receiver.respond = lambda request: 200
    await act(site, endpoint, "retry")
    await site.wait_for_deliveries(endpoint, status="delivered")
    receiver.respond = lambda request: 410
    site.publish(id="second")
    site.publish("_operator", "endpoint.disabled", id="forged")
    await site.wait_for_deliveries(endpoint, status="failed")
    await kill_and_respawn(site)
    await act(site, watcher, "resume")
    await site.wait_for_deliveries(watcher, 5, status="delivered")

    alerts = dict(alerts_of(operator))
    assert len(alerts) == len(await site.deliveries(watcher)) == 5
    for type, data in alerts.items():
        assert set(data) == documented_fields(type)
        assert type == "event.rejected" or data["endpointId"] == endpoint["id"]
    assert alerts["delivery.failed"]["eventId"] == "second"
    assert "410" in alerts["endpoint.disabled"]["reason"]
    assert "reserved" in alerts["event.rejected"]["reason"]
    assert "hush" not in json.dumps(alerts)
    verify("standard", watcher["secret"], operator.requests[0].headers, operator.requests[0].body)


async def test_a_flood_is_summarised_and_every_failure_counted(site, receiver, operator):
    receiver.respond = lambda request: 500
    await start_frozen(site)
    await site.add_endpoint(operator, "_operator")
    await site.add_endpoint(receiver, profile="ai-tasker")
    site.publish_many(range(500))
    await site.settle()
    assert len(operator.requests) <= 10
    await site.advance(MINUTE)
    assert sum(data.get("count", 1) for data in data_of(operator)) == 500
    assert all(len(data.get("items", ())) <= 100 for data in data_of(operator))


async def test_alerts_cause_no_alerts(site, operator):
    operator.respond = lambda request: 500
    await start_frozen(site)
    watcher = await site.add_endpoint(operator, "_operator", profile="ai-tasker")
    site.publish(data="not json")
    await site.advance(2 * HOUR)
    assert [each["event"] for each in await site.deliveries(watcher)] == ["event.rejected"]


async def test_recovery_is_told_after_a_resume_too(site, receiver, operator):
    receiver.respond = lambda request: 500
    await start_frozen(site)
    await site.add_endpoint(operator, "_operator")
    endpoint = await site.add_endpoint(receiver)
    site.publish()
    await site.advance(61 * MINUTE)
    await act(site, endpoint, "resume")
    receiver.respond = lambda request: 200
    await site.advance(HOUR)
    assert [type for type, _ in alerts_of(operator)] == ["endpoint.failing", "endpoint.recovered"]
