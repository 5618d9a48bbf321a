import asyncio
import json

from dispatcher.errors import Unavailable
from tests.api.helpers import at, verified


async def run(site, lines, **options):
    lines = [each if isinstance(each, str) else json.dumps(each) for each in lines]
    return (await site.api("POST", "/api/imports", {"lines": lines} | options))["items"]


def results(items):
    return [each["code"] or each["result"] for each in items]


def line(receiver, path, **fields):
    return {"workspaceId": "acme", "url": receiver.url(path, "a.test")} | fields


async def test_each_line_has_a_result_and_a_second_run_changes_nothing(site, receiver):
    site.configure(catalogue={"task.moved": "Moved."})
    await site.start()
    lines = [
        line(receiver, "/1", externalId=1, profile="eel", secret="whsec_their-old-secret"),
        line(receiver, "/2", status="paused", events=["task.mvoed"]),
        line(receiver, "/2", events=["task.mvoed"]),
        line(receiver, "/3", externalId="1"),
        line(receiver, "/4", url="http://a.test/"),
        line(receiver, "/5", secret="does not fit"),
        "{not JSON",
    ]
    rest = ["exists", "exists", "url_not_https", "invalid_request", "invalid_json"]
    assert results(await run(site, lines, dryRun=True)) == ["would_create"] * 2 + rest
    assert (await site.api("GET", "/api/webhooks"))["items"] == []

    first = await run(site, lines)
    assert results(first) == ["created"] * 2 + rest
    assert ["secret" in each for each in first] == [False, True] + [False] * 5
    assert "Did you mean task.moved?" in first[1]["warnings"][0]
    for made in first[:2]:
        await site.api("POST", at(made, "test"))
    verified(site, receiver.requests[0], "whsec_their-old-secret", "eel")
    verified(site, receiver.requests[1], first[1]["secret"])

    before = await site.api("GET", "/api/webhooks")
    second = await run(site, lines)
    assert results(second) == ["exists"] * 2 + rest
    assert [each["id"] for each in second] == [each["id"] for each in first]
    assert "whsec_" not in str(second[:4])
    assert await site.api("GET", "/api/webhooks") == before


async def test_a_dry_run_in_parts_foretells_the_real_one(live, receiver):
    await live.api("PUT", "/api/workspaces/acme", {"endpointLimit": 2})
    parts = [[line(receiver, path) for path in paths] for paths in (["/1"], ["/1", "/2", "/3"])]
    foretold = {"one": [], "another": []}
    for part in parts:
        for name, so_far in foretold.items():
            so_far += results(await run(live, part, dryRun=True, run=name))
    expected = ["would_create", "exists", "would_create", "endpoint_limit"]
    assert foretold == {"one": expected, "another": expected}
    real = [result for part in parts for result in results(await run(live, part))]
    assert real == ["created", "exists", "created", "endpoint_limit"]


async def test_two_runs_at_once_make_each_endpoint_once(live, receiver):
    lines = [line(receiver, f"/{n}") for n in range(5)]
    first, second = await asyncio.gather(run(live, lines), run(live, lines))
    assert sorted(results(first + second)) == ["created"] * 5 + ["exists"] * 5


async def test_a_fault_does_not_lose_the_secrets_of_earlier_lines(live, receiver, monkeypatch):
    store, lines = live.daemon.engine.store, [line(receiver, "/1"), line(receiver, "/2")]
    write = store.write_synced

    async def fill_the_disk_after_one(*arguments):
        if live.daemon.engine.directory.lanes:
            raise Unavailable("the disk is full", code="state_unwritable")
        return await write(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(store, "write_synced", fill_the_disk_after_one)
        items = await run(live, lines)
    assert results(items) == ["created", "state_unwritable"]
    await live.api("POST", at(items[0], "test"))
    verified(live, receiver.requests[0], items[0]["secret"])
    assert results(await run(live, lines)) == ["exists", "created"]


async def test_a_line_may_hold_what_sqlite_exports(live, receiver):
    lines = [
        line(receiver, "/1", secret=None, ordered=1, ratePerMinute="60", externalId="007"),
        line(receiver, "/2", status=None, ordered=0, filter={"data.n": ["1", 1, "null"]}),
        line(receiver, "/3", ordered=2),
    ]
    items = await run(live, lines)
    assert results(items) == ["created", "created", "invalid_request"]
    assert items[0]["secret"].startswith("whsec_")
    first, second = [await live.endpoint(each) for each in items[:2]]
    assert (first["ordered"], first["ratePerMinute"], first["externalId"]) == (True, 60, "007")
    assert (second["ordered"], second["filter"]) == (False, lines[1]["filter"])


async def test_a_line_whose_url_or_secret_has_changed_since_draws_a_warning(live, receiver):
    first = {"workspaceId": "acme", "externalId": 7, "url": receiver.url(), "profile": "planely"}
    first["secret"] = "the first secret"
    changes = [{}, {}, {"secret": None}, {"secret": "the second secret"}]
    lines = [json.dumps(first | each) for each in [*changes, {"url": receiver.url("/new")}]]
    results = (await live.api("POST", "/api/imports", {"lines": lines}))["items"]
    assert [each["result"] for each in results] == ["created", *["exists"] * 4]
    *same, (secret,), (url,) = (each["warnings"] for each in results)
    assert same == [[], [], []]
    assert "another secret" in secret and "another url" in url
