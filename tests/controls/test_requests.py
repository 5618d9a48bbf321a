"""The controls that decide which requests an endpoint gets, and what they carry."""

import json

import pytest

from dispatcher.engine import matching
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
        ('{"a": [1, true]}', [True], True),
        ('{"a": 0.10000000000000000000000000000000001}', [0.1], False),
        ('{"a": 1e30}', [10**30], True),
        (f'{{"a": {10**30 + 1}}}', [10**30], False),
        (f'{{"a": {10**30 + 1}}}', [10**30 + 1], True),
        ('{"a": [0.0000001]}', [1e-7], True),
        ('{"a": -0.000001}', [-1e-6], True),
        ('{"a": 12.5}', [12.5], True),
        ('{"a": -0.0}', [0], True),
        ('{"a": 1e-999999999}', [0], False),
        ('{"a": 1.5}', ["1.5"], False),
        ('{"a": 2, "b": "\\ud83d"}', [2], True),
        pytest.param(f'{{"a": 2, "b": {"9" * 5000}}}', [2], True, id="beside a huge integer"),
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


async def test_many_filters_go_through_a_list_once(site, receiver, monkeypatch):
    await site.start()
    for wanted in range(99, 109):
        await site.add_endpoint(receiver, filter={"data.ids": [wanted]})
    compared, comparable = [], matching._comparable
    monkeypatch.setattr(matching, "_comparable", lambda x: compared.append(x) or comparable(x))
    site.publish(data={"ids": list(range(100)), "other": 1.5})
    await site.settle()
    assert (compared, len(receiver.requests)) == (list(range(100)), 1)


async def test_a_filter_changes_from_1_to_true(site, receiver):
    await site.start()
    endpoint = await site.add_endpoint(receiver, filter={"data": [1]})
    await site.api("PUT", f"/api/webhooks/{endpoint['id']}", {"filter": {"data": [True]}})
    site.publish_many([1, True])
    await site.settle()
    assert json.dumps(data_of(receiver)) == "[true]"


@pytest.mark.parametrize("headers", [None, {"X-Key": "new"}])
async def test_saved_headers_do_not_follow_the_url_to_another_origin(site, receiver, headers):
    await site.start()
    endpoint = await site.add_endpoint(receiver, headers={"X-Key": "old"})
    path, other = f"/api/webhooks/{endpoint['id']}", await site.receiver()
    await site.api("PUT", path, {"url": receiver.url("/moved", "A.test")})
    for url in (receiver.url("/", "b.test"), other.url("/", "a.test")):
        assert (await site.request("PUT", path, {"url": url})).body["code"] == "headers_required"
    refused = await site.command("endpoint", "update", endpoint["id"], "--url", url)
    assert refused.code == 1 and "--unset headers" in refused.err

    await site.api("PUT", path, {"url": url, "headers": headers})
    await site.api("POST", f"{path}/test")
    assert other.requests[0].headers.get("X-Key") == (headers and "new")
