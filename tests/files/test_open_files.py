"""What the real process holds on to: its locks for as long as it reads, and then nothing."""

import asyncio
import shutil
from pathlib import Path

import aiohttp

from tests.files.support import copy_database
from tests.outbox.support import arrived, holds_open, query
from tests.support.site import until
from tests.support.tools import missing

LOCKS = Path("/proc/locks")


def holds_lock(pid, path):
    held = (line.split()[-4:-2] for line in LOCKS.read_text().splitlines() if "POSIX" in line)
    return any(
        owner == str(pid) and file.endswith(f":{path.stat().st_ino}") for owner, file in held
    )


async def test_looking_at_the_databases_drops_no_lock(site):
    """Closing any descriptor of a file would end all the process's locks on it."""
    if not LOCKS.exists():
        missing("/proc/locks")

    async def keep_the_outbox_open():
        while True:
            site.publish()
            await asyncio.sleep(0.05)

    pid = (await site.spawn()).pid
    writing = asyncio.create_task(keep_the_outbox_open())
    site.closing.callback(writing.cancel)
    await until(lambda: holds_lock(pid, site.database))
    assert (await site.command("status")).code == 0
    async with aiohttp.ClientSession() as session, session.get(f"{site.ops_url}/metrics") as answer:
        assert answer.status == 200
    assert (await site.api("POST", "/api/outbox/trim"))["deleted"]

    for database in (site.database, site.state / "state.db"):
        for file in (database, database.with_name(f"{database.name}-shm")):
            await until(lambda file=file: holds_lock(pid, file))


async def test_a_backup_can_be_copied_over_a_quiet_stopped_app(site, receiver):
    pid, backup = (await site.spawn()).pid, site.folder / "backup.db"
    await site.add_endpoint(receiver)
    site.publish_many(range(5))
    copy_database(site.database, backup)
    site.publish_many([{"padding": "x" * 1000}] * 200, "other")
    site.publish(data=5)
    await receiver.wait_for(6)
    await until(lambda: not holds_open(pid, site.database))
    site.app.close()

    shutil.copyfile(backup, site.database)
    assert query(site.database, "PRAGMA integrity_check") == [("ok",)]
    assert query(site.database, "SELECT count(*) FROM webhook_outbox") == [(5,)]
    site.app = site.connect_app()
    site.publish(data=6)
    await receiver.wait_for(7)
    assert arrived(receiver) == list(range(7))
