import asyncio
from collections import Counter

import pytest

from dispatcher.errors import ConfigError
from tests.api.helpers import at, refusal, verified
from tests.support.clock import HOUR, MINUTE, SECOND
from tests.support.verifiers import BadSignature


async def test_refused_urls_say_why(live, receiver):
    live.dns.point("inside.test", "127.0.0.2")
    live.dns.point("mixed.test", "127.0.0.1", "127.0.0.2")
    endpoint, token = await live.add_endpoint(receiver), (await live.session())["token"]
    for url, code in {
        "http://a.test/": "url_not_https",
        "ftp://a.test/": "url_not_https",
        "https://user:password@a.test/": "url_has_credentials",
        "https://a.test:80/": "url_reserved_port",
        "https://a.test:6379/": "url_reserved_port",
        "https://nowhere.invalid/": "url_unresolvable",
        "https://inside.test/": "url_private_address",
        "https://mixed.test/": "url_private_address",
        "a.test": "url_invalid",
        "https://a.test/" + "x" * 2048: "url_invalid",
    }.items():
        made = await live.request("POST", "/api/webhooks", {"workspaceId": "acme", "url": url})
        changed = await live.request("PUT", at(endpoint), {"url": url}, token=token)
        assert refusal(made) == refusal(changed) == (422, code)
        assert "127.0.0.2" not in str(made.body)
        assert "hint" not in changed.body
        if code == "url_not_https":
            assert made.body["error"] == "url must use https"
        if code == "url_private_address":
            assert "network.allow" in made.body["hint"]
    assert [x["url"] for x in (await live.api("GET", "/api/webhooks"))["items"]] == [
        endpoint["url"]
    ]


async def test_put_changes_only_what_is_sent_and_null_clears(live, receiver):
    fields = {"events": ["task.*"], "description": "CRM é", "apiKeyId": "k1", "externalId": "7"}
    made = await live.add_endpoint(receiver, **fields | {"externalId": 7})
    before = await live.endpoint(made)
    assert fields.items() <= before.items()
    await live.api("PUT", at(made), {"description": None, "events": None, "concurrency": 3})
    await live.restart()
    assert await live.endpoint(made) == before | {"description": "", "events": [], "concurrency": 3}


async def test_an_imported_secret_must_fit_the_profile(live, receiver):
    wanted = {"workspaceId": "acme", "url": receiver.url(), "secret": "an old shared secret"}
    answer = await live.request("POST", "/api/webhooks", wanted)
    assert (answer.status, answer.body["field"]) == (422, "secret")
    assert "old shared" not in str(answer.body)
    endpoint = await live.api("POST", "/api/webhooks", wanted | {"profile": "planely"})
    await live.api("POST", at(endpoint, "test"))
    verified(live, receiver.requests[0], wanted["secret"], "planely")
    answer = await live.request("PUT", at(endpoint), {"profile": "standard"})
    assert "secret has to change with this profile" in answer.body["error"]


async def test_a_private_key_is_never_shown(live, receiver):
    made = await live.add_endpoint(receiver, profile="standard-ed25519")
    rotated = await live.api("POST", at(made, "rotate"))
    assert made["publicKey"] != rotated["publicKey"]
    assert "whsk_" not in str([made, rotated])


@pytest.fixture
async def retrying(live, receiver):
    """An endpoint with one delivery that waits about five seconds for its retry."""
    endpoint = await live.add_endpoint(receiver)
    receiver.respond = lambda request: 500
    live.publish()
    await live.settle()
    receiver.respond = lambda request: 200
    return endpoint


async def test_a_queued_retry_uses_the_new_url_and_secret(live, receiver, retrying):
    moved = await live.receiver()
    await live.api("PUT", at(retrying), {"url": moved.url("/new", "b.test")})
    rotated = await live.api("POST", at(retrying, "rotate"), {"graceSeconds": 0})
    await live.advance(6 * SECOND)
    (request,) = moved.requests
    assert (request.path, len(receiver.requests)) == ("/new", 1)
    verified(live, request, rotated["secret"])
    with pytest.raises(BadSignature):
        verified(live, request, retrying["secret"])


async def test_a_pause_holds_a_queued_retry(live, receiver, retrying):
    await live.api("PUT", at(retrying), {"status": "paused"})
    await live.advance(HOUR)
    await live.restart()
    await live.advance(HOUR)
    (held,) = await live.deliveries(retrying)
    assert (held["status"], held["attempts"], len(receiver.requests)) == ("pending", 1, 1)
    answer = await live.request("POST", f"/api/deliveries/{held['id']}/resend")
    assert refusal(answer) == (409, "endpoint_not_active")
    resumed = await live.api("POST", at(retrying, "resume"))
    assert (resumed["status"], resumed["consecutiveFailures"]) == ("active", 0)
    await live.wait_for_deliveries(retrying, status="delivered")


