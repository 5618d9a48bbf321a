"""The tail sees every commit, and leaves the app's files alone the rest of the time."""

import asyncio
import errno
import os
import shutil
import sqlite3
import sys
from contextlib import AsyncExitStack, closing

import pytest

from dispatcher.clock import Clock
from dispatcher.errors import Unavailable
from dispatcher.outbox import tail as tail_module
from dispatcher.outbox.schema import CREATE_TABLE
from dispatcher.outbox.tail import Tail
from tests.outbox.support import holds_open, query
from tests.support.site import until

QUIET = 0.05
INSERT = "INSERT INTO webhook_outbox (workspace_id, type, data) VALUES ('acme', 'a', ?)"


class Follower:
    """Reads only when the tail says so, as intake does."""

    def __init__(self, path):
        self.path, self.seen, self.reads, self.waits = path, [], 0, 0
        self.tail = Tail(path, Clock(), 1 << 20)

    async def run(self):
        while True:
            self.reads += 1
            page = await self.tail.read(len(self.seen))
            self.seen += [int(row.event.data) for row in page.rows]
            while len(self.seen) >= page.newest_seq and not await self.tail.wait():
                self.waits += 1

    async def rested(self):
        waits = self.waits
        await until(lambda: self.waits > waits and self.tail._db is None)

    async def has(self, count):
        await until(lambda: len(self.seen) >= count)
        return self.seen


def make_database(path):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(f"PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL; {CREATE_TABLE}")
    return path


@pytest.fixture
def database(tmp_path):
    return make_database(tmp_path / "app.db")


@pytest.fixture
async def follow(monkeypatch):
    monkeypatch.setattr(tail_module, "_QUIET", QUIET)

    async def stop(task):
        task.cancel()
        (ending,) = await asyncio.gather(task, return_exceptions=True)
        assert isinstance(ending, asyncio.CancelledError), ending

    async def follow(path):
        follower = Follower(path)
        stack.push_async_callback(follower.tail.close)
        stack.push_async_callback(stop, asyncio.create_task(follower.run()))
        await follower.rested()
        return follower

    async with AsyncExitStack() as stack:
        yield follow


@pytest.fixture(params=["inotify", "no inotify"])
def either_way(request, monkeypatch):
    def none_left(**_):
        raise OSError(errno.EMFILE, "too many inotify instances")

    if request.param == "no inotify" and sys.platform == "linux":
        monkeypatch.setattr("asyncinotify.Inotify", none_left)


@pytest.mark.parametrize("linked", [False, True])
async def test_commits_are_seen_as_the_wal_comes_and_goes(database, follow, either_way, linked):
    path = database
    if linked:
        path = database.parent / "elsewhere" / "link.db"
        path.parent.mkdir()
        path.symlink_to(database)
    follower = await follow(path)
    for number in range(6):
        query(database, INSERT, [number])
        await follower.has(number + 1)
        if number % 2:
            await follower.rested()
            query(database, "SELECT * FROM webhook_outbox")  # the last to close removes the WAL
    assert follower.seen == list(range(6))


@pytest.mark.skipif(sys.platform != "linux", reason="inotify is Linux's")
async def test_a_hint_wakes_the_tail_with_no_poll_to_help(database, follow, monkeypatch):
    follower = await follow(database)
    query(database, "SELECT * FROM webhook_outbox")
    monkeypatch.setattr(follower.tail, "_nap", lambda: follower.tail._hints.wait(3600))
    await follower.rested()
    with closing(sqlite3.connect(database, isolation_level=None)) as app:
        for number in range(3):
            app.execute(INSERT, [number])
            assert (await follower.has(number + 1))[-1] == number


async def test_a_commit_that_shows_long_after_its_write_is_seen(database, follow, either_way):
    """As under a slow fsync: the WAL is written, and only later the index that reveals it."""
    follower = await follow(database)
    with (
        open(f"{database}-shm", "r+b", buffering=0) as index,
        closing(sqlite3.connect(database, isolation_level=None)) as app,
    ):
        app.execute(INSERT, [0])
        await follower.has(1)
        await follower.rested()
        before = os.pread(index.fileno(), 96, 0)
        app.execute(INSERT, [1])
        after = os.pread(index.fileno(), 96, 0)
        os.pwrite(index.fileno(), before, 0)
        reads = follower.reads
        await until(lambda: follower.reads > reads)
        await follower.rested()
        assert follower.seen == [0]
        os.pwrite(index.fileno(), after, 0)
        assert await follower.has(2) == [0, 1]


@pytest.mark.parametrize("put", [shutil.copy, os.replace])
async def test_a_file_put_in_place_while_the_old_one_is_open_is_read(database, follow, put):
    other = make_database(database.with_name("other.db"))
    query(other, INSERT, [7])
    follower = await follow(database)
    await follower.tail.read(0)
    put(other, database)
    assert await follower.has(1) == [7]


async def test_a_link_that_is_pointed_elsewhere_is_followed(database, follow):
    link, other = database.with_name("link.db"), make_database(database.with_name("other.db"))
    link.symlink_to(database)
    follower = await follow(link)
    link.unlink()
    link.symlink_to(other)
    for number in range(2):
        query(other, INSERT, [number])
        await follower.has(number + 1)
    assert follower.seen == [0, 1]


async def test_readers_and_other_files_do_not_make_it_open_the_database(database, follow):
    follower = await follow(database)
    reads = follower.reads
    for number in range(5):
        query(database, "SELECT * FROM webhook_outbox")
        database.with_name(f"upload-{number}").write_text("x")
        await follower.rested()
    assert follower.reads == reads


async def test_a_busy_folder_does_not_keep_the_database_open(database, follow):
    follower = await follow(database)
    query(database, INSERT, [0])
    await follower.has(1)

    def is_closed():
        database.with_name(os.urandom(8).hex()).touch()
        return not holds_open(os.getpid(), database)

    assert await until(is_closed)


async def test_an_idle_tail_sleeps(database, follow, either_way):
    follower = await follow(database)
    query(database, INSERT, [0])
    await follower.has(1)
    await follower.rested()
    loop = asyncio.get_running_loop()
    began, turns = loop.time(), follower.waits + follower.reads
    await asyncio.sleep(0.3)
    assert follower.waits + follower.reads - turns < 10 + 2 * (loop.time() - began) / QUIET


@pytest.mark.parametrize(
    ("script", "code"),
    [
        (CREATE_TABLE, "outbox_not_wal"),
        (
            "PRAGMA encoding = 'UTF-16'; PRAGMA journal_mode = WAL;" + CREATE_TABLE,
            "outbox_not_utf8",
        ),
        ("PRAGMA journal_mode = WAL", "outbox_missing"),
        ("PRAGMA journal_mode = WAL;" + CREATE_TABLE.replace("token", "other"), "outbox_shape"),
        (
            "PRAGMA journal_mode = WAL;"
            + CREATE_TABLE.replace("INTEGER PRIMARY KEY AUTOINCREMENT", "BIGINT PRIMARY KEY"),
            "outbox_shape",
        ),
    ],
    ids=["rollback-journal", "utf-16", "no-table", "no-token", "no-numbering"],
)
async def test_the_daemon_refuses_a_database_that_it_cannot_tail(site, script, code):
    site.init()
    with closing(sqlite3.connect(site.folder / "unfit.db")) as db:
        db.executescript(script)
    site.configure(outbox={"database": "unfit.db"})
    with pytest.raises(Unavailable) as refusal:
        await site.start()
    assert (refusal.value.code, bool(refusal.value.hint)) == (code, True)
