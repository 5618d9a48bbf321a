"""The ways in which aiosqlite could hurt the store."""

import asyncio
import logging
import sqlite3
import threading

import pytest

from dispatcher.store import files
from dispatcher.store.sql import one
from dispatcher.store.store import open_store
from tests.support.site import until


@pytest.fixture
def path(tmp_path):
    files.create_state(tmp_path / "state.db", lambda db: db.execute("CREATE TABLE notes (text)"))
    return tmp_path / "state.db"


def note(db, text):
    db.execute("INSERT INTO notes VALUES (?)", (text,))


async def test_a_transaction_is_whole_whatever_is_cancelled_or_fails_beside_it(path):
    begun, go_on = threading.Event(), threading.Event()

    def slow(db):
        note(db, "a")
        begun.set()
        go_on.wait(30)
        note(db, "b")

    def failing(db):
        note(db, "never")
        db.execute("INSERT INTO facts (only) VALUES (2)")

    async with open_store(path) as store:
        cancelled = asyncio.create_task(store.write(slow))
        await until(begun.is_set)
        cancelled.cancel()
        others = [asyncio.create_task(x) for x in (store.write(failing), store.write(note, "c"))]
        assert await store.read(one, "SELECT count(*) FROM notes") == 0
        go_on.set()
        failure, _ = await asyncio.gather(*others, return_exceptions=True)
        assert isinstance(failure, sqlite3.IntegrityError)
        assert await store.read(one, "SELECT group_concat(text, '') FROM notes") == "abc"


async def test_the_debug_log_shows_no_value(path, caplog):
    caplog.set_level(logging.DEBUG, "aiosqlite")
    async with open_store(path) as store:
        await store.write(note, "whsec_hidden")
        await store.read(one, "SELECT text FROM notes WHERE text = ?", ("whsec_hidden",))
    assert caplog.records and "whsec_hidden" not in caplog.text


async def test_no_connection_outlives_the_daemon_to_hang_the_exit(site):
    def threads():
        return {each for each in threading.enumerate() if "_connection_worker" in each.name}

    before = threads()
    await site.start()
    assert threads() - before
    await site.stop()
    assert await until(lambda: threads() <= before)
