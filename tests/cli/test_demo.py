import json
import re
import tempfile
from pathlib import Path

import aiohttp
import psutil
import pytest

from dispatcher.cli.client import Client, Refused
from tests.cli.shell import terminal


@pytest.fixture
def scratch():
    """Where the demo makes its folder. Short, since a socket goes in it."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


async def test_the_tour_ends_by_itself_when_not_on_a_terminal(site, scratch):
    ran = await site.command("demo", env={"TMPDIR": str(scratch)})
    assert (ran.code, ran.err) == (0, "")
    story = "COMMIT.*verified.*ROLLBACK.*503 on purpose.*/chat [^\n]*verified.*disabled.*/portal/"
    assert re.search(story, ran.out, re.DOTALL), ran.out
    assert f"{ran.out.count('signature verified')} deliveries verified" in ran.out
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize("count", [1, 30])
async def test_it_ends_after_the_deliveries_asked_for(site, scratch, count):
    ran = await site.command("demo", "--events", count, "--json", env={"TMPDIR": str(scratch)})
    assert ran.code == 0, ran
    assert json.loads(ran.out)["verified"] == ran.err.count("signature verified") == count
    assert list(scratch.iterdir()) == []


async def test_on_a_terminal_it_serves_a_live_portal_until_ctrl_c(scratch):
    async with terminal(scratch, "demo", env={"TMPDIR": str(scratch)}) as person:
        link = (await person.expect(r"(http://\S+token=[\w-]+)\x1b"))[1]
        await person.expect(r"(?s)Ctrl-C.*signature verified")
        jar = aiohttp.CookieJar(unsafe=True)
        async with aiohttp.ClientSession(cookie_jar=jar) as browser, browser.get(link) as page:
            assert page.status == 200
            assert "CRM sync" in await page.text()
        (control,) = scratch.glob("*/state/control.sock")
        with pytest.raises(Refused, match="no address"):
            Client(control).post("/api/webhooks", {"workspaceId": "acme", "url": "https://a.test"})

        (daemon,) = psutil.Process(person.process.pid).children()
        person.interrupt()
        assert await person.status() == 0
        assert "deliveries verified" in person.screen and "Traceback" not in person.screen
        assert not daemon.is_running()
    assert list(scratch.iterdir()) == []
