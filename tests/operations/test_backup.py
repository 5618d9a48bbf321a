import asyncio
import os
import stat

import pytest

from dispatcher.admin.backup import back_up
from dispatcher.errors import DispatcherError
from tests.operations.helpers import busy_app, doc_block, healthy, query, run_steps, unhealthy
from tests.support.site import until
from tests.support.tools import require_program


async def restore(site, backup):
    paths = {"/var/lib/dispatcher-backup/state.db": backup, "/var/lib/dispatcher": site.state}
    await run_steps(doc_block("backups.md", "mv /var/lib"), paths)


async def back_up_aside(site, target):
    return await asyncio.to_thread(back_up, site.config, target)


def numbers(receiver):
    return [request.json()["data"] for request in receiver.requests]


async def test_a_backup_under_load_waits_for_resume_and_then_works(site, receiver):
    deleted_since, backup = await site.receiver(), site.folder / "backup.db"
    await site.spawn()
    kept, gone = await site.add_endpoint(receiver), await site.add_endpoint(deleted_since)
    async with busy_app(site) as committed:
        await receiver.wait_for(20, 30)
        ran = await site.command("backup", backup)
        assert ran.code == 0, ran.err
        await site.api("DELETE", f"/api/webhooks/{gone['id']}")
        await site.kill()
    assert (site.state / "state.db-wal").stat().st_size, "a stale WAL is part of the test"
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    assert [path.name for path in site.folder.glob("*backup*")] == ["backup.db"]

    await restore(site, backup)
    site.publish(data=-1)
    sent, sent_to_deleted = len(receiver.requests), len(deleted_since.requests)
    await site.start()
    await site.advance(60_000)
    assert (await unhealthy(site, "state_restored"))["trim"] is None
    listed = await site.api("GET", "/api/webhooks")
    assert {each["id"] for each in listed["items"]} == {kept["id"], gone["id"]}
    assert await site.deliveries(gone)
    await site.api("DELETE", f"/api/webhooks/{gone['id']}")
    assert (await site.request("POST", "/api/outbox/trim")).status == 503
    await site.restart()
    await unhealthy(site, "state_restored")
    assert len(receiver.requests) == sent

    assert (await site.command("outbox", "resume")).code == 0
    await until(lambda: set(numbers(receiver)) == {-1, *committed}, 60)
    await healthy(site)
    assert len(deleted_since.requests) == sent_to_deleted
    assert (await site.request("POST", "/api/outbox/resume")).body["code"] == "not_waiting"


@pytest.mark.parametrize(
    ("options", "expected"),
    [(["--from-start"], [1, 2, 3, 4]), (["--after", 2], [3, 4]), (["--from-now"], [4])],
)
async def test_resume_with_an_old_state_and_another_outbox(site, receiver, options, expected):
    await site.start()
    site.publish_many(range(9))
    await site.settle()
    await site.add_endpoint(receiver)
    await site.stop()
    await back_up_aside(site, site.folder / "backup.db")
    await restore(site, site.folder / "backup.db")
    site.app.executescript("DELETE FROM webhook_outbox; DELETE FROM sqlite_sequence")
    site.publish_many([1, 2, 3])
    await site.start()
    assert (await site.request("POST", "/api/outbox/resume", {"after": 4})).status == 422
    if options == ["--from-start"]:
        refused = await site.request("POST", "/api/outbox/resume")
        assert refused.body["code"] == "position_required"
    assert (await site.command("outbox", "resume", *options)).code == 0
    site.publish(data=4)
    await site.settle()
    assert sorted(numbers(receiver)) == expected


async def test_resume_takes_one_position(site):
    assert (await site.command("outbox", "resume", "--after", 0, "--from-now")).code == 2


async def test_only_an_earlier_backup_is_replaced(site):
    site.init()
    backup, state = site.folder / "backup.db", site.state / "state.db"
    (site.folder / "link").symlink_to(state)
    os.link(state, site.folder / "hard-link")
    os.mkfifo(site.folder / "pipe")
    refused = ["link", "hard-link", "pipe", "state", "state/state.db", "state/state.db-wal"]
    for name in [*refused, "app.db", "app.db-shm", "dispatcher.toml", "missing/backup.db"]:
        with pytest.raises(DispatcherError) as raised:
            await back_up_aside(site, site.folder / name)
        assert raised.value.hint
    await back_up_aside(site, backup)
    first = backup.stat().st_ino
    await back_up_aside(site, backup)
    assert backup.stat().st_ino != first
    assert query(backup, "SELECT restored FROM facts") == [(1,)]
    assert query(state, "SELECT restored FROM facts") == [(0,)]


async def test_a_failed_backup_leaves_the_last_one(site):
    site.init()
    backup = site.folder / "backup.db"
    await back_up_aside(site, backup)
    before = backup.read_bytes()
    with (site.state / "state.db").open("r+b") as state:
        state.seek(3 * 4096)
        state.write(b"\xff" * 4096)
    with pytest.raises(DispatcherError, match="cannot back up"):
        await back_up_aside(site, backup)
    site.configure(limits={"free_disk_bytes": 1 << 62})
    with pytest.raises(DispatcherError, match="bytes free"):
        await back_up_aside(site, backup)
    assert backup.read_bytes() == before
    assert len(list(site.folder.glob("*backup*"))) == 1


async def test_the_documented_restore_of_the_app(site, receiver):
    require_program("sqlite3")
    names = {"APP_DB": site.database, "APP_BACKUP": site.folder / "app.backup", "APP_UNIT": "app"}
    await site.start()
    await site.add_endpoint(receiver)
    site.publish_many([1, 2])
    await run_steps(doc_block("backups.md", '".backup'), {"/srv": site.folder}, **names)
    site.publish(data=3)
    await site.settle()
    await site.stop()
    await run_steps(doc_block("backups.md", '".restore'), {"/srv": site.folder}, **names)
    site.publish(data=4)
    await site.start()
    await site.settle()
    assert sorted(numbers(receiver)) == [1, 2, 3, 4]
