import os
import sqlite3
import stat
from contextlib import closing

import pytest

from dispatcher.clock import format_time
from dispatcher.config import load_config
from dispatcher.outbox.schema import CREATE_TABLE
from tests.cli.shell import answer, printed, refusal, terminal

CHANGES = ("wroteConfig", "createdDatabase", "switchedToWal", "createdTable", "createdState")


@pytest.fixture
def unconfigured(site):
    """No config, and an app whose database has a rollback journal."""
    site.config_file.unlink()
    query(site.folder / "old.db", "CREATE TABLE tasks (title TEXT)")
    return site


def query(path, sql):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(sql).fetchall()


def changes(setup):
    return {name for name in CHANGES if setup[name]}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


async def test_a_new_database_starts_in_wal_mode_and_a_repeat_changes_nothing(unconfigured):
    site, name = unconfigured, 'données "de" l\'app?.db'
    assert changes(await answer(site, "init", name)) == set(CHANGES) - {"switchedToWal"}
    config = load_config(site.config_file)
    assert config.outbox.database.samefile(site.folder / name)
    assert query(config.outbox.database, "PRAGMA journal_mode") == [("wal",)]
    assert stat.S_IMODE(config.state.directory.stat().st_mode) == 0o700
    kept = (site.config_file, config.outbox.database, config.state.database)
    before = [path.read_bytes() for path in kept]
    assert changes(await answer(site, "init", name)) == set()
    assert [path.read_bytes() for path in kept] == before


async def test_an_existing_database_is_switched_only_with_consent(unconfigured):
    site, before = unconfigured, contents(unconfigured.folder)
    message = await refusal(site, "init", "old.db")
    assert "--wal" in message and "backup" in message
    assert contents(site.folder) == before

    said = await printed(site, "init", "old.db", "--wal")
    assert "backup" in said and "dispatcher run" in said and "trim" in said
    assert query(site.folder / "old.db", "PRAGMA journal_mode") == [("wal",)]
    assert query(site.folder / "old.db", "SELECT count(*) FROM tasks, webhook_outbox") == [(0,)]


@pytest.mark.parametrize(("reply", "status", "mode"), [("y", 0, "wal"), ("", 1, "delete")])
async def test_a_person_is_asked(unconfigured, reply, status, mode):
    async with terminal(unconfigured.folder, "init", "old.db") as person:
        await person.expect(r"(?s)backup.*WAL mode\?")
        person.type(f"{reply}\n")
        assert await person.status() == status
    assert query(unconfigured.folder / "old.db", "PRAGMA journal_mode") == [(mode,)]


async def test_a_config_elsewhere_still_finds_the_database(unconfigured):
    said = await printed(unconfigured, "init", "old.db", "--wal", "--config", "etc/hooks.toml")
    config = load_config(unconfigured.folder / "etc/hooks.toml")
    assert config.outbox.database.samefile(unconfigured.folder / "old.db")
    assert "dispatcher --config etc/hooks.toml run" in said


async def test_printing_the_sql_and_mistakes_touch_nothing(unconfigured):
    site, before = unconfigured, contents(unconfigured.folder)
    assert await printed(site, "init", "new.db", "--print-sql") == CREATE_TABLE + "\n"
    assert "name the DATABASE" in await refusal(site, "init", code=2)
    assert "not a database" in await refusal(site, "init", "ca.pem", "--wal")
    assert "cannot set up" in await refusal(site, "init", "no/such/folder.db")
    assert contents(site.folder) == before


async def test_another_database_than_the_configs_is_refused(site):
    assert "app.db, not for other.db" in await refusal(site, "init", "other.db")
    assert not (site.folder / "other.db").exists()


async def test_a_table_of_another_shape_is_refused(site):
    site.app.execute("ALTER TABLE webhook_outbox DROP COLUMN deliver_at")
    assert "lacks deliver_at" in await refusal(site, "init")
    assert not site.state.exists()


async def test_the_apps_folder_is_not_made_private(site):
    site.folder.chmod(0o755)
    site.configure(state={"directory": "."})
    assert "a folder of its own" in await refusal(site, "init")
    assert stat.S_IMODE(site.folder.stat().st_mode) == 0o755


async def test_what_it_makes_belongs_to_the_apps_user_even_under_sudo(unconfigured):
    site, user = unconfigured, os.geteuid() or 65534
    os.chown(site.folder, user, -1)
    await printed(site, "init", "new.db")
    made = [*site.folder.glob("new.db*"), *site.folder.glob("dispatcher-state/**/*")]
    assert {path.stat().st_uid for path in (*made, site.folder / "dispatcher-state")} == {user}


async def test_a_damaged_state_is_reported_and_kept(site):
    site.init()
    (site.state / "state.db").write_bytes(b"damaged" * 1000)
    assert "corrupt" in await refusal(site, "init")
    assert (site.state / "state.db").read_bytes() == b"damaged" * 1000


async def test_old_rows_are_passed_over_and_offered_for_trimming(site):
    site.publish_many([{}] * 5, created_at=format_time(site.clock.wall() - 30 * 86_400_000))
    site.publish(id="young")
    assert "Rows 1 to 4 can be trimmed" in await printed(site, "init")
    await site.start()
    await site.settle()
    assert [each["eventId"] for each in (await site.api("GET", "/api/events"))["items"]] == [
        "young"
    ]


async def test_it_can_be_repeated_while_the_daemon_runs_and_the_app_writes(site, receiver):
    await site.start()
    await site.add_endpoint(receiver)
    site.app.execute("BEGIN IMMEDIATE")
    assert changes(await answer(site, "init", "app.db")) == set()
    site.publish()
    await receiver.wait_for(1)
