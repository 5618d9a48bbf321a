import asyncio
import random
import sqlite3
from contextlib import closing

import pytest

from dispatcher.outbox.trim import trim
from tests.operations.helpers import (
    busy_app,
    doc_block,
    health_where,
    outbox_seqs,
    query,
    unhealthy,
)
from tests.support.clock import DAY, HOUR
from tests.support.site import until


def documented():
    names = {}
    exec(doc_block("trimming.md", "def trim_outbox"), names)
    return names


async def trim_from_app(site):
    def work():
        with closing(sqlite3.connect(site.database, timeout=30)) as connection:
            documented()["trim_outbox"](connection, site.ops_url)

    await asyncio.to_thread(work)


async def offered(site, seq):
    answer = await health_where(site, lambda body: body["trim"] and body["trim"]["seq"] >= seq)
    return answer.body["trim"]


def replace_rows(site, count, **columns):
    site.app.executescript("DELETE FROM webhook_outbox; DELETE FROM sqlite_sequence")
    site.publish_many(range(100, 100 + count), **columns)


async def test_the_app_trims_with_the_documented_code(site):
    await site.start()
    await trim_from_app(site)
    site.publish_many(range(2500))
    await site.advance(5000)
    await offered(site, 2500)
    await trim_from_app(site)
    assert outbox_seqs(site) == [2500]


async def test_the_command_trims_all_but_the_newest_row(site, receiver):
    await site.start()
    site.publish_many(range(300))
    await site.settle()
    ran = await site.command("outbox", "trim")
    assert (ran.code, ran.out) == (0, "Deleted 299 rows before seq 300.\n")
    assert outbox_seqs(site) == [300]
    await site.add_endpoint(receiver)
    site.publish()
    await receiver.wait_for(1)


async def test_trim_after_spares_younger_rows(site):
    site.configure(outbox={"trim_after": "1d"})
    await site.start()
    site.publish_many(range(5))
    await site.advance(12 * HOUR)
    site.publish_many(range(2))
    await site.advance(HOUR)
    assert len(outbox_seqs(site)) == 7
    await site.advance(12 * HOUR)
    assert outbox_seqs(site) == [5, 6, 7]


async def test_nothing_is_trimmed_by_default(site):
    await site.start()
    site.publish_many(range(5))
    await site.advance(30 * DAY)
    assert len(outbox_seqs(site)) == 5


async def test_only_synced_rows_are_offered(site):
    engine = (await site.start()).engine
    site.publish()
    await site.advance(5000)
    await offered(site, 1)
    engine.chores["sync"].wake = lambda: None
    site.publish_many(range(3))
    await site.settle()
    assert engine.intake.cursor.seq == 4
    assert (await site.health()).body["trim"]["seq"] == 1


async def test_a_replaced_outbox_is_not_trimmed(site):
    await site.start()
    site.publish_many(range(5))
    await site.advance(5000)
    point = await offered(site, 5)
    await site.stop()
    replace_rows(site, 9)
    await site.start()
    assert (await unhealthy(site, "outbox_mismatch"))["trim"] is None
    assert (await site.request("POST", "/api/outbox/trim")).body["code"] == "outbox_mismatch"
    with site.app:
        site.app.execute(documented()["DELETE"], point)
    assert len(outbox_seqs(site)) == 9


@pytest.mark.parametrize("columns", [{}, {"token": None}], ids=["tokens", "no tokens"])
async def test_the_daemon_deletes_only_below_the_very_row_that_it_read(site, columns):
    engine = (await site.start()).engine
    site.publish_many(range(5), **columns)
    await site.advance(5000)
    anchor = engine.intake.synced
    assert ((await site.health()).body["trim"] is None) == bool(columns)
    await site.stop()
    assert await trim(site.database, anchor) == 4
    replace_rows(site, 9, **columns)
    assert await trim(site.database, anchor) == 0
    assert len(outbox_seqs(site)) == 9


async def test_trimming_under_load_and_random_kills_loses_nothing(site):
    chance = random.Random(5)
    site.configure(outbox={"trim_after": "1ms"})

    async def keep_trimming():
        while True:
            await site.api("POST", "/api/outbox/trim")
            await trim_from_app(site)

    def stored():
        return {int(data) for (data,) in query(site.state / "state.db", "SELECT data FROM events")}

    async with busy_app(site) as committed:
        await until(lambda: committed)
        for _ in range(5):
            first = outbox_seqs(site)[0]
            await site.spawn()
            await health_where(site, lambda body: body["status"] == "ok")
            trimming = asyncio.create_task(keep_trimming())
            await until(lambda first=first: outbox_seqs(site)[0] > first, 30)
            await asyncio.sleep(chance.uniform(0, 0.4))
            await site.kill()
            await asyncio.wait([trimming])
            assert not isinstance(trimming.exception(), AssertionError | sqlite3.Error)
            oldest = site.app.execute("SELECT min(seq), data FROM webhook_outbox").fetchall()[0]
            assert set(range(int(oldest[1]) + 1)) <= stored()
    await site.start()
    await site.settle()
    assert stored() == set(committed)
