import json
import sqlite3
from contextlib import closing

from standardwebhooks import Webhook

from tests.cli.shell import answer, fields, printed, refusal, terminal

SECRET = "whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8="


async def test_the_secret_is_shown_once_and_verifies_a_test(site, receiver):
    await site.start()
    added = await printed(site, "endpoint", "add", receiver.url("/", "a.test"), "-w", "acme")
    id, secret = fields(added)["Endpoint"], added.split()[-1]
    assert fields(await printed(site, "endpoint", "test", id))["Status"] == "delivered"
    (request,) = receiver.requests
    assert Webhook(secret).verify(request.body, dict(request.headers))["type"] == "webhook.test"
    later = await printed(site, "endpoint", "list") + await printed(site, "endpoint", "show", id)
    assert later.count(id) == 2 and secret not in later

    receiver.respond = lambda request: (500, {}, "out of order")
    failed = await site.command("endpoint", "test", id)
    assert failed.code == 1 and "out of order" in failed.out


async def test_every_setting_can_be_set_changed_and_unset(site, receiver):
    await site.start()
    (site.folder / "headers").write_bytes(
        b"\xef\xbb\xbfAuthorization: Bearer a:b\r\n\r\nX-A: 1\r\n"
    )
    added = await answer(
        site,
        *("endpoint", "add", receiver.url("/", "a.test"), "--workspace", "acme"),
        *("--events", "task.*, a.b", "-e", "c.d", "--filter", '{"data.n": [1, "x"]}'),
        *("--headers-file", "headers", "--secret-file", "-", "--ordered", "--status", "paused"),
        *("--rate-per-minute", 60, "--concurrency", 3, "--profile", "standard"),
        *("--description", "CRM", "--external-id", "e1", "--api-key-id", "k1"),
        input=f"{SECRET}\r\n",
    )
    settings = {
        "events": ["task.*", "a.b", "c.d"],
        "filter": {"data.n": [1, "x"]},
        "headerNames": ["Authorization", "X-A"],
        "ordered": True,
        "status": "paused",
        "ratePerMinute": 60,
        "concurrency": 3,
        "description": "CRM",
        "externalId": "e1",
        "apiKeyId": "k1",
    }
    assert {name: added[name] for name in settings} == settings

    update = ("endpoint", "update", added["id"])
    shown = fields(await printed(site, *update, "--url", receiver.url("/new", "a.test")))
    assert (shown["Rate"], shown["Headers"]) == ("60 a minute", "Authorization, X-A")
    assert settings.items() <= (await site.endpoint(added)).items()
    await site.api("POST", f"/api/webhooks/{added['id']}/test")
    (request,) = receiver.requests
    assert (request.path, request.headers["Authorization"]) == ("/new", "Bearer a:b")
    Webhook(SECRET).verify(request.body, dict(request.headers))

    names = "events filter headers rate-per-minute concurrency description external-id api-key-id"
    unset = [f"--unset={name}" for name in names.split()]
    cleared = await answer(site, *update, "--unordered", *unset)
    assert [name for name in settings if cleared[name]] == ["status"]


async def test_pause_resume_and_retry_move_the_deliveries(site, receiver):
    site.configure(profiles={"standard": {"retry": {"waits": ["1h"]}}})
    await site.start()
    endpoint = await site.add_endpoint(receiver)
    await printed(site, "endpoint", "pause", endpoint["id"])
    site.publish()
    await site.settle()
    assert receiver.requests == []

    receiver.respond = lambda request: 500
    await printed(site, "endpoint", "resume", endpoint["id"])
    await site.wait_for_deliveries(endpoint, attempts=1, status="pending")
    receiver.respond = lambda request: 200
    await printed(site, "endpoint", "retry", endpoint["id"])
    await site.wait_for_deliveries(endpoint, attempts=2, status="delivered")


async def test_rotation_says_when_the_old_secret_stops(site, receiver):
    await site.start()
    endpoint = await site.add_endpoint(receiver)
    rotate = ("endpoint", "rotate", endpoint["id"])
    said = await printed(site, *rotate, "--grace", "1h")
    assert (await site.endpoint(endpoint))["oldSecretExpiresAt"][:16] in said
    said = await printed(site, *rotate, "--grace", "0")
    assert "signs no more" in said
    await site.api("POST", f"/api/webhooks/{endpoint['id']}/test")
    (request,) = receiver.requests
    assert len(request.headers["webhook-signature"].split()) == 1
    Webhook(said.split()[-1]).verify(request.body, dict(request.headers))

    signer = await site.add_endpoint(receiver, profile="standard-ed25519")
    said = await printed(site, "endpoint", "rotate", signer["id"])
    assert said.split()[-1] == (await site.endpoint(signer))["publicKey"]


async def test_a_replay_takes_relative_times_and_can_be_waited_for(site, receiver):
    await site.start()
    site.publish(data={"n": 0}, created_at=(site.clock.wall() - 3 * 3_600_000))
    site.publish_many([{"n": 1}, {"n": 2}])
    await site.settle()
    endpoint = await site.add_endpoint(receiver)
    replay = ("endpoint", "replay", endpoint["id"], "--since", "2h ago", "--wait")
    assert "finished: 2 queued" in await printed(site, *replay)
    assert sorted(each.json()["data"]["n"] for each in receiver.requests) == [1, 2]

    await site.api("PUT", f"/api/webhooks/{endpoint['id']}", {"status": "paused"})
    held = await site.command(*replay)
    assert held.code == 1 and "paused" in held.err
    cancelled = await printed(site, "endpoint", "replay", endpoint["id"], "--cancel")
    assert "Replay cancelled" in cancelled and "0 left" in cancelled
    assert (await site.endpoint(endpoint))["pending"] == 0


