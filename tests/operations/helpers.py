"""What the tests of operations share."""

import asyncio
import json
import os
import re
import sqlite3
import subprocess
import threading
from contextlib import asynccontextmanager, closing
from pathlib import Path

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from tests.support.site import COMMAND, until
from tests.support.tools import ROOT

INSERT = "INSERT INTO webhook_outbox (workspace_id, type, data) VALUES ('acme', 'load', ?)"


def doc_block(page, containing):
    blocks = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    (block,) = (each for each in blocks if containing in each)
    return block


async def run_steps(script, paths, **variables):
    """Run shell steps from the docs on other paths, with no service manager or change of user."""
    script = re.sub("|".join(map(re.escape, paths)), lambda found: str(paths[found[0]]), script)
    stand_ins = 'set -e; systemctl() { :; }; sudo() { shift 2; "$@"; }\n'
    path = f"{Path(COMMAND).parent}:{os.environ['PATH']}"
    variables = {name: str(value) for name, value in variables.items()}
    env = os.environ | {"PATH": path, "APP_USER": str(os.getuid())} | variables
    await asyncio.to_thread(
        subprocess.run, ["sh", "-c", stand_ins + script], cwd=ROOT, env=env, check=True
    )


async def fetch(site, path):
    async with aiohttp.ClientSession() as session, session.get(site.ops_url + path) as response:
        return await response.text()


async def metrics(site):
    """Samples by name, without the prefix and with a label's value after a colon."""
    return {
        ":".join([sample.name.removeprefix("dispatcher_"), *sample.labels.values()]): sample.value
        for family in text_string_to_metric_families(await fetch(site, "/metrics"))
        for sample in family.samples
    }


async def metrics_where(site, condition):
    async def probe():
        found = await metrics(site)
        return condition(found) and found

    return await until(probe, 30)


async def health_where(site, condition):
    async def probe():
        answer = await site.health()
        return condition(answer.body) and answer

    return await until(probe, 30)


async def unhealthy(site, code):
    answer = await health_where(site, lambda body: code in [x["code"] for x in body["problems"]])
    assert answer.status == 503
    return answer.body


async def healthy(site):
    return (await health_where(site, lambda body: body["status"] == "ok")).body


async def findings(site, *options):
    ran = await site.command("doctor", "--json", *options)
    found = json.loads(ran.out)["findings"]
    assert all(each["cure"] for each in found if each["level"] != "ok")
    assert ran.code == any(each["level"] == "problem" for each in found)
    return found


def outbox_seqs(site):
    return [seq for (seq,) in site.app.execute("SELECT seq FROM webhook_outbox ORDER BY seq")]


def query(path, sql):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(sql).fetchall()


@asynccontextmanager
async def busy_app(site):
    """An app that commits small transactions. Yields the list of the numbers committed so far."""
    committed, done = [], threading.Event()

    def work():
        with closing(sqlite3.connect(site.database, timeout=30, isolation_level=None)) as db:
            db.execute("PRAGMA synchronous = OFF")
            while not done.wait(0.01) and len(committed) < 30_000:
                numbers = range(len(committed), len(committed) + 3)
                db.execute("BEGIN IMMEDIATE")
                db.executemany(INSERT, [(str(number),) for number in numbers])
                db.execute("COMMIT")
                committed.extend(numbers)

    worker = asyncio.create_task(asyncio.to_thread(work))
    try:
        yield committed
    finally:
        done.set()
        await worker
