"""The list, the form, secrets, and the code that verifies a delivery."""

import asyncio
import json
import subprocess

import pytest

from dispatcher.errors import Unavailable
from tests.portal.visitor import Visitor
from tests.support.clock import MINUTE
from tests.support.tools import require_program
from tests.support.verifiers import verify

NODE_RUNNER = """
const { code, key, headers, body } = JSON.parse(process.argv[1]);
const { verify } = await import(`data:text/javascript,${encodeURIComponent(code)}`);
console.log(JSON.stringify(verify(key, headers, Buffer.from(body))));
try { verify(key, headers, Buffer.from(body + " ")); } catch { console.log("refused"); }
"""


async def endpoints(site):
    return (await site.api("GET", "/api/webhooks"))["items"]


@pytest.mark.parametrize("profile", ["standard", "standard-ed25519", "eel", "planely", "ai-tasker"])
async def test_the_code_on_the_page_verifies_a_real_delivery(site, receiver, profile):
    site.configure(delivery={"profile": profile})
    await site.start()
    page = await (await Visitor.sign_in(site)).post("new", url=receiver.url("/", "a.test"))
    secret, public_key = page.content("secret"), page.content("public-key")
    assert (secret is None) == (public_key is not None) == (profile == "standard-ed25519")
    site.publish(data={"title": "Привет <b>"})
    (sent,) = await receiver.wait_for(1, 30)

    key, python = secret or public_key, {}
    exec(page.content("code-python"), python)
    assert python["verify"](key, sent.headers, sent.body)["data"] == {"title": "Привет <b>"}
    with pytest.raises(ValueError):
        python["verify"](key, sent.headers, sent.body + b" ")

    job = {"code": page.content("code-node"), "key": key, "body": sent.body.decode()}
    command = [require_program("node"), "--input-type=module", "--eval", NODE_RUNNER]
    output = subprocess.check_output([*command, json.dumps(job | {"headers": dict(sent.headers)})])
    parsed, tampered = output.splitlines()
    assert (json.loads(parsed), tampered) == (sent.json(), b"refused")


async def test_a_secret_is_shown_once_and_a_repeated_form_acts_once(site, owner, receiver):
    async def send_twice(path, **fields):
        fields["submission"] = (await owner.get(path)).value("submission")
        pages = await asyncio.gather(*(owner.post(path, **fields) for _ in range(2)))
        (page,) = (page for page in pages if page.content("secret"))
        assert page.headers["Cache-Control"] == "no-store"
        assert page.content("secret") not in (await owner.open(page.url)).html
        return page

    created = await send_twice("new", url=receiver.url("/", "a.test"))
    (endpoint,) = await endpoints(site)
    path = f"endpoints/{endpoint['id']}"
    assert (
        "When should the old secret stop? In 24 hours" in (await owner.get(f"{path}/rotate")).text
    )
    rotated = await send_twice(f"{path}/rotate", old="keep")
    assert "The old secret also signs until" in rotated.text
    await owner.post(f"{path}/test")
    for page in (created, rotated):
        sent = receiver.requests[0]
        verify("standard", page.content("secret"), sent.headers, sent.body)


async def test_an_unseen_secret_is_for_its_session_alone_and_not_for_long(site, owner, receiver):
    fields = {"form_token": owner.form_token, "url": receiver.url("/", "a.test")}
    answer = await owner.open(f"{owner.home}new", "POST", data=fields, allow_redirects=False)
    location, colleague = answer.headers["Location"], await Visitor.sign_in(site, user="u2")
    page = await colleague.get(location.removeprefix(owner.home.path))
    assert (page.status, page.content("secret")) == (200, None)
    await site.advance(3 * MINUTE)
    assert (await owner.get(location)).content("secret") is None


async def test_rotation_warns_when_there_is_no_overlap(site, owner, receiver):
    endpoint = await site.add_endpoint(receiver, profile="eel")
    path = f"endpoints/{endpoint['id']}/rotate"
    assert "The old secret stops at once." in (await owner.get(path)).text
    assert "The old one has stopped signing." in (await owner.post(path)).text


async def test_a_refusal_is_beside_its_field_and_keeps_what_was_typed(site, owner, receiver):
    site.dns.point("blocked.test", "127.0.0.2")
    good = {"url": receiver.url("/", "a.test"), "description": "Mine", "events": "task.moved"}
    for field, typed, reason in [
        ("url", "http://a.test/", "URL must use https."),
        ("url", receiver.url("/", "blocked.test"), "private or blocked address"),
        ("other_events", "task.*.done", "not at its end"),
        ("ratePerMinute", "0", "whole number"),
        ("ratePerMinute", "many", "whole number"),
        ("filter", "priority = HIGH", "Write JSON"),
        ("filter", '{"priority": ["HIGH"]}', "is not a path"),
        ("headers", "Bearer abc", "Line 1 is not in the form"),
        ("headers", "A: 1\nA: 2", "Line 2 repeats"),
        ("headers", "webhook-id: 1", "already set"),
    ]:
        page = await owner.post("new", **good | {field: typed})
        assert page.status == 422
        assert reason in page.content(f"{field.removeprefix('other_')}-problem")
        assert (
            page.content(field) if field in ("filter", "headers") else page.value(field)
        ) == typed
        assert (page.content("description"), page.ticked) == ("Mine", ["task.moved"])
        assert "127.0.0.2" not in page.html and "network.allow" not in page.html
    assert (await owner.post("new", description="x" * 70_000)).status == 413
    assert await endpoints(site) == []


