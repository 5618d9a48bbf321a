"""The daemon's own files go wrong."""

import os
import resource
import shutil
import subprocess
from contextlib import suppress

import pytest

from dispatcher.admin.state import create_state
from dispatcher.errors import Unavailable
from dispatcher.store import facts
from tests.files.support import copy_database, remove_database
from tests.outbox.support import arrived, query, wait_for_problem, wait_until_healthy
from tests.support.clock import DAY


@pytest.fixture
async def state(site, receiver):
    """The file of a running daemon that has delivered the events 0 to 2."""
    await site.start()
    await site.add_endpoint(receiver)
    site.publish_many(range(3))
    await site.settle()
    return site.state / "state.db"


async def refusal(site):
    with pytest.raises(Unavailable) as raised:
        await site.start()
    return raised.value


def spoil(path, offset=0):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xa5" * (path.stat().st_size - offset))


async def test_a_missing_state_is_refused_and_not_made_anew(site, state):
    await site.stop()
    remove_database(state)
    ran = await site.command("run")
    assert ran.code == 1 and "no state at" in ran.err and "dispatcher init" in ran.err
    assert not state.exists()


async def test_a_new_state_takes_in_only_the_rows_younger_than_the_retention(site):
    site.publish_many(range(3))
    site.clock.advance(15 * DAY)
    site.publish_many(range(2))
    engine = (await site.start()).engine
    await site.settle()
    assert (engine.stats.events, engine.stats.vanished_rows) == (2, 0)


@pytest.mark.parametrize(
    "damage",
    [spoil, lambda path: spoil(path, 4096), lambda path: os.truncate(path, 0)],
    ids=["header", "pages", "emptied"],
)
async def test_a_corrupt_state_is_refused_with_the_cure(site, state, damage):
    await site.stop()
    damage(state)
    fault = await refusal(site)
    assert fault.code == "state_corrupt" and "dispatcher backup" in fault.hint


async def test_corruption_that_shows_later_stops_intake_and_not_the_daemon(site, state):
    await site.stop()
    ((page,),) = query(state, "SELECT rootpage FROM sqlite_master WHERE name = 'events_by_id'")
    ((size,),) = query(state, "PRAGMA page_size")
    with state.open("r+b") as file:
        os.pwrite(file.fileno(), b"\xa5" * size, (page - 1) * size)
    engine = (await site.start()).engine
    site.publish(data=3)
    assert "dispatcher backup" in (await wait_for_problem(site, "state_corrupt"))["hint"]
    assert (engine.intake.cursor.seq, engine.crashed.done()) == (3, False)


async def test_a_state_from_a_newer_release_is_refused_untouched(site, state):
    await site.stop()
    query(state, "PRAGMA user_version = 999")
    before = {each: each.read_bytes() for each in site.state.iterdir()}
    assert (await refusal(site)).code == "state_too_new"
    assert {each: each.read_bytes() for each in site.state.iterdir()} == before


async def test_a_state_that_lost_its_last_commits_sends_the_same_again(site, receiver, state):
    earlier = site.folder / "earlier.db"
    copy_database(state, earlier)
    site.publish_many([3, 4])
    await site.advance(DAY)
    await site.stop()
    earlier.replace(state)
    site.publish(data=5)
    await site.start()
    await site.settle()
    assert arrived(receiver) == [0, 1, 2, 3, 3, 4, 4, 5]
    assert len({(each.headers["webhook-id"], each.body) for each in receiver.requests}) == 6


@pytest.mark.parametrize(("body", "sent"), [({}, [3, 4]), ({"after": "newest"}, [4])])
async def test_a_restored_backup_sends_nothing_until_resumed(site, receiver, state, body, sent):
    await site.daemon.engine.store.write(facts.set_restored, True)
    await site.stop()
    site.publish(data=3)
    await site.start()
    await wait_for_problem(site, "state_restored")
    await site.settle()
    assert len(receiver.requests) == 3

    await site.api("POST", "/api/outbox/resume", body)
    site.publish(data=4)
    await receiver.wait_for(3 + len(sent))
    await site.restart()
    await site.settle()
    assert arrived(receiver) == [0, 1, 2, *sent]


async def test_a_backup_beside_a_crashed_daemons_wal_is_refused_untouched(site, state):
    backup, wal = site.folder / "backup.db", site.state / "state.db-wal"
    query(state, "VACUUM INTO ?", [str(backup)])
    await site.stop()
    await site.spawn()
    await site.kill()
    shutil.copy(backup, state)
    assert (await refusal(site)).code == "state_foreign_wal"
    assert state.read_bytes() == backup.read_bytes()
    wal.unlink()
    await site.start()
    await wait_until_healthy(site)


async def test_nothing_is_written_to_a_state_that_has_lost_its_name(site, receiver, state):
    away = state.rename(site.folder / "away.db")
    site.publish(data=3)
    await wait_for_problem(site, "state_missing")
    wanted = {"workspaceId": "acme", "url": receiver.url(host="a.test")}
    assert (await site.request("POST", "/api/webhooks", wanted)).status == 503
    away.rename(state)
    await receiver.wait_for(4)


async def test_a_second_daemon_is_refused_and_the_first_goes_on(site, receiver, state):
    ran = await site.command("run")
    assert ran.code == 1 and "already running" in ran.err
    await site.add_endpoint(receiver, "other")  # its control socket is still there
    site.publish(data=3)
    await site.settle()
    assert arrived(receiver) == [0, 1, 2, 3]


async def test_an_erased_workspaces_unread_rows_are_not_taken_in(site, state):
    await site.api("DELETE", "/api/workspaces/acme")
    await site.stop()
    site.publish(data=3)
    site.publish("other")
    await site.start()
    await site.settle()
    assert query(state, "SELECT workspace_id FROM events") == [("other",)]


@pytest.fixture
def small_disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", tmp_path]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a tmpfs takes root")
    yield tmp_path
    subprocess.run(["umount", tmp_path], check=True)


async def survive_no_room(site, receiver, take_room, give_room, code):
    await site.spawn()
    endpoint = await site.add_endpoint(receiver)
    site.publish_many(range(50))
    await receiver.wait_for(10)
    take_room()
    site.publish_many(range(50, 100))
    await wait_for_problem(site, code)
    assert len(receiver.requests) <= 50
    give_room()
    await site.wait_for_deliveries(endpoint, 100, 30, status="delivered")
    await wait_until_healthy(site)
    assert await site.stop() == 0
    assert arrived(receiver) == list(range(100))
    assert query(site.state / "state.db", "PRAGMA integrity_check") == [("ok",)]


@pytest.mark.parametrize(("reserve", "code"), [(0, "state_unwritable"), (1 << 20, "disk_full")])
async def test_a_full_disk_is_survived_unaided(small_disk, site, receiver, reserve, code):
    site.state.symlink_to(small_disk)
    site.configure(limits={"free_disk_bytes": reserve})
    create_state(site.config, site.clock)
    filler = small_disk / "filler"

    def fill():
        with suppress(OSError):
            filler.write_bytes(bytes(8 << 20))

    await survive_no_room(site, receiver, fill, filler.unlink, code)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="prlimit is Linux's")
async def test_writes_that_fail_are_survived_unaided(site, receiver):
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)

    def limit(size):
        return lambda: resource.prlimit(site.process.pid, resource.RLIMIT_FSIZE, (size, hard))

    await survive_no_room(site, receiver, limit(1), limit(soft), "state_unwritable")