async def test_removal_needs_a_yes(site, receiver):
    await site.start()
    first, second = [await site.add_endpoint(receiver) for _ in range(2)]
    assert "--yes" in await refusal(site, "endpoint", "remove", first["id"], code=2, input="y\n")
    for reply, status in (("n", 1), ("y", 0)):
        await site.endpoint(first)
        async with terminal(site.folder, "endpoint", "remove", first["id"]) as person:
            await person.expect("Remove https")
            person.type(f"{reply}\n")
            assert await person.status() == status
    assert (await answer(site, "endpoint", "remove", second["id"], "--yes"))["removed"]
    assert (await site.api("GET", "/api/webhooks"))["items"] == []


async def test_a_refused_url_comes_with_its_cure(site):
    await site.start()
    site.dns.point("inside.test", "127.0.0.2")
    error, hint = (
        await refusal(site, "endpoint", "add", "https://inside.test/", "-w", "acme")
    ).splitlines()
    assert "private" in error and "network.allow" in hint


async def test_quotas_and_erasure_work_for_any_workspace_id(site, receiver):
    await site.start()
    id = "o'neil/équipe?a=1#%2F {x}"
    await site.add_endpoint(receiver, id)
    site.publish(id)
    site.publish("acme")
    quotas = ("--endpoint-limit", 0, "--deliveries-per-minute", 2)
    shown = fields(await printed(site, "workspace", "set", id, *quotas))
    assert shown == {"Workspace": id, "Endpoints": "1 of 0", "Deliveries a minute": "2"}
    shown = await answer(site, "workspace", "set", id, "--unset", "endpoint-limit")
    assert (shown["endpointLimit"], shown["deliveriesPerMinute"]) == (50, 2)

    assert "--yes" in await refusal(site, "workspace", "erase", id, code=2)
    said = await printed(site, "workspace", "erase", id, "--yes")
    assert (await answer(site, "workspace", "show", id))["erasedAt"]
    site.app.executescript(said.splitlines()[-1])
    assert site.app.execute("SELECT workspace_id FROM webhook_outbox").fetchall() == [("acme",)]


async def test_an_erasure_says_what_it_could_not_wipe(site):
    await site.start()
    site.publish()
    await site.settle()
    erase = ("workspace", "erase", "acme", "--yes")
    with closing(sqlite3.connect(site.state / "state.db")) as backup:
        backup.execute("BEGIN")
        backup.execute("SELECT count(*) FROM events").fetchall()
        said = await printed(site, *erase)
        assert (await answer(site, *erase))["note"] in said


async def test_the_portal_link_is_a_session_for_that_workspace(site, receiver):
    await site.start()
    assert "api.listen" in await refusal(site, "portal", "acme")
    site.serve_api()
    site.configure(api={"manager_roles": ["boss"]})
    await site.restart()
    ours, _ = await site.add_endpoint(receiver), await site.add_endpoint(receiver, "globex")
    (link,) = (await printed(site, "portal", "acme")).splitlines()
    assert link.startswith(site.api_url)
    token = link.partition("token=")[2]
    seen = await site.api("GET", "/api/webhooks", token=token)
    assert [each["id"] for each in seen["items"]] == [ours["id"]]
    assert json.loads(await printed(site, "--json", "portal", "acme", "--revoke"))["revoked"] == 1
    assert (await site.request("GET", "/api/webhooks", token=token)).status == 401


async def test_an_update_shows_the_key_that_it_made_and_its_warnings(site, receiver):
    await site.start()
    made = await site.add_endpoint(receiver)
    update = ("endpoint", "update", made["id"])
    paired = await printed(site, *update, "--profile", "standard-ed25519")
    assert (await site.endpoint(made))["publicKey"] in paired
    ran = await site.command(*update, "--profile", "standard", "--events", "a.b c.d")
    assert 'warning: "a.b c.d" is read as one event type' in ran.err
    await site.api("POST", f"/api/webhooks/{made['id']}/test")
    (request,) = receiver.requests
    Webhook(ran.out.split()[-1]).verify(request.body, dict(request.headers))


async def test_a_workspace_is_a_check_of_ownership(site, receiver):
    await site.start()
    made = await site.add_endpoint(receiver)
    before = await site.endpoint(made)
    verbs = ["show", "test", "pause", "resume", "rotate", "retry"]
    verbs += ["update --description x", "replay --since 1h", "remove --yes"]
    commands = [("endpoint", *verb.split(), made["id"], "--workspace") for verb in verbs]
    for command in commands:
        assert "other has no endpoint" in await refusal(site, *command, "other")
    assert (await site.endpoint(made), receiver.requests) == (before, [])
    for command in commands:
        await printed(site, *command, "acme")
    assert (await site.api("GET", "/api/webhooks"))["items"] == []
