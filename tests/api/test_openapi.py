"""schemathesis against the real process, which may call no address but the test's receiver."""

import asyncio
import ipaddress
import os
import sys
from pathlib import Path

from tests.support.site import OPERATOR_TOKEN

EXAMPLES = os.environ.get("FUZZ_EXAMPLES", "12")  # for each route
SEED = os.environ.get("FUZZ_SEED", "1")
CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance,negative_data_rejection"
)
# Every URL is swapped for the receiver's or for one that is refused without a lookup, and most
# ids for real ones. Deletions get spare ones, so that the other routes keep theirs.
HOOKS = """
import zlib
import schemathesis

@schemathesis.hook
def before_call(context, case, kwargs):
    pick = zlib.crc32(repr((case.path_parameters, case.query, case.body)).encode())
    body = case.body if isinstance(case.body, dict) else {}
    if isinstance(body.get("url"), str):
        body["url"] = URL if pick % 4 else "x" + body["url"]
        if case.method == "POST":
            body.setdefault("workspaceId", "acme")
    if pick % 4 and isinstance(body.get("since"), str) and len(body["since"]) <= 64:
        body["since"] = "2020-01-01"
    if pick % 5 and isinstance((case.path_parameters or {}).get("id"), str):
        ids = SPARE if case.method == "DELETE" else IDS[case.path.split("/")[2]]
        case.path_parameters["id"] = ids[pick % len(ids)]
"""


def all_but(address):
    others = ipaddress.ip_network("0.0.0.0/0").address_exclude(ipaddress.ip_network(address))
    return [*map(str, others), "::/0"]


async def test_no_request_gets_a_5xx_or_an_answer_off_the_schema(site, receiver):
    site.serve_api()
    site.configure(
        network={"deny": all_but("127.0.0.1/32")}, limits={"endpoints_per_workspace": 1000}
    )
    site.dns.forget("*.test")
    site.dns.point("a.test", "127.0.0.1")
    await site.spawn()
    real = [await site.add_endpoint(receiver, profile=x) for x in ("standard", "ai-tasker", "eel")]
    spare = [(await site.add_endpoint(receiver, "spare"))["id"] for _ in range(3)]
    receiver.respond = lambda request: 200 if len(receiver.requests) % 2 else (500, {}, b"\0\xff")
    site.publish_many([{"n": 1}, "not JSON", {"n": 2}])
    await site.wait_for_deliveries(real[0], 2, attempts=1)
    ids = {
        "webhooks": [each["id"] for each in real],
        "deliveries": [each["id"] for each in await site.deliveries(real[0])],
        "events": [each["id"] for each in (await site.api("GET", "/api/events"))["items"]],
        "workspaces": ["other", "spare"],
    }
    values = f"URL, IDS, SPARE = {receiver.url('/', 'a.test')!r}, {ids!r}, {[*spare, 'other']!r}"
    (site.folder / "hooks.py").write_text(values + HOOKS)

    fuzzer = await asyncio.create_subprocess_exec(
        *(Path(sys.executable).with_name("schemathesis"), "run"),
        *(
            f"{site.api_url}/api/openapi.json",
            "--header",
            f"Authorization: Bearer {OPERATOR_TOKEN}",
        ),
        *("--checks", CHECKS, "--phases", "fuzzing", "--max-examples", EXAMPLES, "--seed", SEED),
        *("--generation-database", "none", "--suppress-health-check", "all", "--no-color"),
        *("--request-timeout", "60"),
        cwd=site.folder,
        env=os.environ | {"SCHEMATHESIS_HOOKS": "hooks", "NO_PROXY": "*"},
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    report = (await fuzzer.communicate())[0].decode()
    assert fuzzer.returncode == 0, report
    print(report)

    reached = {entry["event"] for entry in site.logs}
    assert {"endpoint changed", "endpoint deleted", "workspace erased"} <= reached
    before = await site.api("GET", "/api/webhooks", limit=1000)
    await site.restart()  # whatever was accepted can be loaded again
    after = await site.api("GET", "/api/webhooks", limit=1000)
    assert [x["filter"] for x in after["items"]] == [x["filter"] for x in before["items"]]
