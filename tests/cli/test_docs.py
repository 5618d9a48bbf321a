"""The README's and the manual's commands, run as they are written."""

import asyncio
import os
import re
import signal
import socket
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import aiohttp
import pytest

from tests.cli.shell import commands
from tests.support.site import COMMAND, until
from tests.support.tools import ROOT, require_program

README = (ROOT / "README.md").read_text()
GETTING_STARTED = (ROOT / "docs/getting-started.md").read_text()
COMMANDS = (ROOT / "docs/commands.md").read_text()


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.DOTALL | re.MULTILINE)


class Shell:
    def __init__(self, process):
        self._process, self.shown = process, ""

    async def read_until(self, text):
        with suppress(TimeoutError):
            async with asyncio.timeout(60):
                while text not in self.shown and (line := await self._process.stdout.readline()):
                    self.shown += line.decode()
        assert text in self.shown, self.shown

    async def run(self, script):
        self._process.stdin.write(script.encode())

    async def finish(self, script):
        self.shown = ""
        await self.run(f"{script}echo finished-$?\n")
        await self.read_until("finished-0")
        return self.shown

    async def close(self):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        await self._process.communicate()


@pytest.fixture
def open_shell(site):
    async def open_shell(folder, **variables):
        path = f"{Path(COMMAND).parent}{os.pathsep}{os.environ['PATH']}"
        process = await asyncio.create_subprocess_exec(
            *("sh", "-e"),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            cwd=folder,
            env=os.environ | {"PATH": path} | variables,
            start_new_session=True,
        )
        shell = Shell(process)
        site.closing.push_async_callback(shell.close)
        return shell

    return open_shell


def test_the_readme_opens_with_the_demo_and_the_tests():
    assert re.findall(r"^make \w+", blocks(README, "sh")[0], re.M) == ["make demo", "make test"]


async def test_from_an_existing_database_to_a_verified_delivery_and_on(site, open_shell):
    require_program("sqlite3")
    clone = site.folder / "clone"
    clone.mkdir()
    (clone / "examples").symlink_to(ROOT / "examples")
    with closing(sqlite3.connect(clone / "app.db")) as app:
        app.execute("CREATE TABLE tasks (title TEXT)")
    # Bound and not listening, the port goes to nobody else, and the receiver can still take it.
    reserved = site.closing.enter_context(socket.socket())
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reserved.bind(("127.0.0.1", 0))
    port = reserved.getsockname()[1]
    section = README.partition("## Your first delivery")[2].partition("\n## ")[0]
    start, receive, publish = blocks(section.replace(":8000", f":{port}"), "sh")
    install, init, run = start.splitlines(keepends=True)
    assert install == "pip install .\n"  # which .ci/install-check covers
    first, second, third = [await open_shell(clone) for _ in range(3)]

    await first.finish(init)
    with (clone / "dispatcher.toml").open("a") as config:
        config.write(
            f'[ops]\nlisten = "127.0.0.1:0"\n[network]\nnameservers = ["{site.dns.address}"]\n'
        )
    await first.run(run)
    await first.read_until('"running"')
    await second.run(receive)
    await second.read_until("listening")
    assert "task.moved" in await third.finish(publish)
    await second.read_until(blocks(section, "text")[0])
    async with aiohttp.request("POST", f"http://127.0.0.1:{port}/hook", data="{}") as forged:
        assert forged.status == 401

    async def has_read_all():
        return "unread" not in await third.finish("dispatcher event list\n")

    shown = ""
    for block in blocks(GETTING_STARTED, "sh"):
        shown += await third.finish(block)
        if "INSERT" in block:
            await until(has_read_all, 60)
    assert blocks(GETTING_STARTED, "text")[0] in shown
    await second.read_until("verified invoice.paid")


async def test_the_references_examples_work(site, receiver, open_shell):
    await site.start()
    shell = await open_shell(site.folder, URL=receiver.url("/", "a.test"), TOKEN="t0ken")
    add, search = blocks(COMMANDS, "sh")
    await shell.finish(add)
    site.publish(data={"id": 412, "priority": "HIGH"})
    (request,) = await receiver.wait_for(1)
    assert request.headers["Authorization"] == "Bearer t0ken"
    assert "task.moved" in await shell.finish(search)


def test_the_reference_names_every_command_and_option():
    for name, command in commands():
        assert f"`{name}" in COMMANDS
        for parameter in command.params:
            long = [each for each in parameter.opts if each.startswith("--")]
            assert not long or f"`{long[0]}" in COMMANDS, (name, long)
