"""The app's database is restored, replaced, rebuilt or away."""

import os
import sqlite3
from contextlib import asynccontextmanager, closing

import pytest

from dispatcher.clock import format_time
from dispatcher.outbox.schema import CREATE_TABLE
from tests.files.support import back_up, copy_database, delete, rebuild, remove_database
from tests.outbox.support import arrived, holds_open, wait_for_problem, wait_until_healthy
from tests.support.clock import DAY, SECOND
from tests.support.site import until

RESUME = "/api/outbox/resume"


@pytest.fixture
async def endpoint(site, receiver):
    """One that has had the events 0 to 4."""
    await site.start()
    endpoint = await site.add_endpoint(receiver)
    site.publish_many(range(5))
    await site.advance(SECOND)
    return endpoint


@asynccontextmanager
async def unseen(site, stopped=False):
    """The daemon looks only when all of it is done."""
    if stopped:
        await site.stop()
        yield
        await site.start()
    else:
        async with site.daemon.engine.directory.changing:
            yield


def replace_with_a_new_database(site):
    site.app.close()
    remove_database(site.database)
    site.app = site.connect_app()
    site.app.executescript(f"PRAGMA journal_mode = WAL; {CREATE_TABLE}")


@pytest.mark.parametrize("stopped", [True, False], ids=["stopped", "running"])
@pytest.mark.parametrize("way", ["backup-api", "file"])
@pytest.mark.parametrize("written", [0, 2, 20])
async def test_a_restore_skips_nothing_and_reaches_no_wrong_customer(
    site, receiver, endpoint, stopped, way, written
):
    backup = site.folder / "backup.db"
    copy_database(site.database, backup)
    lost_customer = await site.add_endpoint(receiver, "7", "/7")
    site.publish_many(range(5, 10))
    await site.advance(SECOND)

    async with unseen(site, stopped):
        if way == "file":
            site.app.close()
            remove_database(site.database)
            backup.rename(site.database)
            site.app = site.connect_app()
        else:
            copy_database(backup, site.database)
        site.publish("7", data="1000")  # by now another customer's id
        site.publish_many(range(10, 10 + written))
    await site.settle()

    assert (arrived(receiver), arrived(receiver, "/7")) == (list(range(10 + written)), [])
    paused = await site.endpoint(lost_customer)
    assert paused["status"] == "paused" and "restored" in paused["disabledReason"]
    await site.restart()
    assert (await site.endpoint(lost_customer))["status"] == "paused"
    await site.api("POST", f"/api/webhooks/{lost_customer['id']}/resume")
    await site.settle()
    assert arrived(receiver, "/7") == [1000]


async def test_a_restore_ends_sessions_and_lowers_the_start_of_new_endpoints(site, receiver):
    site.serve_api()
    await site.start()
    site.publish(data=0)
    with closing(back_up(site.app)) as backup:
        site.publish_many(range(5))
        await site.settle()
        late = await site.add_endpoint(receiver)
        session = await site.session()
        backup.backup(site.app)
    site.publish(data=1, created_at=None)  # no age to tell that it came after the endpoint
    await site.settle()
    assert (await site.request("GET", "/api/webhooks", token=session["token"])).status == 401
    await site.api("POST", f"/api/webhooks/{late['id']}/resume")
    await site.settle()
    assert arrived(receiver) == [1]


async def test_a_restore_is_noticed_in_rows_with_no_token(site, receiver, endpoint):
    site.publish(data=5, token=None, created_at=None)
    with closing(back_up(site.app)) as backup:
        site.publish(data=6, token=None, created_at=None)
        await site.settle()
        backup.backup(site.app)
    site.publish_many([7, 8], token=None, created_at=None)
    await site.settle()
    assert arrived(receiver) == list(range(9))


@pytest.mark.parametrize(
    "change",
    [
        lambda db: db.execute("VACUUM"),
        rebuild,
        lambda db: rebuild(db, "NULL"),
        lambda db: rebuild(db, "seq + 1000"),
        lambda db: db.executescript("UPDATE webhook_outbox SET seq = seq - 2"),
        lambda db: db.execute("ALTER TABLE webhook_outbox ADD COLUMN note"),
        lambda db: delete(db, "seq <= 5"),
        lambda db: delete(db, "seq = 5"),
    ],
    ids=["vacuum", "rebuild", "from-1", "upwards", "in-place", "column", "trim", "delete-anchor"],
)
@pytest.mark.parametrize("unread", [0, 4])
async def test_housekeeping_skips_repeats_and_pauses_nothing(
    site, receiver, endpoint, change, unread
):
    newest = await site.add_endpoint(receiver, "other")
    async with unseen(site):
        delete(site.app, "seq <= 2")
        site.publish_many(range(5, 5 + unread))
        change(site.app)
    await site.settle()
    site.publish(data=5 + unread)
    await site.settle()

    assert arrived(receiver) == list(range(6 + unread))
    assert (await site.endpoint(newest))["status"] == "active"
    stats = site.daemon.engine.stats
    assert (stats.repeated_rows, stats.vanished_rows) == (0, 0)


