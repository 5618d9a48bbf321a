"""The portal in Chromium, against the real command."""

import json

import pytest
from playwright.async_api import expect

from tests.portal.proxy import spawn_behind_nginx
from tests.support.clock import MINUTE
from tests.support.verifiers import BadSignature, verify


async def press(page, name, role="button"):
    async with page.expect_navigation():
        await page.get_by_role(role, name=name, exact=True).click()


async def follow(page, name):
    await press(page, name, "link")


async def copy_secret(page):
    await page.get_by_role("button", name="Copy secret").click()
    await expect(page.get_by_role("button", name="Copied")).to_be_visible()
    return await page.evaluate("navigator.clipboard.readText()")


async def send_test(page, receiver):
    before = len(receiver.requests)
    await page.get_by_role("button", name="Send test").click()
    await expect(page.get_by_role("status")).to_contain_text("Test delivered. The endpoint answer")
    return receiver.requests[before]


@pytest.mark.parametrize("behind_nginx", [False, True])
async def test_the_whole_journey(site, receiver, browser, behind_nginx):
    await (spawn_behind_nginx(site, "") if behind_nginx else site.spawn())
    context = await browser.new_context(
        ignore_https_errors=True, permissions=["clipboard-read", "clipboard-write"]
    )
    page, session, faults = await context.new_page(), await site.session(), []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error.message))
    await page.goto(session["portalUrl"])
    await expect(page.get_by_text("No endpoints yet")).to_be_visible()
    assert ("/webhooks/portal/" in page.url) == behind_nginx
    assert [cookie["secure"] for cookie in await context.cookies()] == [behind_nginx]

    await follow(page, "Add endpoint")
    await page.get_by_label("Endpoint URL").fill(receiver.url("/private-path", "a.test"))
    await page.get_by_label("task.moved").check()
    await press(page, "Add endpoint")
    secret = await copy_secret(page)
    sent = await send_test(page, receiver)
    assert verify("standard", secret, sent.headers, sent.body)["type"] == "webhook.test"
    await expect(page.locator("#secret")).to_have_text(secret)
    await page.reload()
    assert secret not in await page.content()
    (endpoint,) = (await site.api("GET", "/api/webhooks"))["items"]
    assert endpoint["events"] == ["task.moved"]

    receiver.respond = lambda request: (410, {}, "moved away")
    site.publish(data={"n": 1})
    await site.wait_for_deliveries(endpoint, status="failed", timeout=30)
    site.publish(type="task.moved", data={"n": 2})
    await site.wait_for_deliveries(endpoint, status="pending", timeout=30)
    await follow(page, "Attempts")
    await expect(page.get_by_role("row").filter(has_text="Failed")).to_contain_text("410 Gone")
    await expect(page.locator("#standing")).to_contain_text("This endpoint is disabled.")
    await expect(page.locator("#standing")).to_contain_text("Holding 1 delivery")

    receiver.respond = lambda request: 200
    await press(page, "Resume")
    await expect(page.get_by_role("status")).to_contain_text("1 held delivery is back in the queue")
    assert (await receiver.wait_for(3, 30))[2].json()["data"] == {"n": 2}
    async with page.expect_navigation():
        await page.get_by_role("row").filter(has_text="Failed").get_by_role("link").click()
    await expect(page.get_by_role("group", name="Response body")).to_have_text("moved away")
    await press(page, "Resend")
    await expect(page.get_by_role("status")).to_contain_text("Resent. The endpoint answered 200")
    assert receiver.requests[3].body == receiver.requests[1].body

    await follow(page, f"a.test:{receiver.port}")
    await follow(page, "Signing")
    await follow(page, "Rotate secret")
    await page.get_by_label("Now, because it has leaked").check()
    await press(page, "Rotate secret")
    rotated = await copy_secret(page)
    sent = await send_test(page, receiver)
    verify("standard", rotated, sent.headers, sent.body)
    with pytest.raises(BadSignature):
        verify("standard", secret, sent.headers, sent.body)
    await follow(page, "Settings")
    await page.go_back()
    assert rotated not in await page.content()

    await follow(page, "Settings")
    await follow(page, "Delete endpoint")
    await expect(page.get_by_text("This cannot be undone.")).to_be_visible()
    assert await site.endpoint(endpoint)
    await press(page, "Delete endpoint")
    await expect(page.get_by_text("No endpoints yet")).to_be_visible()
    assert (await site.api("GET", "/api/webhooks"))["items"] == []

    assert faults == []
    await site.stop()
    for private in (session["token"], secret, rotated, "private-path"):
        assert private not in json.dumps(site.logs)


