"""A workspace with something of everything in it, and the portal's pages for it."""

from tests.support.clock import MINUTE

TASK = {"task": {"id": 412, "title": "Fix the login page", "priority": "HIGH"}, "to": "Done"}


async def fill(site):
    """On a running daemon. Returns each page's path below the session's own."""
    receiver = await site.receiver()
    answers = {"/tasks": (200, {}, '{"received": true}'), "/builds": 200, "/sync": 200, "/in": 204}
    receiver.respond = lambda request: answers[request.path]

    async def add(host, path, description, **fields):
        return await site.add_endpoint(
            receiver, "acme", path, host, description=description, **fields
        )

    paused = await add("warehouse.test", "/in", "Data warehouse")
    disabled = await add("crm.test", "/sync", "Legacy CRM sync", events=["task.*"])
    failing = await add(
        "ci.test",
        "/builds",
        "Release automation",
        events=["task.moved", "sprint.closed"],
        ordered=True,
        ratePerMinute=600,
        filter={"data.task.priority": ["HIGH", "URGENT"]},
        headers={"Authorization": "Bearer hidden"},
    )
    healthy = await add("chat.test", "/tasks", "Team chat", events=["task.*", "comment.created"])

    async def happen(*types):
        for type in types:
            site.publish(type=type, data=TASK)
        await site.advance(MINUTE)

    await happen(*["task.moved", "task.created", "task.moved", "comment.created"] * 6)
    await site.api("PUT", f"/api/webhooks/{paused['id']}", {"status": "paused"})
    answers["/sync"] = 410
    answers["/builds"] = (503, {}, "upstream connect error: no healthy upstream")
    await happen("task.moved")
    await happen("task.moved", "comment.created")
    await site.advance(6 * MINUTE)
    await happen("task.created")
    await site.api("POST", f"/api/webhooks/{failing['id']}/replay", {"since": "2020-01-01"})
    await site.settle()
    stuck = (await site.attempts(failing))[0]["deliveryId"]
    busy = f"endpoints/{failing['id']}"
    return {
        "list": "",
        "new": "new",
        "attempts": busy,
        "deliveries": f"{busy}/deliveries",
        "delivery": f"deliveries/{stuck}",
        "disabled": f"endpoints/{disabled['id']}?event=none",
        "signing": f"endpoints/{healthy['id']}/signing",
        "edit": f"{busy}/edit",
        "rotate": f"{busy}/rotate",
        "replay": f"{busy}/replay",
        "delete": f"{busy}/delete",
        "missing": "endpoints/wh_0",
    }


async def tour(site, page):
    """Bring the browser to each kind of page in turn, and yield its name."""
    await page.goto((await site.session())["portalUrl"])
    home = page.url
    yield "empty"
    paths = await fill(site)
    for name, path in paths.items():
        await page.goto(home + path)
        yield name
    await page.goto(home + "new")
    await page.get_by_label("Endpoint URL").fill("http://chat.test/tasks")
    await page.get_by_role("button", name="Add endpoint").click()
    await page.locator("#url-problem").wait_for()
    yield "refused"
    await page.goto(home + paths["signing"].replace("signing", "rotate"))
    await page.get_by_role("button", name="Rotate secret").click()
    await page.locator("#secret").wait_for()
    await page.wait_for_load_state()
    await page.get_by_role("button", name="Send test").click()
    await page.get_by_text("Test delivered.").wait_for()
    yield "secret"
    await page.get_by_role("button", name="Sign out").click()
    await page.get_by_role("heading", name="You are signed out").wait_for()
    await page.wait_for_load_state()
    yield "signed-out"