async def test_deletion_drops_a_queued_retry_and_the_history(live, receiver, retrying):
    (delivery,) = await live.deliveries(retrying)
    assert await live.request("DELETE", at(retrying)) == (204, None)
    for path in (at(retrying), at(retrying, "attempts"), f"/api/deliveries/{delivery['id']}"):
        assert refusal(await live.request("GET", path)) == (404, "not_found")
    await live.advance(HOUR)
    assert len(receiver.requests) == 1


@pytest.mark.parametrize("method, body", [("PUT", {"status": "paused"}), ("DELETE", None)])
async def test_a_backlog_in_memory_stops_at_once(live, receiver, method, body):
    endpoint, let_go = await live.add_endpoint(receiver, concurrency=1), asyncio.Event()

    async def answer_late(request):
        await let_go.wait()
        return 200

    receiver.respond = answer_late
    live.publish_many([{}] * 20)
    await receiver.wait_for(1)
    await live.api(method, at(endpoint), body)
    let_go.set()
    await live.advance(HOUR)
    assert len(receiver.requests) == 1


async def test_a_failed_resend_leaves_a_delivery_as_it_was(live, receiver, retrying):
    (before,) = await live.deliveries(retrying)
    resend = f"/api/deliveries/{before['id']}/resend"
    receiver.respond = lambda request: (500, {}, "busy")
    after = await live.api("POST", resend)
    assert (after["status"], after["nextAttemptAt"]) == ("pending", before["nextAttemptAt"])
    assert [x["kind"] for x in after["attemptLog"]] == ["automatic", "resend"]
    assert after["attemptLog"][1]["responseExcerpt"] == "busy"
    assert after["body"].encode() == receiver.requests[1].body == receiver.requests[0].body
    receiver.respond = lambda request: 200
    assert (await live.api("POST", resend))["status"] == "delivered"
    receiver.respond = lambda request: 500
    assert (await live.api("POST", resend))["status"] == "delivered"
    await live.advance(HOUR)
    assert len(receiver.requests) == 4


async def test_the_catalogue_warns_and_never_blocks(site, receiver):
    site.configure(catalogue={"task.moved": "Moved.", "task.created": "Made."})
    await site.start()
    made = await site.add_endpoint(receiver, events=["task.*", "task.moved", "taks.moved"])
    assert made["warnings"] == ["No known event type matches taks.moved. Did you mean task.moved?"]
    site.publish(type="taks.moved")
    await receiver.wait_for(1)
    alerts = await site.add_endpoint(receiver, "_operator", events=["endpoint.*", "task.moved"])
    assert alerts["warnings"] == ["No known event type matches task.moved."]


@pytest.mark.parametrize(
    "settings, named",
    [
        ({"profiles": {"ours": {"extends": "nothing"}}}, "profiles.ours.extends"),
        ({"profiles": {"ours": {"extends": "eel", "timeout": "soon"}}}, "profiles.ours.timeout"),
        ({"delivery": {"profile": "ours"}}, "delivery.profile"),
    ],
)
async def test_a_bad_profile_stops_the_start(site, settings, named):
    site.configure(**settings)
    with pytest.raises(ConfigError, match=named):
        await site.start()


async def test_a_profile_in_use_cannot_go_away(site, receiver):
    site.configure(profiles={"ours": {"extends": "eel"}})
    await site.start()
    endpoint = await site.add_endpoint(receiver, profile="ours")
    await site.stop()
    site.configure(profiles={"renamed": site.settings["profiles"].pop("ours")})
    with pytest.raises(ConfigError, match=f"{endpoint['id']}.* ours"):
        await site.start()
    site.configure(profiles={"ours": {"extends": "eel"}})
    await site.start()
    await site.api("PUT", at(endpoint), {"profile": "renamed"})
    del site.settings["profiles"]["ours"]
    site.configure()
    await site.restart()
    await site.api("POST", at(endpoint, "test"))
    verified(site, receiver.requests[0], endpoint["secret"], "eel")


async def test_racing_creations_respect_the_quota_and_the_external_id(live, receiver):
    async def race(**fields):
        wanted = {"url": receiver.url("/", "a.test")} | fields
        racers = [live.request("POST", "/api/webhooks", wanted) for _ in range(8)]
        return Counter(x.body.get("code", x.status) for x in await asyncio.gather(*racers))

    await live.api("PUT", "/api/workspaces/acme", {"endpointLimit": 3})
    assert await race(workspaceId="acme") == {201: 3, "endpoint_limit": 5}
    for workspace in ("globex", "initech"):
        assert await race(workspaceId=workspace, externalId="x") == {201: 1, "external_id_taken": 7}


