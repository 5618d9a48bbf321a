"""Rows as real drivers write them, beginning with the examples in the docs."""

import sys

import pytest

from dispatcher.outbox.schema import CREATE_TABLE
from tests.outbox.support import arrived, examples, query, run_program
from tests.support.site import until
from tests.support.tools import require_node_package, require_program

(INSERT_SQL,) = examples("publishing", "sql")
(TRIMMING,) = examples("trimming", "python")
PYTHON, SQLALCHEMY, MODEL, MIGRATION, ATOMIC = examples("publishing", "python")
(NODE,) = examples("publishing", "js")
MOMENT, WHOLE_SECOND = "2026-09-09T14:02:11.412Z", "2026-09-09T14:02:11.000Z"
INTO = "INSERT INTO webhook_outbox (workspace_id, type, data, id, occurred_at, token, created_at)"


@pytest.fixture
async def delivered(site, receiver):
    """Checks the docs' event, and gives the data and time of each event of workspace 42."""
    site.app.executescript(
        "CREATE TABLE tasks (id INTEGER PRIMARY KEY, status); INSERT INTO tasks VALUES (412, 'new')"
    )
    await site.start()
    await site.add_endpoint(receiver)
    await site.add_endpoint(receiver, "42", "/42", ordered=True)

    async def delivered():
        await site.settle()
        assert [each["id"] for each in arrived(receiver)] == [412]
        assert site.app.execute("SELECT status FROM tasks").fetchall() == [("done",)]
        bodies = [each.json() for each in receiver.requests if each.path == "/42"]
        return [(body["data"], body["timestamp"]) for body in bodies]

    return delivered


async def test_the_sqlite3_shell(site, delivered):
    (site.folder / "data.json").write_text('["é"]\n', "utf-8")
    script = f""".timeout 5000
{INSERT_SQL}
{INTO} VALUES
  (42, 'a', NULL, NULL, datetime('{MOMENT}'), NULL, NULL),
  (42, 'a', readfile('data.json'), 7, unixepoch('{MOMENT}'), randomblob(16), CURRENT_TIMESTAMP),
  ('42', 'a', 1.5, '', strftime('%Y-%m-%d %H:%M:%f', '{MOMENT}'), '', julianday());
"""
    await run_program(require_program("sqlite3"), "-bail", "app.db", cwd=site.folder, input=script)
    assert await delivered() == [({}, WHOLE_SECOND), (["é"], WHOLE_SECOND), (1.5, MOMENT)]


async def test_pythons_sqlite3(site, delivered):
    more = f"""
from datetime import datetime
at = datetime.fromisoformat("2026-09-09T16:02:11.412+02:00")
with sqlite3.connect("app.db") as db:
    db.executemany("{INTO} VALUES (?, ?, ?, NULL, ?, NULL, NULL)", [
        (42, "a", None, at), (b"42", b"a", '"é"'.encode(), at.timestamp()), (42, "a", "", str(at))
    ])
"""
    await run_program(sys.executable, "-c", PYTHON + more, cwd=site.folder)
    assert await delivered() == [({}, MOMENT), ("é", MOMENT), ({}, MOMENT)]


async def test_sqlalchemy(site, delivered):
    more = f"""
from datetime import datetime
from sqlalchemy import Column, Integer, LargeBinary, Text
from sqlalchemy.orm import declarative_base

class Row(declarative_base()):
    __tablename__ = "webhook_outbox"
    seq, workspace_id = Column(Integer, primary_key=True), Column(Integer)
    type, token, data, meta = Column(Text), Column(Text), Column(LargeBinary), Column(JSON)
    occurred_at, created_at = Column(DateTime), Column(DateTime)

with Session(engine) as session, session.begin():
    at = datetime.fromisoformat("{MOMENT}")
    for data in (b"[1]", b"[1]", None):
        session.add(Row(workspace_id=42, type="a", data=data, meta=None, occurred_at=at))
"""
    await run_program(sys.executable, "-c", SQLALCHEMY + more, cwd=site.folder)
    assert await delivered() == [([1], MOMENT), ([1], MOMENT), ({}, MOMENT)]


async def test_django(site, delivered):
    assert CREATE_TABLE in MIGRATION
    files = {
        "webhooks/models.py": MODEL,
        "webhooks/migrations/__init__.py": "",
        "webhooks/migrations/0001_outbox.py": MIGRATION,
        "tasks/models.py": "from django.db import models\n"
        "class Task(models.Model):\n"
        "    status = models.TextField()\n"
        "    class Meta: db_table = 'tasks'",
    }
    for name, content in files.items():
        (site.folder / name).parent.mkdir(exist_ok=True)
        (site.folder / name).write_text(content)
    program = f"""
import django, contextlib, datetime, decimal
from django.conf import settings
from django.core.management import call_command
engine = {{"ENGINE": "django.db.backends.sqlite3"}}
settings.configure(
    INSTALLED_APPS=["webhooks", "tasks"], DEBUG=True, TIME_ZONE="Asia/Tokyo",
    DATABASES={{"default": engine | {{"NAME": "app.db"}}, "new": engine | {{"NAME": "new.db"}}}},
)
django.setup()
call_command("migrate")
call_command("migrate", database="new")
{ATOMIC}
with contextlib.suppress(ZeroDivisionError), transaction.atomic():
    OutboxEvent.objects.create(workspace_id=42, type="undone")
    1 / 0
at = datetime.datetime.fromisoformat("2026-09-09T23:02:11.412+09:00")
OutboxEvent.objects.bulk_create(
    OutboxEvent(workspace_id=42, type="a", data=data, occurred_at=at)
    for data in (None, ["é", decimal.Decimal("1.10")])
)
"""
    await run_program(sys.executable, "-c", program, cwd=site.folder)
    assert await delivered() == [({}, MOMENT), (["é", "1.10"], MOMENT)]
    made = query(site.folder / "new.db", "SELECT sql FROM sqlite_master WHERE name LIKE 'webhook%'")
    assert made == [(CREATE_TABLE.replace("IF NOT EXISTS ", "").rstrip(";"),)]


async def test_better_sqlite3(site, delivered):
    modules = require_node_package("better-sqlite3").parent
    more = f"""
const insert = new Database("app.db").prepare("{INTO} VALUES (?, 'a', ?, ?, ?, NULL, ?)");
const at = new Date("{MOMENT}");
insert.run(42, null, 7, at.getTime(), Date.now());
insert.run(42n, Buffer.from('"é"'), null, at.toISOString(), null);
insert.run("42", JSON.stringify("🚀".slice(0, 1)), null, at / 1000, null);
"""
    await run_program("node", "-e", NODE + more, cwd=site.folder, env={"NODE_PATH": str(modules)})
    assert await delivered() == [({}, MOMENT), ("é", MOMENT), ("\ud83d", MOMENT)]


async def test_the_documented_delete_keeps_the_anchor_and_unread_rows(site, receiver):
    await site.start()
    await site.add_endpoint(receiver)
    site.publish_many(range(3))
    await site.settle()
    await site.daemon.engine.intake.sync()

    async def trim_point():
        return (await site.health()).body["trim"]

    point, documented = await until(trim_point), {}
    exec(TRIMMING, documented)
    delete = documented["DELETE"]
    site.publish(data=3)
    with site.app:
        assert site.app.execute(delete, point | {"token": "of another database"}).rowcount == 0
        assert site.app.execute(delete, point).rowcount == 2
    await site.settle()
    assert arrived(receiver) == [0, 1, 2, 3]
