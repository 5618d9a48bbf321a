import asyncio
import os
import re
from pathlib import Path

from dispatcher.web.routes import route_table
from tests.api.helpers import at, verified
from tests.support.site import COMMAND
from tests.support.tools import ROOT, require_program


async def run_examples(site, page, replacements=()):
    text = (ROOT / "docs" / page).read_text()
    script = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    for old, new in replacements:
        script = script.replace(old, new)
    shell = await asyncio.create_subprocess_exec(
        *("sh", "-ec", script),
        cwd=site.folder,
        env=os.environ | {"PATH": f"{Path(COMMAND).parent}:{os.environ['PATH']}", "no_proxy": "*"},
        stdout=asyncio.subprocess.PIPE,
    )
    output = (await shell.communicate())[0].decode()
    assert shell.returncode == 0, output
    return output


async def test_the_api_page_lists_every_route(live):
    listed = re.findall(r"`([A-Z]+ /api/[^`]+)`", (ROOT / "docs" / "api.md").read_text())
    routes = {f"{route.method} {route.path}" for route in route_table(live.daemon.manager)}
    assert set(listed) == routes | {"GET /api/openapi.json"}


async def test_the_api_pages_examples(live, receiver):
    require_program("curl")
    require_program("jq")
    places = ("http://127.0.0.1:9471", live.api_url), ("https://example.com/", receiver.url())
    output = await run_examples(live, "api.md", places)
    assert '"status":"delivered"' in output
    assert "portalUrl" in output


async def test_moving_over(live, receiver):
    require_program("sqlite3")
    secret = "whsec_" + "a" * 32
    with live.app:
        live.app.execute("CREATE TABLE hooks (id, team_id, url, secret, enabled)")
        live.app.execute("INSERT INTO hooks VALUES (7, 42, ?, ?, 0)", (receiver.url(), secret))
    await run_examples(live, "moving-over.md")
    (endpoint,) = (await live.api("GET", "/api/webhooks", workspaceId=42))["items"]
    assert (endpoint["externalId"], endpoint["status"]) == ("7", "paused")
    await live.api("POST", at(endpoint, "test"))
    verified(live, receiver.requests[0], secret)