async def test_rows_renumbered_to_below_all_that_was_ever_read_are_found(site, receiver):
    site.publish(data=0, seq=1000)
    await site.start()
    await site.add_endpoint(receiver)
    await site.advance(SECOND)
    async with unseen(site):
        site.publish(data=1)
        site.app.executescript("UPDATE webhook_outbox SET seq = seq - 999")
    await site.settle()
    assert arrived(receiver) == [1]


async def test_unread_rows_that_vanish_are_counted(site, receiver, endpoint):
    async with unseen(site):
        site.publish_many(range(5, 9))
        delete(site.app, "seq <= 8")
    await site.settle()
    assert arrived(receiver) == [0, 1, 2, 3, 4, 8]
    assert site.daemon.engine.stats.vanished_rows == 3


async def test_a_rebuild_that_hides_unread_rows_among_read_ones_stops_intake(site, endpoint):
    async with unseen(site):
        site.publish(data=5, created_at=None)
        rebuild(site.app, "NULL", order="iif(seq = 6, 2.5, seq)")
    assert "row 3 is unread" in (await wait_for_problem(site, "outbox_mismatch"))["message"]


async def test_a_backup_from_before_a_renumbering_is_not_taken_for_trimming(site, endpoint):
    delete(site.app, "seq <= 3")
    with closing(back_up(site.app)) as backup:
        site.publish(data=5)
        await site.settle()
        delete(site.app, "seq <= 5")
        rebuild(site.app, "NULL")
        await site.settle()
        backup.backup(site.app)
    assert await wait_for_problem(site, "outbox_mismatch")


async def test_a_rebuild_that_loses_the_key_is_named_and_mended(site, receiver, endpoint):
    site.app.executescript("""
        BEGIN;
        ALTER TABLE webhook_outbox RENAME TO old;
        CREATE TABLE webhook_outbox AS SELECT * FROM old;
        COMMIT;
    """)
    site.publish(data=5)
    assert "PRIMARY KEY" in (await wait_for_problem(site, "outbox_shape"))["message"]
    rebuild(site.app, "NULL", order="rowid")
    await receiver.wait_for(6)
    assert arrived(receiver) == list(range(6))


@pytest.mark.parametrize(
    ("after", "expected"), [(0, range(10, 18)), (6, [16, 17]), ("newest", [17])]
)
async def test_a_replaced_database_waits_to_be_told_where_to_go_on(
    site, receiver, endpoint, after, expected
):
    assert (await site.request("POST", RESUME, {"after": 0})).body["code"] == "not_waiting"
    async with unseen(site):
        replace_with_a_new_database(site)
        site.publish_many(range(10, 17))
    assert "outbox resume" in (await wait_for_problem(site, "outbox_mismatch"))["hint"]
    await site.restart()
    await wait_for_problem(site, "outbox_mismatch")
    assert (await site.request("POST", RESUME, {})).body["code"] == "position_required"
    assert len(receiver.requests) == 5

    await site.api("POST", RESUME, {"after": after})
    site.publish(data=17)
    await receiver.wait_for(5 + len(expected))
    await site.settle()
    assert arrived(receiver) == [*range(5), *expected]
    await wait_until_healthy(site)


async def test_the_wrong_database_is_let_go_of_and_the_right_one_is_enough(
    site, receiver, endpoint
):
    right = site.folder / "right.db"
    async with unseen(site):
        site.publish(data=5)
        copy_database(site.database, right)
        replace_with_a_new_database(site)
        site.app.close()
    await wait_for_problem(site, "outbox_mismatch")
    await until(lambda: not holds_open(os.getpid(), site.database))
    remove_database(site.database)
    right.rename(site.database)
    await receiver.wait_for(6)
    await wait_until_healthy(site)


@pytest.mark.parametrize("stopped", [True, False], ids=["stopped", "running"])
async def test_a_database_that_is_away_holds_up_only_itself(site, receiver, endpoint, stopped):
    away = site.folder / "away.db"
    site.publish(data=5, deliver_at=format_time(site.clock.wall() + DAY))
    await site.settle()
    async with unseen(site, stopped):
        site.publish(data=6)
        copy_database(site.database, away)
        site.app.close()
        remove_database(site.database)
    assert "No such file" in (await wait_for_problem(site, "outbox_unreadable"))["message"]
    site.clock.advance(DAY)
    await receiver.wait_for(6)
    with pytest.raises(sqlite3.OperationalError):  # the daemon made no empty one
        sqlite3.connect(f"{site.database.as_uri()}?mode=ro", uri=True)

    away.rename(site.database)
    await receiver.wait_for(7)
    await wait_until_healthy(site)
    assert arrived(receiver) == list(range(7))
