"""The controls that decide which requests an endpoint gets, and what they carry."""

import json

import pytest

from dispatcher.engine.matching import Fields, Filter
from dispatcher.model import Endpoint, Event
from tests.delivery.helpers import data_of, kill_and_respawn
from tests.support.verifiers import BadSignature, verify


async def test_a_filter_holds_across_a_kill(site, receiver):
    await site.spawn()
    wanted = {"data.task.priority": ["HIGH", "URGENT"], "data.open": [True]}
    endpoint = await site.add_endpoint(receiver, filter=wanted, ordered=True)
    passing = [{"task": {"priority": each}, "open": True} for each in ("HIGH", "URGENT")]
    failing = [{"task": {"priority": "LOW"}, "open": True}, {"task": {"priority": "HIGH"}}, 7]
    site.publish_many([*failing, passing[0]])
    await site.wait_for_deliveries(endpoint, status="delivered")
    await kill_and_respawn(site)
    site.publish_many([*failing, passing[1]])
    await site.wait_for_deliveries(endpoint, 2, status="delivered")
    assert data_of(receiver) == passing


@pytest.mark.parametrize(
    "data, allowed, passes",
    [
        ('{"a": 1.0}', [1], True),
        ('{"a": 1.10}', [1.1], True),
        ('{"a": true}', [1], False),
        ('{"a": 0}', [False], False),
        ('{"a": "1"}', [1], False),
        ('{"a": null}', [None], True),
        ("{}", [None], False),
        ('{"a": ["x", "y"]}', ["y"], True),
        ('{"a": {"y": 1}}', ["y"], False),
        ('{"a": 9007199254740993}', [9007199254740992], False),
        ('{"a": 1e999999999999999999999}', [1], False),
        ('["a"]', ["a"], False),
    ],
)
def test_a_filter_compares_as_json_does(data, allowed, passes):
    names = dict.fromkeys(("id", "workspace_id", "url", "profile", "secret"), "")
    endpoint = Endpoint(**names, created_at=0, filter={"data.a": allowed})
    event = Event("acme", "1", "task.moved", data.encode(), None, 0, 0)
    assert Filter(endpoint).passes(Fields(event)) == passes


async def test_headers_are_sent_across_a_kill_and_never_shown(site, receiver):
    await site.spawn()
    endpoint = await site.add_endpoint(receiver, headers={"Authorization": "Bearer hush"})
    path = f"/api/webhooks/{endpoint['id']}"
    for name in ("Webhook-Signature", "Host", "Content-Length"):
        assert (await site.request("PUT", path, {"headers": {name: "x"}})).status == 422
    await kill_and_respawn(site)
    site.publish()
    (delivery,) = await site.wait_for_deliveries(endpoint, status="delivered")
    assert receiver.requests[0].headers["Authorization"] == "Bearer hush"
    detail = await site.api("GET", f"/api/deliveries/{delivery['id']}")
    assert "hush" not in json.dumps([endpoint, await site.endpoint(endpoint), detail, site.logs])


async def test_ed25519_verifies_with_node_across_a_kill(site, receiver):
    await site.spawn()
    endpoint = await site.add_endpoint(receiver, profile="standard-ed25519")
    assert "secret" not in endpoint
    await kill_and_respawn(site)
    site.publish(data={"имя": "🚀"})
    (request,) = await receiver.wait_for(1)
    signed = "standard-ed25519", endpoint["publicKey"], request.headers
    assert verify(*signed, request.body)["data"] == {"имя": "🚀"}
    with pytest.raises(BadSignature):
        verify(*signed, request.body + b" ")
