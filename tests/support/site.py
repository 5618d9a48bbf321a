"""One installation for a test: an app's database, a config, a daemon, and the world outside."""

import asyncio
import inspect
import json
import os
import signal
import sqlite3
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp

from dispatcher.admin.state import create_state
from dispatcher.clock import format_time
from dispatcher.config import load_config
from dispatcher.daemon import open_daemon
from dispatcher.outbox.schema import CREATE_TABLE
from tests.support.clock import MovableClock
from tests.support.receiver import Receiver

COMMAND = str(Path(sys.executable).with_name("dispatcher"))
OPERATOR_TOKEN = "operator-token-for-tests"


class Answer(NamedTuple):
    status: int
    body: Any


class Ran(NamedTuple):
    code: int
    out: str
    err: str


async def until(probe, timeout=10):
    """The first true value of a function, sync or async, that has no signal to wait on."""
    async with asyncio.timeout(timeout):
        while True:
            value = probe()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await asyncio.sleep(0.005)


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {as_toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(as_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


class Site:
    """Every name under ``.test`` is 127.0.0.1, which is allowed; 127.0.0.2 and up are blocked.

    ``start`` runs the daemon in this process on ``clock``; ``spawn`` runs the real command.
    """

    def __init__(self, folder, ca, dns):
        self.folder, self.ca, self.dns = folder, ca, dns
        self.clock = MovableClock()
        self.daemon = self.process = None
        self.ops_url = self.api_url = None
        self.logs = []  # the real process's lines, parsed; all its runs add to it
        self.closing = AsyncExitStack()
        self._running = self._log_reader = None
        dns.point("*.test", "127.0.0.1")
        ca.cert_pem.write_to_path(folder / "ca.pem")
        (folder / "api-token").write_text(OPERATOR_TOKEN)
        self.config_file, self.database = folder / "dispatcher.toml", folder / "app.db"
        self.state = folder / "state"
        self.settings = {}
        self.configure(
            outbox={"database": "app.db"},
            state={"directory": "state"},
            ops={"listen": "127.0.0.1:0"},
            network={"allow": ["127.0.0.1/32"], "nameservers": [dns.address], "ca_file": "ca.pem"},
        )
        self.app = self.connect_app()
        self.app.executescript(f"PRAGMA journal_mode = WAL; {CREATE_TABLE}")

    def configure(self, **sections):
        """Merge settings into the config file, for the next start."""
        for name, values in sections.items():
            self.settings.setdefault(name, {}).update(values)
        lines = (f"{name} = {as_toml(values)}\n" for name, values in self.settings.items())
        self.config_file.write_text("".join(lines), encoding="utf-8")

    def serve_api(self):
        self.configure(api={"listen": "127.0.0.1:0", "token_file": "api-token"})

    @property
    def config(self):
        return load_config(self.config_file)

    def connect_app(self):
        app = sqlite3.connect(self.database)
        app.execute("PRAGMA synchronous = OFF")
        self.closing.callback(app.close)
        return app

    def publish(self, workspace="acme", type="task.moved", data=None, **columns):
        self.publish_many([data], workspace, type, **columns)

    def publish_many(self, datas, workspace="acme", type="task.moved", **columns):
        """One transaction. Text and bytes go in as they are, and other data as JSON."""
        columns = {"created_at": format_time(self.clock.wall())} | columns
        names = ["workspace_id", "type", "data", *columns]
        sql = (
            f"INSERT INTO webhook_outbox ({','.join(names)}) VALUES ({','.join('?' * len(names))})"
        )
        texts = (x if isinstance(x, str | bytes | None) else json.dumps(x) for x in datas)
        with self.app:
            self.app.executemany(sql, ((workspace, type, x, *columns.values()) for x in texts))

    async def receiver(self, **options):
        return await self.closing.enter_async_context(
            await Receiver.start(**{"ca": self.ca} | options)
        )

    def init(self):
        if not self.state.exists():
            create_state(self.config, self.clock)

    async def start(self):
        self.init()
        running = AsyncExitStack()
        self.daemon = await running.enter_async_context(open_daemon(self.config, self.clock))
        self._running = running
        self._listening_on(self.daemon.ops_address, self.daemon.api_address)
        return self.daemon

    async def spawn(self, *prefix, options=()):
        """Returns once it is running. If it exits instead, raises with what it printed."""
        self.init()
        self.process = process = await asyncio.create_subprocess_exec(
            *prefix, COMMAND, "run", *options, cwd=self.folder, stderr=asyncio.subprocess.PIPE
        )
        running = asyncio.get_running_loop().create_future()

        async def read_log():
            first = len(self.logs)
            async for line in process.stderr:
                entry = json.loads(line) if line.startswith(b"{") else {"event": line.decode()}
                self.logs.append(entry)
                if entry["event"] == "running":
                    running.set_result(entry)
            if not running.done():
                running.set_exception(RuntimeError(f"it did not start: {self.logs[first:]}"))

        self._log_reader = asyncio.create_task(read_log())
        entry = await running
        self._listening_on(entry["ops"], entry.get("api"))
        return process

    async def stop(self, signal_number=signal.SIGTERM):
        """Stop whichever daemon runs, and return a process's exit code."""
        if self.process is not None:
            process, self.process = self.process, None
            if process.returncode is None:
                process.send_signal(signal_number)
            await self._log_reader
            return await process.wait()
        if self.daemon is not None:
            engine, self.daemon = self.daemon.engine, None
            if signal_number == signal.SIGTERM:
                await engine.sender.finish()
            await self._running.aclose()
            if engine.crashed.done():
                raise engine.crashed.result()
        return None

    async def kill(self):
        await self.stop(signal.SIGKILL)

    async def restart(self):
        again = self.start if self.process is None else self.spawn
        await self.stop()
        await again()

    async def close(self):
        try:
            await self.kill()
        finally:
            await self.closing.aclose()

    async def request(self, method, path, body=None, *, token=None, **query):
        """On the control socket, or on ``api.listen`` when there is a token ("" sends none)."""
        connector, base, headers = None, self.api_url, {}
        if token is None:
            connector, base = aiohttp.UnixConnector(str(self.state / "control.sock")), "http://c"
        elif token:
            headers["Authorization"] = f"Bearer {token}"
        content = {"data": body} if isinstance(body, bytes) else {"json": body}
        async with (
            aiohttp.ClientSession(connector=connector, headers=headers) as session,
            session.request(method, base + path, params=query, **content) as response,
        ):
            return Answer(response.status, json.loads(await response.read() or "null"))

    async def api(self, method, path, body=None, **options):
        """The body of an answer that must be a success."""
        answer = await self.request(method, path, body, **options)
        assert answer.status < 300, answer
        return answer.body

    async def add_endpoint(self, receiver, workspace="acme", path="/", host="a.test", **fields):
        url = receiver if isinstance(receiver, str) else receiver.url(path, host)
        return await self.api(
            "POST", "/api/webhooks", {"workspaceId": workspace, "url": url} | fields
        )

    async def endpoint(self, endpoint):
        return await self.api("GET", f"/api/webhooks/{endpoint['id']}")

    async def deliveries(self, endpoint, **query):
        path = f"/api/webhooks/{endpoint['id']}/deliveries"
        return (await self.api("GET", path, **query))["items"]

    async def attempts(self, endpoint, **query):
        path = f"/api/webhooks/{endpoint['id']}/attempts"
        return (await self.api("GET", path, **query))["items"]

    async def wait_for_deliveries(self, endpoint, count=1, timeout=10, **fields):
        """The deliveries with these values, such as ``status="failed"``, once there are enough."""

        async def probe():
            found = await self.deliveries(endpoint, limit=1000)
            found = [each for each in found if fields.items() <= each.items()]
            return len(found) >= count and found

        return await until(probe, timeout)

    async def session(self, workspace="acme", role="owner", user="u1"):
        wanted = {"workspaceId": workspace, "userId": user, "role": role}
        return await self.api("POST", "/api/sessions", wanted)

    async def health(self):
        async with aiohttp.ClientSession() as session, session.get(f"{self.ops_url}/healthz") as r:
            return Answer(r.status, await r.json())

    async def command(self, *words, input=None, env=None):
        """Run ``dispatcher`` with these words in the site's folder."""
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *[COMMAND, *map(str, words)],
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            cwd=self.folder,
            env=os.environ | (env or {}),
        )
        out, err = await process.communicate((input or "").encode())
        return Ran(process.returncode, out.decode(), err.decode())

    async def settle(self):
        """For the daemon in this process: return once it has done all that is due."""
        engine = self.daemon.engine

        async def is_at_rest():
            if engine.crashed.done():
                raise engine.crashed.result()
            if not engine.intake.halt and not engine.intake.mismatched:
                while await engine.intake.run_once():
                    pass
            await engine.recorder.flush()
            await asyncio.sleep(0)
            return (
                all(chore.resting.is_set() for chore in engine.chores.values())
                and not any(lane.refilling for lane in engine.directory.lanes.values())
                and not engine.scheduler.slots.used
                and not engine.scheduler.slots.ramp.timer
                and not engine.recorder.unstored
            )

        await until(is_at_rest, 30)

    async def advance(self, milliseconds):
        """Settle, let the time pass in one step, and settle again."""
        await self.settle()
        self.clock.advance(milliseconds)
        await self.settle()

    def _listening_on(self, ops, api):
        self.ops_url, self.api_url = f"http://{ops}", api and f"http://{api}"
