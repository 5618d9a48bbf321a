import json
import re

from tests.delivery.helpers import act
from tests.support.clock import DAY, MINUTE
from tests.support.tools import ROOT

PAGE = (ROOT / "docs/delivery-controls.md").read_text()


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


async def test_the_examples_work(site, receiver):
    filter, headers, replay = map(json.loads, examples("json"))
    await site.start()
    plain = await site.add_endpoint(receiver, path="/plain", events=["task.due"])
    await site.add_endpoint(receiver, path="/picky", filter=filter, headers=headers)
    site.app.executescript(*examples("sql"))
    site.publish(data={"task": {"priority": "HIGH"}}, meta='{"app": "tasks"}')
    await site.advance(DAY - MINUTE)
    await site.advance(MINUTE)

    picky, later = receiver.requests
    assert (picky.path, picky.headers["Authorization"]) == ("/picky", headers["Authorization"])
    assert (later.path, later.json()["data"]) == ("/plain", {"id": 412})
    assert (await act(site, plain, "replay", replay))["replay"]["only"] == "failed"


async def test_the_options_exist(site):
    known = (await site.command("endpoint", "add", "--help")).out
    known += (await site.command("endpoint", "replay", "--help")).out
    options = re.findall(r"--[a-z][a-z-]+", PAGE.replace("|---", ""))
    assert options and all(option in known for option in options)
