"""Real app processes beside the real daemon."""

import asyncio
import json
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from tests.outbox.support import arrived, holds_open, query
from tests.support.clock import MINUTE
from tests.support.site import until

APP = Path(__file__).with_name("flat_out_app.py")
COUNT = "SELECT count(*) FROM webhook_outbox"


async def run_app(site, style, count):
    pipe = asyncio.subprocess.PIPE
    app = await asyncio.create_subprocess_exec(
        sys.executable, APP, site.database, style, str(count), stdin=pipe, stdout=pipe
    )
    site.closing.push_async_callback(app.wait)
    site.closing.callback(app.stdin.close)
    return app, json.loads(await app.stdout.readline())


async def wait_until_closed(site):
    await until(lambda: not holds_open(site.process.pid, site.database), 30)


def rows_in_a_copy(site):
    return query(shutil.copy(site.database, site.folder / "copy.db"), COUNT)[0][0]


async def test_a_flat_out_app_is_unharmed_and_a_copy_after_it_stops_is_whole(site, receiver):
    site.app.close()
    await site.spawn()
    await site.add_endpoint(receiver, events=["other"])
    app, report = await run_app(site, "kept", 10_000)
    # A second writer would fail many with SQLITE_BUSY_SNAPSHOT. A reader can only, and very rarely,
    # hold the write lock for a moment when SQLite finds the WAL index half written.
    assert set(report["errors"]) <= {"SQLITE_BUSY"}
    assert report["collisions"] <= 2
    assert report["largest_wal"] < 40 << 20  # it writes over 80 MB there

    stored = "SELECT count(*) FROM events"
    await until(lambda: query(site.state / "state.db", stored) == [(report["committed"],)], 30)
    await wait_until_closed(site)
    await app.communicate(b"")
    assert rows_in_a_copy(site) == report["committed"]


async def test_an_app_that_connects_for_each_request_loses_nothing(site, receiver):
    site.app.close()
    await site.spawn()
    await site.add_endpoint(receiver)
    await wait_until_closed(site)
    _, report = await run_app(site, "per-request", 1000)
    # With no busy timeout it may meet the daemon's opening, but never the daemon's reading.
    assert set(report["errors"]) <= {"SQLITE_BUSY", "SQLITE_BUSY_RECOVERY"}
    assert report["committed"] > 500

    await receiver.wait_for(report["committed"], timeout=30)
    assert arrived(receiver) == list(range(report["committed"]))

    def folded_in_by_another_request():
        query(site.database, COUNT)
        return not site.database.with_name("app.db-wal").exists()

    await until(folded_in_by_another_request, 30)
    assert rows_in_a_copy(site) == report["committed"]


async def test_the_apps_long_write_lock_and_long_reader_hold_nothing_up(site, receiver):
    await site.start()
    await site.add_endpoint(receiver)
    with closing(sqlite3.connect(site.database, timeout=0)) as reader:
        reader.execute("BEGIN")
        reader.execute(COUNT).fetchall()
        site.publish(data=0)
        site.app.execute("BEGIN EXCLUSIVE")
        site.app.execute(
            "INSERT INTO webhook_outbox (workspace_id, type, data) VALUES ('acme','a',1)"
        )
        await receiver.wait_for(1)
        await site.advance(MINUTE)
        await site.restart()
        await site.add_endpoint(receiver, "other")
        assert arrived(receiver) == [0]
        site.app.commit()
        await receiver.wait_for(2)
    assert arrived(receiver) == [0, 1]


async def test_a_start_on_a_backlog_while_the_app_inserts_sends_each_event_once(site, receiver):
    await site.start()
    await site.add_endpoint(receiver)
    await site.stop()
    site.publish_many(range(1500))
    starting = asyncio.create_task(site.start())
    for number in range(1500, 1700):
        site.publish(data=number)
        await asyncio.sleep(0.001)
    await starting
    await site.settle()
    assert arrived(receiver) == list(range(1700))
