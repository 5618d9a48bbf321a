import asyncio
import json
from urllib.parse import quote

import pytest

from tests.api.helpers import at, refusal, request_verbatim
from tests.support.site import OPERATOR_TOKEN


async def test_a_bad_field_is_named(live, receiver):
    good = {"workspaceId": "acme", "url": receiver.url()}
    for field, values in {
        "url": [None, 5],
        "workspaceId": [None, "", "x" * 256, "a\0b", 1.5, True, "42.0"],
        "events": ["task.moved", [""], ["a*b"], ["tâche"], [1]],
        "description": ["x" * 1001, "a\0b"],
        "status": ["gone"],
        "profile": ["nothing"],
        "secret": ["", "short"],
        "concurrency": [0, "3", 10**30],
        "ratePerMinute": [-1, 1.5],
        "headers": [{"Host": "a"}, {"a": "b\r\nc: d"}, {"webhook-id": "x"}, {"a": 1}, {"": "x"}],
        "filter": [{"nowhere.x": [1]}, {"data.x": []}, {"data.x": [{}]}],
        "workspace_id": ["acme"],
    }.items():
        for value in values:
            status, body = await live.request("POST", "/api/webhooks", good | {field: value})
            assert (status, body["field"]) == (422, field), value
            assert field in body["error"]
            assert "regex" not in body["error"]
    status, body = await live.request("POST", "/api/webhooks", {"workspaceId": "acme"})
    assert (status, body["field"]) == (422, "url")


async def test_a_limit_is_told_in_words(live, receiver):
    good = {"workspaceId": "acme", "url": receiver.url()}
    for field, value, problem in [
        ("description", "x" * 1001, "must have at most 1000 characters"),
        ("externalId", "", "must not be empty"),
        ("ratePerMinute", 0, "must be at least 1"),
        ("concurrency", 1001, "must be at most 1000"),
        ("events", ["a"] * 201, "must have at most 200 entries"),
        ("events", ["a", ""], "an entry must not be empty"),
        ("filter", {"data.x": []}, "an entry must not be empty"),
        ("headers", {str(n): "x" for n in range(21)}, "must have at most 20 entries"),
    ]:
        answer = await live.request("POST", "/api/webhooks", good | {field: value})
        assert answer.body["error"] == f"{field}: {problem}"


async def test_a_bad_parameter_is_named(live):
    for query in (
        *("limit=0", "limit=1001", "limit=x", "cursor=x", "cursor=1", f"cursor={'9' * 30}.1"),
        *("since=yesterday", "until=1e999", "status=lost", "workspaceId=", "contains=%00"),
        *("workspace=acme", "workspaceId=a&workspaceId=b"),
    ):
        status, body = await request_verbatim(live, "GET", f"/api/events?{query}")
        assert (status, body["field"]) == (422, query.partition("=")[0])
        assert body["field"] in body["error"]


async def test_an_option_in_the_wrong_place_is_not_ignored(live, receiver):
    endpoint = await live.add_endpoint(receiver)
    answer = await live.request("POST", at(endpoint, "rotate"), graceSeconds=0)
    assert (answer.status, answer.body["field"]) == (422, "graceSeconds")
    answer = await live.request("DELETE", "/api/workspaces/acme", {"dryRun": True})
    assert (answer.status, answer.body["field"]) == (422, "dryRun")


async def test_a_body_must_be_json_of_at_most_64_kib(live):
    async def put(body):
        return await live.request("PUT", "/api/workspaces/acme", body, token=OPERATOR_TOKEN)

    for body in (b"{", b"\xff", b'{"\xff": 1}', b'{"\\ud800": 1}', b"a=1"):
        assert refusal(await put(body)) == (400, "invalid_json")
    for body in (b"[]", b"null", b"[" * 60_000):
        assert refusal(await put(body)) == (422, "invalid_request")
    assert (await put(b"{}".ljust(65536))).status == 200
    for size in (65537, 200_000):
        assert refusal(await put(b"{}".ljust(size))) == (413, "body_too_large")


