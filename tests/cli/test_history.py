"""Why did my customer not get this event?"""

import re

from tests.cli.shell import answer, fields, printed, refusal

DAY = 86_400_000


def outcomes(shown):
    """What ``event show`` says of each endpoint, by the path of its URL."""
    records = [fields(block) for block in shown.split("\n\n") if block.startswith("Endpoint")]
    return {x["Endpoint"].rpartition("/")[2]: (x["Outcome"], x["Why"]) for x in records}


async def test_event_show_explains_every_endpoint(site, receiver):
    site.configure(profiles={"standard": {"retry": {"waits": ["1h"]}}})
    await site.start()
    receiver.respond = lambda request: 200 if request.path == "/fine" else (500, {}, "disk full")
    await site.add_endpoint(receiver, path="/fine")
    await site.add_endpoint(receiver, path="/other", events=["invoice.*"])
    await site.add_endpoint(receiver, path="/picky", filter={"data.n": [2]})
    await site.add_endpoint(receiver, path="/paused", status="paused")
    await site.add_endpoint(receiver, path="/flaky")
    await site.add_endpoint(receiver, path="/once", profile="ai-tasker")
    await site.add_endpoint(receiver, path="/moved", host="moved.test")
    site.dns.point("moved.test", "127.0.0.2")
    await site.restart()  # forgets the address that was just vetted
    site.publish(id="evt_1", data={"n": 1})
    await site.settle()
    await site.add_endpoint(receiver, path="/late")

    said = outcomes(await printed(site, "event", "show", "evt_1"))
    assert {path: outcome for path, (outcome, _) in said.items()} == {
        "fine": "delivered",
        "other": "not subscribed",
        "picky": "filtered",
        "paused": "held",
        "flaky": "waiting",
        "once": "failed",
        "moved": "refused",
        "late": "created later",
    }
    assert "500" in said["once"][1] and "disk full" in said["once"][1]
    assert "next retry" in said["flaky"][1] and "private" in said["moved"][1]


async def test_an_expired_delivery_says_so(site, receiver):
    site.configure(state={"retention": "1h"})
    await site.start()
    await site.add_endpoint(receiver, path="/paused", status="paused")
    site.publish(id="evt_1")
    for _ in range(9):
        await site.advance(600_000)
    assert outcomes(await printed(site, "event", "show", "evt_1"))["paused"][0] == "expired"


async def test_rows_that_went_nowhere_come_with_the_reason(site):
    await site.start()
    site.publish(id="lonely")
    site.publish(id="broken", data="{oops")
    await site.settle()
    assert "has no endpoint" in fields(await printed(site, "event", "show", "lonely"))["Status"]
    _, rejected = (await printed(site, "event", "list", "--status", "rejected")).splitlines()
    assert re.search("broken +rejected: .*JSON", rejected)
    assert "rolled back" in await refusal(site, "event", "show", "never")


async def test_rows_not_read_yet_are_listed_and_shown(site):
    site.configure(limits={"free_disk_bytes": 2**60})
    await site.start()
    site.publish(id="stuck", data={"n": 7})
    listed = await site.command("event", "list", "--workspace", "acme")
    assert re.search("unread-1 .* stuck +unread: .*not been read yet", listed.out)
    assert "dispatcher status" in listed.err
    assert '{"n": 7}' in await printed(site, "event", "show", "unread-1")


async def test_events_are_found_by_each_option_and_across_pages(site):
    await site.start()
    site.publish(
        "acme", "task.moved", {"word": "needle"}, id="old", created_at=site.clock.wall() - DAY
    )
    site.publish("acme", "invoice.paid", {"word": "needle"}, id="7")
    site.publish("globex", "task.moved", id="7")
    site.publish_many([{}] * 1100, "busy")
    await site.settle()

    async def found(*options):
        page = await answer(site, "event", "list", *options)
        return [(each["workspaceId"], each["eventId"]) for each in page["items"]], page["more"]

    assert await found("-w", "acme", "--type", "task.*") == ([("acme", "old")], False)
    assert await found("--contains", "needle", "--since", "2h") == ([("acme", "7")], False)
    assert await found("--until", "2h") == ([("acme", "old")], False)
    many, more = await found("--limit", 1050)
    assert (len(set(many)), more) == (1050, True)

    assert "globex" in await refusal(site, "event", "show", "--event-id", "7")
    shown = await answer(site, "event", "show", "--event-id", "7", "-w", "acme")
    assert shown["type"] == "invoice.paid"
    assert "--event-id" in await refusal(site, "event", "show", "7", "-w", "acme")


async def test_deliveries_are_listed_shown_and_resent(site, receiver):
    await site.start()
    receiver.respond = lambda request: 200 if request.path == "/good" else (500, {}, "try later")
    good = await site.add_endpoint(receiver, path="/good")
    bad = await site.add_endpoint(receiver, path="/bad", profile="ai-tasker")
    await site.add_endpoint(receiver, "globex", path="/good")
    for n in range(3):
        site.publish(id=f"e{n}", data={"n": n})
    site.publish("globex")
    await site.settle()

    merged = await answer(site, "delivery", "list", "--workspace", "acme", "--limit", 4)
    assert [each["eventId"] for each in merged["items"]] == ["e2", "e2", "e1", "e1"]
    assert merged["more"]
    listed = await printed(site, "delivery", "list", "--endpoint", good["id"], "--status", "failed")
    assert listed == "No deliveries found.\n"
    _, newest, *older = (
        await printed(site, "delivery", "list", "--endpoint", bad["id"])
    ).splitlines()
    assert len(older) == 2 and "failed" in newest
    id = newest.split()[0]
    shown = await printed(site, "delivery", "show", id)
    assert "try later" in shown and '{"n": 2}' in shown

    assert (await site.command("delivery", "resend", id)).code == 1
    receiver.respond = lambda request: 200
    assert fields(await printed(site, "delivery", "resend", id))["Status"] == "delivered"
    receiver.respond = lambda request: 500
    assert (await site.command("delivery", "resend", id)).code == 1
    listed = await printed(site, "delivery", "list", "--endpoint", bad["id"], "--limit", 1)
    assert re.search("delivered .* a later resend failed: 500$", listed)
