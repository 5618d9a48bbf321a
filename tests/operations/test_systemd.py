import asyncio
import os
import re
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from dispatcher import systemd
from dispatcher.engine import engine as engine_module
from tests.operations.helpers import doc_block, findings, run_steps, unhealthy
from tests.support.site import until
from tests.support.tools import ROOT, require_program


class ServiceManager:
    def __init__(self, address):
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind(address.replace("@", "\0"))
        self.socket.setblocking(False)
        self.messages = []
        asyncio.get_running_loop().add_reader(self.socket, self._receive)

    def _receive(self):
        self.messages.append(self.socket.recv(100).decode())

    async def more_feeds(self, count):
        goal = self.messages.count("WATCHDOG=1") + count
        await until(lambda: self.messages.count("WATCHDOG=1") >= goal, 30)

    def close(self):
        asyncio.get_running_loop().remove_reader(self.socket)
        self.socket.close()


def listen(site, monkeypatch, address):
    manager = ServiceManager(address)
    site.closing.callback(manager.close)
    monkeypatch.setenv("NOTIFY_SOCKET", address)
    monkeypatch.setenv("WATCHDOG_USEC", "80000")
    monkeypatch.delenv("WATCHDOG_PID", raising=False)
    return manager


async def test_ready_watchdog_and_stopping(site, monkeypatch):
    manager = listen(site, monkeypatch, str(site.folder / "notify"))
    site.configure(api={"listen": "127.0.0.1:0"})
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(site.folder))
    await site.spawn()
    await manager.more_feeds(2)
    assert manager.messages[0] == "READY=1"
    await site.api("GET", "/api/status", token=(site.folder / "api-token").read_text())
    site.app.execute("DROP TABLE webhook_outbox")
    await unhealthy(site, "outbox_missing")
    await manager.more_feeds(3)
    assert await site.stop() == 0
    await until(lambda: "STOPPING=1" in manager.messages)


@pytest.mark.skipif(sys.platform != "linux", reason="abstract sockets are Linux's")
async def test_a_stalled_store_starves_the_watchdog(site, monkeypatch):
    manager = listen(site, monkeypatch, f"@{site.folder.name}")
    engine, release, looks = (await site.start()).engine, threading.Event(), []

    def stalled_part():
        looks.append(engine.stalled_part())
        return looks[-1]

    feeding = asyncio.create_task(systemd.feed_watchdog(stalled_part))
    await manager.more_feeds(1)
    with monkeypatch.context() as patch:
        patch.setattr(engine_module, "_STALLED_SECONDS", 0.05)
        hanging = asyncio.create_task(engine.store.write(lambda db: release.wait(60)))
        try:
            await unhealthy(site, "stalled")
            await until(lambda: looks[-5:] == ["store"] * 5)
            assert len(manager.messages) == looks.count(None)
        finally:
            release.set()
            await hanging
    await manager.more_feeds(1)
    feeding.cancel()


def analyze(*words):
    return subprocess.run(
        [require_program("systemd-analyze"), *words], capture_output=True, text=True
    )


async def test_the_install_steps_give_sound_and_hardened_units(site):
    require_program("openssl")
    etc, units = site.folder / "etc", site.folder / "units"
    units.mkdir()
    first_line, _, steps = doc_block("operations.md", "APP_USER=").partition("\n")
    assert re.findall(r"(\w+)=", first_line) == ["APP_USER", "APP_UNIT", "APP_DB"]
    paths = {
        "/etc/dispatcher": etc,
        "/etc/systemd/system": units,
        "/var/lib/dispatcher": site.state,
    }
    await run_steps(steps, paths, APP_UNIT="shop.service", APP_DB=site.database)
    backup = doc_block("backups.md", "dispatcher backup")
    await run_steps(backup, paths, DISPATCHER_CONFIG=etc / "dispatcher.toml")
    assert Path(f"{site.state}-backup/state.db").stat().st_size

    found = await findings(site, "--config", etc / "dispatcher.toml")
    assert not [each for each in found if each["level"] == "problem"]
    assert (etc / "api-token").stat().st_mode & 0o077 == 0
    service = (units / "dispatcher.service").read_text().splitlines()
    assert {"PartOf=shop.service", f"User={os.getuid()}", f"ReadWritePaths={site.folder}"} <= {
        *service
    }
    for unit in units.iterdir():
        unit.write_text(
            unit.read_text().replace("/opt/dispatcher/bin", str(Path(sys.executable).parent))
        )
    verified = analyze("verify", *units.iterdir())
    assert (verified.returncode, verified.stdout + verified.stderr) == (0, "")
    for unit in (ROOT / "systemd").glob("*.service"):
        rated = analyze("security", "--offline=true", unit).stdout
        assert float(re.search(r"exposure level for \S+ ([\d.]+)", rated)[1]) <= 2.0
