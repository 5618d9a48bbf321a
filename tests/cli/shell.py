"""Ways to run the real command: for its answer, for its refusal, and on a terminal."""

import asyncio
import json
import os
import pty
import re
import signal
import termios
from contextlib import asynccontextmanager, suppress

import click

from dispatcher.cli import main
from tests.support.site import COMMAND, until


def commands(group=main, prefix=""):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from commands(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


async def printed(site, *words, **options):
    ran = await site.command(*words, **options)
    assert ran.code == 0, ran
    return ran.out


async def answer(site, *words, **options):
    return json.loads(await printed(site, *words, "--json", **options))


async def refusal(site, *words, code=1, **options):
    ran = await site.command(*words, **options)
    assert (ran.code, ran.out) == (code, ""), ran
    assert "Traceback" not in ran.err
    assert ran.err.startswith("error: " if code == 1 else "Usage: "), ran
    return ran.err


def fields(record):
    """A printed record, by the names of its fields."""
    return dict(re.findall(r"^(\S.*?)  +(.*)$", record, re.MULTILINE))


class Terminal:
    def __init__(self, process, descriptor):
        self.process, self._descriptor, self._shown = process, descriptor, b""

    @property
    def screen(self):
        with suppress(OSError):  # nothing more for now, or for good
            while chunk := os.read(self._descriptor, 65536):
                self._shown += chunk
        return self._shown.decode(errors="replace")

    async def expect(self, pattern):
        return await until(lambda: re.search(pattern, self.screen), 60)

    def type(self, text):
        os.write(self._descriptor, text.encode())

    def interrupt(self):
        os.killpg(self.process.pid, signal.SIGINT)

    async def status(self):
        await until(lambda: self.screen is not None and self.process.returncode is not None, 60)
        return self.process.returncode


@asynccontextmanager
async def terminal(folder, *words, env=None):
    """The command in a process group of its own, on 80 columns."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    os.set_blocking(ours, False)
    process = await asyncio.create_subprocess_exec(
        COMMAND,
        *words,
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        cwd=folder,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "80"} | (env or {}),
        start_new_session=True,
    )
    try:
        yield Terminal(process, ours)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
        os.close(ours)
        os.close(theirs)