async def test_racing_changes_are_all_kept(live, receiver):
    endpoint = await live.add_endpoint(receiver)
    changes = {"url": receiver.url("/new", "b.test"), "description": "x", "status": "paused"}
    *_, rotated = await asyncio.gather(
        *(live.api("PUT", at(endpoint), {name: value}) for name, value in changes.items()),
        live.api("POST", at(endpoint, "rotate"), {"graceSeconds": 0}),
    )
    await live.restart()
    assert changes.items() <= (await live.endpoint(endpoint)).items()
    await live.api("POST", at(endpoint, "test"))
    verified(live, receiver.requests[0], rotated["secret"])


async def test_nothing_that_races_a_deletion_brings_the_endpoint_back(live, receiver):
    for position in range(8):
        endpoint = await live.add_endpoint(receiver)
        delivery = await live.api("POST", at(endpoint, "test"))
        calls = [
            ("PUT", at(endpoint), {"url": receiver.url("/new", "b.test"), "status": "paused"}),
            ("POST", f"/api/deliveries/{delivery['id']}/resend"),
            *(("POST", at(endpoint, action)) for action in ("test", "rotate", "resume", "retry")),
            ("POST", at(endpoint, "replay"), {"since": "2020-01-01"}),
        ]
        calls.insert(position, ("DELETE", at(endpoint)))
        async with asyncio.timeout(10):  # less than the profile's timeout, which none may sit out
            answers = await asyncio.gather(*(live.request(*call) for call in calls))
        assert {answer.status for answer in answers} <= {200, 204, 404, 409}
    await live.advance(MINUTE)
    await live.restart()
    assert (await live.api("GET", "/api/webhooks"))["items"] == []


async def test_a_profile_with_another_kind_of_key_gets_a_new_key(live, receiver):
    made = await live.add_endpoint(receiver)
    kept = await live.api("PUT", at(made), {"profile": "planely"})
    assert "secret" not in kept
    await live.api("POST", at(made, "test"))
    verified(live, receiver.requests[0], made["secret"], "planely")

    paired = await live.api("PUT", at(made), {"profile": "standard-ed25519"})
    assert "secret" not in paired
    await live.api("POST", at(made, "test"))
    verified(live, receiver.requests[1], paired["publicKey"], "standard-ed25519")

    shared = await live.api("PUT", at(made), {"profile": "planely"})
    assert shared["secret"].startswith("whsec_") and shared["secret"] != made["secret"]
    assert "secret" not in await live.api("PUT", at(made), {"profile": "planely"})
    await live.api("POST", at(made, "test"))
    verified(live, receiver.requests[2], shared["secret"], "planely")

    await live.api("PUT", at(made), {"profile": "standard-ed25519"})
    own = await live.api("PUT", at(made), {"profile": "planely", "secret": "a secret of ours"})
    assert "secret" not in own
    await live.api("POST", at(made, "test"))
    verified(live, receiver.requests[3], "a secret of ours", "planely")


async def test_patterns_are_stripped_and_a_list_in_one_draws_a_warning(live, receiver):
    made = await live.add_endpoint(receiver, events=[" task.moved", "task.moved\n", "a.* "])
    assert (made["events"], made["warnings"]) == (["task.moved", "a.*"], [])
    for several in ("task.created task.moved", "task.created, task.moved", "a,b"):
        (warning,) = (await live.api("PUT", at(made), {"events": [several]}))["warnings"]
        assert f'"{several}" is read as one event type' in warning
    assert (await live.request("PUT", at(made), {"events": [" "]})).body["field"] == "events"
    live.configure(catalogue={"Order paid": "Paid."})
    await live.restart()
    assert (await live.api("PUT", at(made), {"events": ["Order paid"]}))["warnings"] == []


async def test_null_is_absent_on_creation_and_clears_only_some_fields_later(live, receiver):
    fixed = ["status", "ordered", "profile", "secret"]
    clearable = ["events", "description", "apiKeyId", "externalId", "headers", "filter"]
    clearable += ["ratePerMinute", "concurrency"]
    wanted = {"url": receiver.url()} | dict.fromkeys(fixed + clearable)
    made = await live.api("POST", "/api/webhooks", wanted, token=(await live.session())["token"])
    assert (made["status"], made["ordered"], made["profile"]) == ("active", False, "standard")
    assert made["secret"].startswith("whsec_")
    await live.api("PUT", at(made), dict.fromkeys(clearable))
    for name in ("url", *fixed):
        assert (await live.request("PUT", at(made), {name: None})).body["field"] == name
