import enum
import sqlite3
import sys
from contextlib import closing
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import aiosqlite
import pytest

from dispatcher import publish
from dispatcher.outbox.reads import read_page
from dispatcher.outbox.schema import CREATE_TABLE
from tests.outbox.support import run_program
from tests.support.tools import ROOT


@pytest.fixture
def db():
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute(CREATE_TABLE)
        yield db


def rows(db):
    return read_page(db, 0, 100, now=0, max_bytes=1 << 20).rows


def test_it_joins_the_callers_transaction_and_returns_the_id_that_is_sent(db):
    publish(db, "acme", "undone")
    db.rollback()
    made = publish(db.cursor(), "acme", "done")
    assert db.in_transaction
    (row,) = rows(db)
    assert (row.event.id, row.event.type, row.event.data) == (made, "done", b"{}")
    assert UUID(made).version == 4


def test_it_encodes_what_apps_hold(db):
    team = enum.Enum("Team", {"SALES": 42}, type=int).SALES
    kind = enum.Enum("Kind", {"MOVED": "task.moved"}, type=str).MOVED
    moment = datetime(2026, 9, 9, 14, 2, 11, 412000, UTC)
    data = [UUID(int=1), Decimal("1.10"), moment, date(2026, 9, 9), "é"]
    later = moment.astimezone(timezone(timedelta(hours=-5)))
    times = {"occurred_at": moment.replace(tzinfo=None), "deliver_at": later}
    assert publish(db, team, kind, data, id=7, meta={"app": "x"}, **times) == "7"

    (row,) = rows(db)
    event = row.event
    assert (event.workspace_id, event.type, event.meta) == ("42", "task.moved", '{"app":"x"}')
    assert event.data.decode() == (
        '["00000000-0000-0000-0000-000000000001","1.10",'
        '"2026-09-09T14:02:11.412000+00:00","2026-09-09","é"]'
    )
    assert event.occurred_at == row.deliver_at == 1788962531412


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"workspace_id": ""}, "workspace_id"),
        ({"workspace_id": None}, "workspace_id"),
        ({"workspace_id": True}, "workspace_id"),
        ({"workspace_id": "42.0"}, "reads as 42"),
        ({"workspace_id": "_operator"}, "reserved"),
        ({"type": "a\nb"}, "type"),
        ({"type": 1}, "type"),
        ({"id": "a.b"}, "id"),
        ({"data": float("nan")}, "JSON"),
        ({"data": b"{}"}, "bytes"),
        ({"data": "\ud83d"}, "surrogates"),
        ({"meta": []}, "meta"),
        ({"deliver_at": "soon"}, "deliver_at"),
    ],
)
def test_a_bad_argument_raises_and_writes_nothing(db, arguments, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        publish(db, **{"workspace_id": "acme", "type": "task.moved"} | arguments)
    assert rows(db) == []


async def test_an_async_connection_is_refused_since_it_would_write_nothing():
    async with aiosqlite.connect(":memory:") as connection:
        with pytest.raises(TypeError, match="sqlite3 connection"):
            publish(connection, "acme", "task.moved")


async def test_it_works_with_nothing_but_the_standard_library():
    program = f"""
import sqlite3, sys, dispatcher
assert "asyncio" not in sys.modules
db = sqlite3.connect(":memory:")
db.execute({CREATE_TABLE!r})
print(dispatcher.publish(db, 1, "a", id="e1"))
"""
    # -S hides every installed package.
    assert await run_program(sys.executable, "-S", "-c", program, cwd=ROOT) == "e1\n"
