import asyncio
import re
import sqlite3
import subprocess

import pytest

from dispatcher.admin.doctor import examine
from dispatcher.admin.doctor.databases import has_wal_race
from dispatcher.outbox.schema import CREATE_TABLE
from tests.operations.helpers import findings, query
from tests.support.site import COMMAND


def complaints(site):
    found = [each for each in examine(site.config_file) if each.level != "ok"]
    assert all(each.cure for each in found)
    return "\n".join(f"{each.level} {each.check}: {each.message}" for each in found)


def rebuild(site, old, new):
    site.app.executescript("DROP TABLE webhook_outbox;" + CREATE_TABLE.replace(old, new))


def damage_state(site):
    with (site.state / "state.db").open("r+b") as state:
        state.seek(3 * 4096)
        state.write(b"\xff" * 4096)


FAULTS = {
    "problem config: .*nonsense": lambda s: s.configure(state={"nonsense": 1}),
    "problem config: delivery.profile": lambda s: s.configure(delivery={"profile": "none"}),
    "problem config: .*ca_file": lambda s: (s.folder / "ca.pem").write_text("no"),
    "problem api: .*16": lambda s: (s.serve_api(), (s.folder / "api-token").write_text("x")),
    "warning api: every user": lambda s: (s.serve_api(), (s.folder / "api-token").chmod(0o644)),
    "warning api: only the systemd": lambda s: s.configure(api={"listen": "127.0.0.1:0"}),
    "problem state: there is no state": lambda s: (s.state / "state.db").unlink(),
    "problem state: .*corrupt": damage_state,
    "problem state: .*newer": lambda s: query(s.state / "state.db", "PRAGMA user_version = 99"),
    "warning state: other users": lambda s: s.state.chmod(0o755),
    "problem outbox: .*No such file": lambda s: s.configure(outbox={"database": "none.db"}),
    "problem outbox: .*not a database": lambda s: s.configure(outbox={"database": "ca.pem"}),
    "problem outbox: .*WAL": lambda s: s.app.execute("PRAGMA journal_mode = DELETE"),
    "problem outbox: .*lacks meta": lambda s: rebuild(s, "meta ", "other "),
    "problem .*AUTOINCREMENT": lambda s: rebuild(s, "AUTOINCREMENT", ""),
    "warning table: token has no default": lambda s: rebuild(
        s, "DEFAULT (lower(hex(randomblob(16))))", ""
    ),
    "warning table: the newest row has no token": lambda s: s.publish(token=None),
    "warning table: .*unique": lambda s: s.app.execute(
        "CREATE UNIQUE INDEX i ON webhook_outbox (id)"
    ),
    "problem disk": lambda s: s.configure(limits={"free_disk_bytes": 1 << 62}),
}


@pytest.mark.parametrize("expected", FAULTS)
async def test_each_fault_is_found(site, expected):
    site.init()
    FAULTS[expected](site)
    assert re.search(expected, complaints(site))


async def test_a_sound_installation_is_left_exactly_as_it_was(site):
    def snapshot():
        files = filter(lambda path: path.is_file(), site.folder.rglob("*"))
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}

    site.publish()
    await site.start()
    assert {each["level"] for each in await findings(site) if each["check"] != "disk"} == {"ok"}
    await site.stop()
    site.app.close()
    query(site.database, "SELECT count(*) FROM webhook_outbox")
    before = snapshot()
    ran = await site.command("doctor")
    assert ran.code == 0
    assert "not running" in ran.out
    assert snapshot() == before


async def test_a_profile_that_endpoints_still_use(site, receiver):
    site.configure(profiles={"mine": {"extends": "standard"}})
    await site.start()
    await site.add_endpoint(receiver, profile="mine")
    await site.stop()
    site.settings["profiles"].clear()
    site.configure()
    assert "cannot use its profile mine" in complaints(site)


async def test_growth_and_a_restored_outbox(site):
    site.app.execute("INSERT INTO webhook_outbox (seq, created_at) VALUES (1, '2001-01-01')")
    site.publish(seq=200_001, created_at="2001-01-01")
    site.init()
    assert "200,000 can be trimmed" in complaints(site)
    with site.app:
        site.app.execute("UPDATE webhook_outbox SET token = 'another'")
    assert "as after a restore" in complaints(site)


async def test_a_low_file_limit(site):
    ran = await asyncio.to_thread(
        subprocess.run,
        ["sh", "-c", 'ulimit -n 256; exec "$0" doctor', COMMAND],
        cwd=site.folder,
        capture_output=True,
        text=True,
    )
    assert "256 open files" in ran.stdout
    assert "LimitNOFILE" in ran.stdout


async def test_the_wal_race_is_mentioned_only_when_trimming_is_on(site):
    site.init()
    assert "race" not in complaints(site)
    site.configure(outbox={"trim_after": "7d"})
    assert ("race" in complaints(site)) == has_wal_race(sqlite3.sqlite_version_info)
    assert all(map(has_wal_race, [(3, 40, 1), (3, 44, 5), (3, 45, 9), (3, 50, 6), (3, 51, 2)]))
    assert not any(map(has_wal_race, [(3, 44, 6), (3, 50, 7), (3, 51, 3), (3, 52, 0)]))
