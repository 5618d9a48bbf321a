"""What the tests of the outbox and of the files share."""

import asyncio
import os
import re
import sqlite3
from contextlib import closing

import psutil

from tests.support.site import until
from tests.support.tools import ROOT


def examples(page, language):
    text = (ROOT / "docs" / f"{page}.md").read_text("utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


async def run_program(*words, cwd, input="", env=None):
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *words, cwd=cwd, stdin=pipe, stdout=pipe, stderr=pipe, env=os.environ | (env or {})
    )
    out, err = await process.communicate(input.encode())
    assert process.returncode == 0, err.decode()
    return out.decode()


def arrived(receiver, path="/"):
    """The data of the requests to one path, sorted, and with any repeats."""
    return sorted(each.json()["data"] for each in receiver.requests if each.path == path)


def query(path, sql, values=()):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(sql, values).fetchall()


def holds_open(pid, path):
    return any(each.path == str(path.resolve()) for each in psutil.Process(pid).open_files())


async def wait_for_problem(site, code):
    async def probe():
        status, body = await site.health()
        return status == 503 and next((x for x in body["problems"] if x["code"] == code), None)

    return await until(probe, 30)


async def wait_until_healthy(site):
    async def probe():
        return (await site.health()).status == 200

    await until(probe, 30)