async def test_a_fault_on_this_machine_is_not_described(site, owner, receiver, monkeypatch):
    async def fail(*_):
        raise Unavailable("cannot write /srv/state.db", hint="Free some space.")

    monkeypatch.setattr(site.daemon.engine.store, "write_synced", fail)
    for page in (await owner.post("new", url=receiver.url()), await owner.post("sign-out")):
        assert page.status == 503
        assert "unavailable for now" in page.text
        assert "state.db" not in page.html and "Free some" not in page.html
    monkeypatch.undo()


async def test_the_quota_is_explained(site, owner, receiver):
    await site.api("PUT", "/api/workspaces/acme", {"endpointLimit": 1})
    await site.add_endpoint(receiver)
    refused = await owner.post("new", url=receiver.url("/", "b.test"))
    for page in (await owner.get(), await owner.get("new"), refused):
        assert "reached its limit of 1 endpoint. To add another, delete one" in page.text
        assert "dispatcher workspace" not in page.text
    assert (refused.status, refused.value("url")) == (409, receiver.url("/", "b.test"))


async def test_controls_are_saved_and_an_edit_loses_nothing(site, owner, receiver):
    conditions = {"data.priority": ["HIGH", 1, "1", True, None]}
    created = await owner.post(
        "new",
        url=receiver.url("/", "a.test"),
        events="task.moved",
        other_events="invoice.*, task.movd,",
        ordered="on",
        ratePerMinute="90",
        filter=json.dumps(conditions),
        headers="Authorization: Bearer a:b\r\n\r\nX-Team: blue",
    )
    assert "Did you mean task.moved?" in created.text
    (before,) = await endpoints(site)
    assert before["events"] == ["task.moved", "invoice.*", "task.movd"]
    assert (before["ordered"], before["ratePerMinute"], before["filter"]) == (True, 90, conditions)

    path = f"endpoints/{before['id']}"
    form = await owner.get(f"{path}/edit")
    assert "Authorization, X-Team" in form.text and "a:b" not in form.html
    shown = {name: form.value(name) for name in ("url", "ratePerMinute", "ordered")}
    await owner.post(f"{path}/edit", events=form.ticked, filter=form.content("filter"), **shown)
    assert json.dumps(await site.endpoint(before)) == json.dumps(before)
    await owner.post(f"{path}/test")
    assert receiver.requests[0].headers["Authorization"] == "Bearer a:b"

    moved = await owner.post(f"{path}/edit", url=receiver.url("/", "elsewhere.test"))
    assert moved.status == 422 and "Saved headers do not follow the URL" in moved.text
    await owner.post(f"{path}/edit", url=before["url"], remove_headers="on")
    cleared = {"events": [], "filter": {}, "headerNames": [], "ordered": False}
    assert (cleared | {"ratePerMinute": None}).items() <= (await site.endpoint(before)).items()


async def test_the_list_shows_how_each_is_doing(site, owner, receiver):
    receiver.respond = lambda request: request.json()["data"]
    await site.add_endpoint(receiver, description="CRM", events=["task.*"], ordered=True)
    site.publish_many([200, 200, 410, 200])
    await site.settle()
    page = await owner.get()
    for words in ("CRM Disabled", "task.*", "2 of last 3 succeeded", "410 Gone", "Holding 1"):
        assert words in page.text
    assert (await endpoints(site))[0]["disabledReason"] in page.text
    assert '<i class="good"></i><i class="good"></i><i class="bad"></i>' in page.html


async def test_a_long_list_has_pages_and_takes_no_more_queries(site, owner, receiver, monkeypatch):
    await site.api("PUT", "/api/workspaces/acme", {"endpointLimit": 60})
    store, reads = site.daemon.engine.store, []
    read = store.read
    monkeypatch.setattr(store, "read", lambda *job: reads.append(job) or read(*job))

    async def reads_after_adding(count):
        for _ in range(count):
            await site.add_endpoint(receiver)
        await site.settle()
        reads.clear()
        return await owner.get(), len(reads)

    (_, for_one), (page, for_many) = await reads_after_adding(1), await reads_after_adding(50)
    assert for_one == for_many
    older = await owner.get(page.link("Older"))
    assert [each.html.count("<article") for each in (page, older)] == [50, 1]


async def test_the_operators_title_and_notice(site):
    site.configure(portal={"title": "Acme hooks", "notice": "It gets <all> events."})
    await site.start()
    page = await (await Visitor.sign_in(site)).get("new")
    assert "Acme hooks" in page.text and "It gets <all> events." in page.text


async def test_types_typed_with_spaces_between_them_draw_a_warning(site, owner, receiver):
    page = await owner.post("new", url=receiver.url("/", "a.test"), other_events=" a.b c.d , e.f")
    assert '"a.b c.d" is read as one event type' in page.text
    assert (await endpoints(site))[0]["events"] == ["a.b c.d", "e.f"]


async def test_a_refusal_names_no_types_of_the_code(owner, receiver):
    for field, fields, problem in [
        ("events", {"other_events": "x" * 256}, "An entry must have at most 255 characters."),
        ("filter", {"filter": '{"data.a": []}'}, "An entry must not be empty."),
        ("filter", {"filter": '{"data.a": [[1]]}'}, "Write JSON with a list of values"),
    ]:
        page = await owner.post("new", url=receiver.url(), **fields)
        assert page.content(f"{field}-problem").startswith(problem)