async def test_by_keyboard_without_javascript(site, receiver, browser):
    await site.start()
    page = await browser.new_page(java_script_enabled=False)
    await page.goto((await site.session())["portalUrl"])

    async def tab_to(name):
        for _ in range(25):
            await page.keyboard.press("Tab")
            if await page.evaluate(
                "name => [document.activeElement, ...document.activeElement.labels ?? []]"
                ".some(each => each.textContent.trim().startsWith(name))",
                name,
            ):
                return
        pytest.fail(f"the keyboard does not reach {name}")

    async def activate(name):
        await tab_to(name)
        async with page.expect_navigation():
            await page.keyboard.press("Enter")

    await activate("Add endpoint")
    await tab_to("Endpoint URL")
    await page.keyboard.insert_text(receiver.url("/", "a.test"))
    await tab_to("task.created")
    await page.keyboard.press("Space")
    await activate("Add endpoint")
    secret = await page.locator("#secret").text_content()
    await activate("Send test")
    await expect(page.get_by_role("status")).to_contain_text("Test delivered.")
    verify("standard", secret, receiver.requests[0].headers, receiver.requests[0].body)
    assert (await site.api("GET", "/api/webhooks"))["items"][0]["events"] == ["task.created"]
    for name in ("Settings", "Delete endpoint", "Delete endpoint"):
        await activate(name)
    assert (await site.api("GET", "/api/webhooks"))["items"] == []


async def test_another_site_can_link_in_but_not_act_and_tabs_stay_apart(site, receiver, browser):
    await site.start()
    ours, theirs = [await site.add_endpoint(receiver, name) for name in ("acme", "globex")]
    session, app = await site.session("acme"), await site.receiver(ca=None)
    context = await browser.new_context()
    first, second, other = [await context.new_page() for _ in range(3)]

    async def visit_other_site(page, html):
        app.respond = lambda request: (200, {"Content-Type": "text/html"}, html)
        await page.goto(app.url("/", "localhost"))

    await visit_other_site(first, f'<a href="{session["portalUrl"]}">Webhooks</a>')
    await follow(first, "Webhooks")
    await expect(first.get_by_role("banner")).to_contain_text("acme")
    traces = await first.evaluate("[location.href, document.referrer, document.cookie].join()")
    assert session["token"] not in traces + await first.content()
    home = first.url

    await second.goto((await site.session("globex"))["portalUrl"])
    await first.goto(f"{home}endpoints/{ours['id']}")
    token = await first.locator("[name=form_token]").first.input_value()
    await visit_other_site(
        other,
        f'<form method="post" action="{first.url}/delete">'
        f'<input name="form_token" value="{token}"><button>Go</button></form>',
    )
    await press(other, "Go")
    await expect(other.get_by_role("heading")).to_have_text("Your session has ended")

    await press(first, "Pause")
    assert [(await site.endpoint(each))["status"] for each in (ours, theirs)] == [
        "paused",
        "active",
    ]
    await press(first, "Sign out")
    await second.reload()
    await expect(second.get_by_role("banner")).to_contain_text("globex")


async def test_a_replays_progress_moves_without_a_reload(site, receiver, browser):
    await site.start()
    site.publish_many([1, 2])
    await site.settle()
    endpoint = await site.add_endpoint(receiver, ratePerMinute=1)
    page = await browser.new_page()
    await page.goto((await site.session())["portalUrl"])
    await page.goto(f"{page.url}endpoints/{endpoint['id']}/replay")
    await page.get_by_label("All that match this endpoint").check()
    await press(page, "Start replay")
    await expect(page.locator("#replay")).to_contain_text("Replay in progress")
    await site.advance(MINUTE)
    await expect(page.locator("#replay")).to_contain_text("2 of 2 sent")
