import json

import pytest

from tests.cli.shell import answer, printed, refusal

SECRET = "whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8="


def line(name, **fields):
    endpoint = {"workspaceId": "acme", "url": f"https://a.test/{name}"} | fields
    return json.dumps(endpoint, ensure_ascii=False)


async def endpoints(site):
    return (await site.api("GET", "/api/webhooks", limit=1000))["items"]


async def test_each_line_is_reported_by_its_number_and_a_repeat_changes_nothing(site):
    await site.start()
    lines = [
        line("kept", secret=SECRET),
        "",
        line("fresh"),
        "{not json",
        line("huge", description="x" * 70_000),
        line("rate", ratePerMinute="many"),
        json.dumps({"url": "https://a.test/homeless"}),
    ]
    command = ("endpoint", "import", "-", "--workspace", "fallback")
    ran = await site.command(*command, input="\n".join(lines))
    *reports, totals = ran.out.splitlines()
    said = dict(each.split(": ", 1) for each in reports)
    assert (ran.code, totals) == (1, "3 created, 3 refused.")
    assert list(said) == [f"line {n}" for n in (1, 3, 4, 5, 6, 7)]
    assert SECRET not in ran.out and "new secret whsec_" in said["line 3"]
    assert "JSON" in said["line 4"] and "KiB" in said["line 5"]
    assert "ratePerMinute" in said["line 6"]
    before = await endpoints(site)
    assert [each["workspaceId"] for each in before] == ["fallback", "acme", "acme"]

    again = await site.command(*command, input="\n".join(lines))
    assert again.out.splitlines()[-1] == "3 already there, 3 refused."
    assert await endpoints(site) == before


async def test_a_dry_run_in_many_parts_counts_as_one(site):
    site.configure(limits={"endpoints_per_workspace": 298})
    await site.start()
    # Short lines reach a request's limit in lines; these long ones, once escaped, that in bytes.
    lines = [line(n, description="é" * 900 * (n > 250)) for n in range(299)] + [line(0)]
    ran = await site.command(
        "endpoint", "import", "-", "--dry-run", "--json", input="\n".join(lines)
    )
    results = json.loads(ran.out)["items"]
    assert [each["result"] for each in results] == ["would_create"] * 298 + ["refused", "exists"]
    assert [each["line"] for each in results] == list(range(1, 301))
    assert (ran.code, await endpoints(site)) == (1, [])


@pytest.mark.parametrize("ending", ["\r\n", "\r"])
async def test_files_as_people_save_them(site, ending):
    await site.start()
    description = "café\u2028\x85crème"
    text = ending.join([line(1, description=description), "  ", f" {line(2)}\t", "", ""])
    (site.folder / "mes données.jsonl").write_bytes(text.encode("utf-8-sig"))
    results = (await answer(site, "endpoint", "import", "mes données.jsonl"))["items"]
    assert [(each["line"], each["result"]) for each in results] == [(1, "created"), (3, "created")]
    assert [each["description"] for each in await endpoints(site)] == ["", description]
    assert "2 already there" in await printed(site, "endpoint", "import", "mes données.jsonl")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (line(1).encode("utf-16"), "not UTF-8"),
        (f"[\n{line(1)},\n{line(2)}\n]".encode(), "JSON array"),
        (b"\n", "no endpoints"),
    ],
)
async def test_another_kind_of_file_is_refused_whole(site, content, cause):
    (site.folder / "endpoints").write_bytes(content)
    assert cause in await refusal(site, "endpoint", "import", "endpoints")


async def test_a_null_workspace_gets_the_default(site):
    await site.start()
    lines = f"{line('a', workspaceId=None)}\n7"
    ran = await site.command("endpoint", "import", "-", "-w", "fallback", input=lines)
    assert ran.out.endswith("1 created, 1 refused.\n")
    (made,) = (await site.api("GET", "/api/webhooks"))["items"]
    assert made["workspaceId"] == "fallback"
