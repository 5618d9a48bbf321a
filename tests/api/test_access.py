import asyncio
import re

import pytest

from dispatcher.errors import ConfigError
from dispatcher.manage.access import COSTLY_ACTS_A_MINUTE
from dispatcher.web.routes import route_table
from tests.api.helpers import at, refusal
from tests.support.clock import HOUR, MINUTE
from tests.support.site import OPERATOR_TOKEN

# For each kind of body or query, one that is valid and is about the workspace acme.
SAMPLES = {
    "NewEndpoint": {"workspaceId": "acme", "url": "https://a.test/"},
    "EndpointChanges": {"status": "paused"},
    "NewReplay": {"since": "2020-01-01"},
    "NewSession": {"workspaceId": "acme", "userId": "u1", "role": "owner"},
    "Import": {"lines": []},
    "EndpointQuery": {"workspaceId": "acme"},
    "EventQuery": {"workspaceId": "acme"},
    "SessionQuery": {"workspaceId": "acme"},
}


@pytest.fixture
async def try_every_route(live, receiver):
    """Calls each route of the table on acme's things, and returns the answers by route."""
    endpoint = await live.add_endpoint(receiver)
    live.publish()
    await live.settle()
    ids = {
        "webhooks": endpoint["id"],
        "deliveries": (await live.deliveries(endpoint))[0]["id"],
        "events": (await live.api("GET", "/api/events"))["items"][0]["id"],
        "workspaces": "acme",
    }

    async def try_all(token):
        answers = {}
        routes = route_table(live.daemon.manager)
        for route in sorted(routes, key=lambda x: x.method == "DELETE" and "replay" not in x.path):
            path = re.sub(r"(\w+)/\{id\}", lambda found: f"{found[1]}/{ids[found[1]]}", route.path)
            body, query = (SAMPLES.get(x and x.__name__, {}) for x in (route.body, route.query))
            answer = await live.request(route.method, path, body or None, token=token, **query)
            answers[f"{route.method} {route.path}"] = answer
        return answers

    return try_all


async def test_no_route_answers_without_a_valid_token(live, try_every_route):
    expired = (await live.session())["token"]
    await live.advance(HOUR)
    revoked = (await live.session(user="u2"))["token"]
    await live.api("DELETE", "/api/sessions", workspaceId="acme", userId="u2")
    for token in ("", "wrong", OPERATOR_TOKEN[:-1], OPERATOR_TOKEN + "x", revoked, expired):
        answers = [*(await try_every_route(token)).values()]
        answers.append(await live.request("GET", "/api/openapi.json", token=token))
        code = "session_expired" if token == expired else "unauthorized"
        assert set(map(refusal, answers)) == {(401, code)}


async def test_no_route_serves_another_workspaces_session(live, receiver, try_every_route):
    before = await live.api("GET", "/api/webhooks")
    answers = await try_every_route((await live.session("globex"))["token"])
    for route, answer in answers.items():
        for_customers = re.search("/api/(webhooks|deliveries|events|workspaces)", route)
        assert answer.status == (404 if for_customers else 403), route
        assert set(answer.body) == {"error", "code"}
    assert await live.api("GET", "/api/webhooks") == before
    assert len(receiver.requests) == 1


async def test_a_session_may_do_all_but_the_operators_work(live, try_every_route):
    answers = await try_every_route((await live.session())["token"])
    assert {route for route, answer in answers.items() if answer.status in (403, 404)} == {
        "PUT /api/workspaces/{id}",
        "DELETE /api/workspaces/{id}",
        *(x for x in answers if not re.search("/api/(webhooks|deliveries|events|workspaces)", x)),
    }


async def test_a_secret_is_shown_by_create_and_rotate_alone(live, receiver, try_every_route):
    (endpoint,) = (await live.api("GET", "/api/webhooks"))["items"]
    await live.api("PUT", at(endpoint), {"headers": {"Authorization": "header-value"}})
    answers = await try_every_route(OPERATOR_TOKEN)
    shown = {route: re.findall(r"whsec_[\w+/=]+", str(x.body)) for route, x in answers.items()}
    showing = {route: len(secrets) for route, secrets in shown.items() if secrets}
    assert showing == {"POST /api/webhooks": 1, "POST /api/webhooks/{id}/rotate": 1}
    assert "header-value" not in str(answers)


async def test_a_session_lists_and_creates_in_its_own_workspace(live, receiver):
    await live.add_endpoint(receiver, "globex")
    live.publish("globex")
    live.publish("42")
    await live.settle()
    token = (await live.session(42))["token"]
    made = await live.api("POST", "/api/webhooks", {"url": receiver.url()}, token=token)
    assert made["workspaceId"] == "42"
    for path in ("/api/webhooks", "/api/events"):
        items = (await live.api("GET", path, token=token))["items"]
        assert [each["workspaceId"] for each in items] == ["42"]


