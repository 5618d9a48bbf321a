"""Who gets in, for how long, and to what."""

import asyncio
import ssl
import tomllib

import pytest
from yarl import URL

from tests.portal.proxy import spawn_behind_nginx
from tests.portal.visitor import Visitor, documented
from tests.support.clock import HOUR
from tests.support.site import OPERATOR_TOKEN


async def test_the_link_becomes_a_cookie_for_the_sessions_own_path(site, owner):
    answer = await owner.open(owner.session["portalUrl"], allow_redirects=False)
    assert (answer.status, answer.headers["Location"]) == (303, owner.home.path)
    attributes = set(answer.headers["Set-Cookie"].split("; "))
    assert {"HttpOnly", "SameSite=Lax", f"Path={owner.home.path[:-1]}"} <= attributes
    assert answer.headers["Referrer-Policy"] == "no-referrer"
    assert answer.headers["Cache-Control"] == "no-store"
    assert owner.session["token"] not in f"{owner.home}{owner.landing.html}"


@pytest.mark.parametrize("prefix", ["/webhooks/", "/api/webhooks", "/portal", "/my%20app/hôôks"])
async def test_a_prefix_may_be_stripped_or_not(site, prefix):
    site.configure(api={"public_url": f"https://app.test{prefix}"})
    await site.start()
    link, visitor = URL((await site.session())["portalUrl"]), Visitor(site)
    public = link.raw_path.removesuffix("/portal/enter")
    for kept in [""] if "%" in public else ["", public]:
        entry = f"{site.api_url}{kept}/portal/enter?{link.query_string}"
        answer = await visitor.open(entry, allow_redirects=False)
        cookie, *attributes = answer.headers["Set-Cookie"].split("; ")
        home = answer.headers["Location"]
        assert home.startswith(f"{public}/portal/")
        assert {"Secure", f"Path={home[:-1]}"} <= set(attributes)
        path = kept + home.removeprefix(public)
        page = await visitor.open(site.api_url + path, headers={"Cookie": cookie})
        assert page.link("Add endpoint") == f"{home}new"


async def test_behind_an_nginx_that_strips_the_prefix(site):
    await spawn_behind_nginx(site, "/portal/")
    trust = ssl.create_default_context(cafile=site.folder / "ca.pem")
    page = await Visitor(site).open((await site.session())["portalUrl"], ssl=trust)
    assert page.url.path.startswith("/webhooks/portal/")
    assert "No endpoints yet" in page.text


async def test_an_expired_link_says_how_to_get_a_new_one(site, owner):
    await site.advance(HOUR)
    link, page = await owner.open(owner.session["portalUrl"]), await owner.get()
    assert (link.status, page.status) == (401, 401)
    assert "This link has expired To get a new link, go back to the app" in link.text
    assert "Your session has ended To get a new link" in page.text


async def test_only_a_sessions_token_opens_it(site, owner):
    for token in ("", "whses_wrong", "%ff%00", OPERATOR_TOKEN):
        page = await owner.get(f"/portal/enter?token={token}")
        assert page.status == 401
        assert "This link is no longer valid" in page.text
        assert "Set-Cookie" not in page.headers


@pytest.mark.parametrize("ending", ["revoked", "signed out", "erased"])
async def test_an_ended_session_stops_at_once(site, owner, receiver, ending):
    bystander = await Visitor.sign_in(site, "globex" if ending == "erased" else "acme", "u2")
    if ending == "revoked":
        await site.api("DELETE", "/api/sessions", workspaceId="acme", userId="u1")
    elif ending == "erased":
        await site.api("DELETE", "/api/workspaces/acme")
    else:
        assert "You are signed out" in (await owner.post("sign-out")).text
    assert (await owner.open(owner.session["portalUrl"])).status == 401
    assert (await owner.post("new", url=receiver.url("/", "a.test"))).status == 401
    assert (await site.request("GET", "/api/webhooks", token=owner.session["token"])).status == 401
    assert (await bystander.get()).status == 200


async def test_a_forged_form_changes_nothing(site, owner, receiver):
    endpoint = await site.add_endpoint(receiver)
    path, other = f"endpoints/{endpoint['id']}/delete", await Visitor.sign_in(site)
    for token in ("", "é", other.form_token):
        assert (await owner.post(path, form_token=token)).status == 403
    for origin in ("cross-site", "same-site"):
        assert (await owner.post(path, {"Sec-Fetch-Site": origin})).status == 403
    assert (await owner.open(f"{owner.home}{path}", "POST", data=b"\xff=\x00")).status == 403
    assert (await owner.get(path)).status == 200
    assert await site.endpoint(endpoint)


async def test_another_workspace_is_out_of_reach(site, owner, receiver):
    theirs = await site.add_endpoint(receiver, "globex", description="Theirs")
    delivery = (await site.api("POST", f"/api/webhooks/{theirs['id']}/test"))["id"]
    before, path = await site.endpoint(theirs), f"endpoints/{theirs['id']}"
    pages = ("", "/deliveries", "/signing", "/edit", "/rotate", "/delete", "/replay")
    for page in (
        *(path + x for x in pages),
        f"deliveries/{delivery}",
        f"deliveries/{delivery}/body",
    ):
        assert (await owner.get(page)).status == 404
    verbs = ("edit", "rotate", "delete", "replay", "test", "pause", "resume", "retry")
    verbs += ("cancel-replay",)
    for action in (*(f"{path}/{verb}" for verb in verbs), f"deliveries/{delivery}/resend"):
        assert (await owner.post(action, url=theirs["url"], since="2020-01-01")).status == 404
    assert "Theirs" not in (await owner.get("?workspace_id=globex&workspaceId=globex")).text
    assert await site.endpoint(theirs) == before

    stranger = await Visitor.sign_in(site, "globex")
    cookie = {"Cookie": f"webhook_portal={stranger.session['token']}"}
    assert (await Visitor(site).open(owner.home, headers=cookie)).status == 401


async def test_the_guides_config_and_link(site):
    settings = tomllib.loads(documented("toml"))
    settings["api"]["listen"] = "127.0.0.1:0"
    site.configure(**settings)
    await site.start()
    code = {}
    exec(documented("python"), code)
    arguments = site.api_url, OPERATOR_TOKEN, "acme", 7, "admin"
    link = await asyncio.to_thread(code["portal_link"], *arguments)
    start, token = link.split("?token=")
    assert start == "https://app.example.com/webhooks/portal/enter"
    assert (await site.request("GET", "/api/webhooks", token=token)).status == 200


async def test_the_apps_own_cookies_break_nothing_and_leak_nothing(site):
    await site.spawn()
    owner = await Visitor.sign_in(site)
    ours = f"webhook_portal={owner.session['token']}"

    async def status_with(cookies):
        return (await Visitor(site).open(owner.home, headers={"Cookie": cookies})).status

    assert await status_with(f'prefs={{"a": [1, 2]}}; flag; {ours}; name=two words') == 200
    assert await status_with(f"{ours}; large={'x' * 9000}") in (200, 400)
    await site.stop()
    assert owner.session["token"] not in str(site.logs)
