import asyncio
import json
import signal
import sqlite3
from contextlib import closing

from dispatcher.engine.intake import Intake
from dispatcher.outbox.schema import CREATE_TABLE
from tests.operations.helpers import healthy, metrics_where, unhealthy
from tests.support.site import COMMAND


async def test_failing_endpoints_leave_it_healthy(site, receiver):
    receiver.respond = lambda request: 500
    await site.start()
    await site.add_endpoint(receiver)
    site.publish_many(range(5))
    await receiver.wait_for(5)
    await site.settle()
    assert (await site.health()).status == 200


async def test_it_is_not_healthy_before_the_first_look(site, monkeypatch):
    site.publish()
    await site.start()
    await site.settle()
    await site.stop()
    go, run = asyncio.Event(), Intake.run

    async def run_late(intake):
        await go.wait()
        await run(intake)

    monkeypatch.setattr(Intake, "run", run_late)
    await site.start()
    assert (await unhealthy(site, "starting"))["trim"] is None
    go.set()
    assert (await healthy(site))["trim"]["seq"] == 1


async def test_a_missing_table_is_reported_until_it_is_back(site):
    await site.start()
    site.app.execute("DROP TABLE webhook_outbox")
    body = await unhealthy(site, "outbox_missing")
    assert "no webhook_outbox table" in body["reasons"][0]
    ran = await site.command("status")
    assert ran.code == 1
    assert "dispatcher init" in ran.out
    site.app.execute(CREATE_TABLE)
    await healthy(site)


async def test_an_unwritable_store_is_reported_until_it_recovers(site):
    engine = (await site.start()).engine
    await engine.store.read_latest(lambda db: db.execute("PRAGMA busy_timeout = 20").fetchall())
    with closing(sqlite3.connect(site.state / "state.db", timeout=30)) as intruder:
        intruder.execute("BEGIN IMMEDIATE")
        site.publish()
        await unhealthy(site, "state_unwritable")
    await healthy(site)


async def test_a_state_moved_under_the_daemon_is_reported(site):
    await site.start()
    await site.settle()
    (site.state / "state.db").rename(site.state / "moved.db")
    await site.api("GET", "/api/status")
    await unhealthy(site, "state_missing")
    (site.state / "moved.db").rename(site.state / "state.db")
    await site.api("GET", "/api/status")
    await healthy(site)


async def test_status_fits_one_screen(site, receiver):
    await site.start()
    await site.add_endpoint(receiver, status="paused")
    site.publish_many(range(1234))
    await site.settle()
    await metrics_where(site, lambda x: x.get("deliveries_held") == 1234)  # figures may lag
    screen, as_json = await asyncio.gather(site.command("status"), site.command("status", "--json"))
    assert screen.code == 0
    assert "1,234 of them held" in screen.out
    assert len(screen.out.splitlines()) < 24
    assert json.loads(as_json.out)["cursorSeq"] == 1234


async def test_watch_outlasts_the_daemon(site):
    await site.start()
    watcher = await asyncio.create_subprocess_exec(
        COMMAND, "status", "--watch", cwd=site.folder, stdout=asyncio.subprocess.PIPE
    )
    try:
        await watcher.stdout.readuntil(b"up to date")
        await site.stop()
        await watcher.stdout.readuntil(b"not running")
    finally:
        watcher.send_signal(signal.SIGINT)
        await watcher.communicate()
    assert watcher.returncode == 130