async def test_a_session_cannot_choose_the_operators_fields(live, receiver):
    endpoint, token = await live.add_endpoint(receiver), (await live.session())["token"]
    for field, value in {"profile": "eel", "secret": endpoint["secret"], "concurrency": 9}.items():
        for method, path in (("POST", "/api/webhooks"), ("PUT", at(endpoint))):
            body = {"url": receiver.url(), field: value}
            answer = await live.request(method, path, body, token=token)
            assert answer.status == 403
            assert field in answer.body["error"]


async def test_no_session_is_for_the_operators_workspace(live):
    wanted = {"workspaceId": "_operator", "userId": "u1", "role": "owner"}
    assert refusal(await live.request("POST", "/api/sessions", wanted)) == (403, "forbidden")


async def test_a_session_outlives_a_restart_but_not_its_role_or_its_hour(live):
    owner, admin = await live.session(), await live.session(role="admin")
    live.configure(api={"manager_roles": ["owner"]})
    await live.restart()
    await live.advance(HOUR - 1000)
    assert (await live.request("GET", "/api/webhooks", token=owner["token"])).status == 200
    assert (await live.request("GET", "/api/webhooks", token=admin["token"])).status == 403
    await live.advance(1000)
    assert (await live.request("GET", "/api/webhooks", token=owner["token"])).status == 401


async def test_revoking_takes_one_person_or_one_workspace(live):
    people = [("acme", "u1"), ("acme", "u2"), ("globex", "u1")]
    tokens = [(await live.session(space, user=user))["token"] for space, user in people]

    async def statuses():
        return [(await live.request("GET", "/api/webhooks", token=x)).status for x in tokens]

    assert await live.api("DELETE", "/api/sessions", workspaceId="acme", userId="u1") == {
        "revoked": 1
    }
    assert await statuses() == [401, 200, 200]
    await live.api("DELETE", "/api/sessions", workspaceId="acme")
    assert await statuses() == [401, 401, 200]


async def test_a_request_begun_before_a_revocation_is_refused(live, receiver):
    endpoint, token = await live.add_endpoint(receiver), (await live.session())["token"]
    address, body = live.daemon.api_address, b'{"status": "paused"}'
    reader, writer = await asyncio.open_connection(address.host, address.port)
    writer.write(
        f"PUT {at(endpoint)} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token}\r\n"
        f"Content-Length: {len(body)}\r\n\r\n".encode()
    )
    await live.api("GET", at(endpoint), token=token)
    await live.api("DELETE", "/api/sessions", workspaceId="acme")
    writer.write(body)
    assert b" 401 " in await reader.readline()
    writer.close()


async def test_a_workspaces_costly_acts_are_rate_limited(live, receiver):
    endpoint, other = await live.add_endpoint(receiver), await live.add_endpoint(receiver, "globex")
    token = (await live.session())["token"]
    for _ in range(COSTLY_ACTS_A_MINUTE):
        delivery = await live.api("POST", at(endpoint, "test"), token=token)
    token = (await live.session(user="u2"))["token"]
    for method, path, body in (
        ("POST", at(endpoint, "test"), None),
        ("POST", at(endpoint, "replay"), {"since": "2020-01-01"}),
        ("POST", f"/api/deliveries/{delivery['id']}/resend", None),
        ("POST", "/api/webhooks", {"url": receiver.url()}),
        ("PUT", at(endpoint), {"url": receiver.url("/new")}),
    ):
        assert refusal(await live.request(method, path, body, token=token)) == (429, "rate_limited")
    await live.api("PUT", at(endpoint), {"status": "paused"}, token=token)
    await live.api("POST", at(endpoint, "test"), token=OPERATOR_TOKEN)
    await live.api("POST", at(other, "test"), token=(await live.session("globex"))["token"])
    await live.advance(MINUTE)
    await live.api("POST", at(endpoint, "test"), token=token)


@pytest.mark.parametrize("content", [None, "", "short\n"])
async def test_the_api_does_not_start_without_a_good_token(site, content, monkeypatch):
    monkeypatch.delenv("CREDENTIALS_DIRECTORY", raising=False)
    site.configure(api={"listen": "127.0.0.1:0"})
    if content is not None:
        site.serve_api()
        (site.folder / "api-token").write_text(content)
    with pytest.raises(ConfigError, match="token"):
        await site.start()