async def test_wrong_routes_and_ids_are_answered_in_json(live):
    assert refusal(await live.request("PATCH", "/api/webhooks")) == (405, "bad_method")
    assert refusal(await live.request("GET", "/api/nothing")) == (404, "not_found")
    for kind in ("webhooks", "deliveries", "events"):
        for id in ("0", "-1", "9" * 30, "%00", "unread-", "unread-5", "%D9%A1"):
            answer = await request_verbatim(live, "GET", f"/api/{kind}/{id}")
            assert refusal(answer) == (404, "not_found")


@pytest.mark.parametrize("target", [b"/api/workspaces/\xff", b"/api/events?type=\xff&\xfe=1"])
async def test_bytes_that_are_not_text_are_refused(live, target):
    reader, writer = await asyncio.open_unix_connection(live.state / "control.sock")
    writer.write(b"GET %b HTTP/1.0\r\n\r\n" % target)
    assert (await reader.read()).split()[1] in (b"400", b"422")
    writer.close()


async def test_any_workspace_id_can_be_named_in_a_path_or_a_query(live, receiver):
    ids = ["a/b", "a%2Fb", "/", "{id}", "équipe 🐟", "o'neil\"", "a?b#c+d&e", "..", "null", "a\nb"]
    for id in ids:
        await live.add_endpoint(receiver, id)
        live.publish(id)
    await receiver.wait_for(len(ids))
    for left, id in enumerate(reversed(ids), 1):
        path = f"/api/workspaces/{quote(id, safe='')}"
        shown = (await request_verbatim(live, "PUT", path, {"endpointLimit": 9})).body
        assert (shown["id"], shown["endpoints"], shown["endpointLimit"]) == (id, 1, 9)
        for listing in ("/api/webhooks", "/api/events"):
            (item,) = (await live.api("GET", listing, workspaceId=id))["items"]
            assert item["workspaceId"] == id
        erased = (await request_verbatim(live, "DELETE", path)).body
        with live.app:
            assert live.app.execute(erased["outboxSql"]).rowcount == 1, json.dumps(id)
        assert len((await live.api("GET", "/api/webhooks"))["items"]) == len(ids) - left
    for bad in ("a%00b", "x" * 256, "caf%E9"):
        for method in ("GET", "PUT", "DELETE"):
            answer = await request_verbatim(live, method, f"/api/workspaces/{bad}")
            assert answer.status == 422


async def test_a_replay_cannot_begin_in_the_future(live, receiver):
    made = await live.add_endpoint(receiver)
    answer = await live.request("POST", at(made, "replay"), {"since": live.clock.wall() + 600_000})
    assert (answer.status, answer.body["field"]) == (422, "since")
    assert (await live.endpoint(made))["replay"] is None


async def test_a_replay_takes_unix_time_as_a_number(live, receiver):
    made = await live.add_endpoint(receiver)
    path = at(made, "replay")
    replay = (await live.api("POST", path, {"since": 1700000000, "until": 1700000001500}))["replay"]
    assert replay["since"] == "2023-11-14T22:13:20.000Z"
    assert replay["until"] == "2023-11-14T22:13:21.500Z"
    for bad in (True, -1, 2027, 1e300):
        assert (await live.request("POST", path, {"since": bad})).body["field"] == "since"


async def test_an_offsets_plus_need_not_be_encoded(live):
    live.publish()
    await live.settle()
    (event,) = (await live.api("GET", "/api/events"))["items"]
    moment = event["createdAt"].removesuffix("Z")
    for query, found in {
        f"since={moment}+00:00": 1,
        f"until={moment}+00:00": 0,
        f"since={moment}+0200": 1,
        f"until={moment}+02:00": 0,
        "since=2020-01-02+06:00": 1,
        "since=2020-01-02+06:00:00+02:00": 1,
    }.items():
        answer = await request_verbatim(live, "GET", f"/api/events?{query}")
        assert len(answer.body["items"]) == found, query
