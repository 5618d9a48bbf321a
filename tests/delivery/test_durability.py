"""Results that cannot reach the store, or have not yet."""

import os
import sqlite3
import struct
from contextlib import closing

from dispatcher.store.receipts import Receipts, bare_success
from tests.delivery.helpers import data_of, retry_after
from tests.support import hostile
from tests.support.site import until


def receipts_noted(site):
    return sum(
        any(each) for each in struct.iter_unpack("8q", (site.state / "receipts").read_bytes())
    )


async def test_sending_stops_while_results_cannot_be_stored_and_goes_on_unaided(site, receiver):
    receiver.respond = lambda request: (200, {}, "x" * 200)
    engine = (await site.start()).engine
    endpoint = await site.add_endpoint(receiver, status="paused")
    site.publish_many(range(3000))
    await site.settle()

    def limit_pages(db, pages):
        db.execute(f"PRAGMA max_page_count = {pages}").fetchall()

    await site.api("POST", f"/api/webhooks/{endpoint['id']}/resume")
    await engine.store.read_latest(limit_pages, 1)  # the file cannot grow, as on a full disk
    await until(lambda: not engine.recorder.has_room and not engine.scheduler.slots.used)
    sent = len(receiver.requests)
    assert (await site.health()).status == 503
    assert len(receiver.requests) == sent < 3000

    await engine.store.read_latest(limit_pages, 1 << 30)
    await receiver.wait_for(3000, timeout=30)
    await site.settle()
    assert sorted(data_of(receiver)) == list(range(3000))
    assert (await site.health()).status == 200


async def test_a_2xx_that_a_kill_kept_from_the_store_counts_and_is_not_repeated(site, receiver):
    retry_after(site, "1h")
    await site.spawn()
    endpoint = await site.add_endpoint(receiver)
    receiver.respond = lambda request: 500
    site.publish(data=0)
    await site.wait_for_deliveries(endpoint, attempts=1)

    with closing(sqlite3.connect(site.config.state.database, isolation_level=None)) as blocker:

        def answer_with_the_store_locked(request):
            blocker.execute("BEGIN IMMEDIATE")
            return 200

        receiver.respond = answer_with_the_store_locked
        site.publish(data=1)
        await until(lambda: receipts_noted(site))
        await site.kill()

    await site.spawn()
    assert [each["status"] for each in await site.deliveries(endpoint)] == ["delivered", "pending"]
    shown = await site.endpoint(endpoint)
    assert (shown["consecutiveFailures"], shown["lastResult"]["responseCode"]) == (0, 200)
    assert data_of(receiver) == [0, 1]


async def test_a_2xx_whose_body_is_still_awaited_is_not_repeated_after_a_kill(site):
    server = await hostile.start("missing body", site.ca)
    site.closing.push_async_callback(server.close)
    await site.spawn()
    endpoint = await site.add_endpoint(server.url())
    site.publish()
    await until(lambda: receipts_noted(site))
    await site.kill()

    await site.spawn()
    assert [each["status"] for each in await site.deliveries(endpoint)] == ["delivered"]
    assert len(server.requests) == 1


async def test_a_success_is_noted_before_the_next_request_leaves(site, receiver):
    """Or a crash in between would put an ordered endpoint's earlier event after its later one."""
    egress = (await site.start()).engine.egress
    post, noted = egress.post, []

    def look_and_post(*arguments):
        noted.append(receipts_noted(site))
        return post(*arguments)

    egress.post = look_and_post
    await site.add_endpoint(receiver, ordered=True)
    site.publish_many(range(5))
    await site.settle()
    assert noted == [0, 1, 2, 3, 4]


def test_a_sparse_receipts_file_gets_its_room_on_disk_and_keeps_its_receipts(tmp_path):
    path, success = tmp_path / "receipts", bare_success(1, 2, 1, 0, 1000, 5, 200)
    with closing(Receipts(path)) as receipts:
        receipts.begin(7)
        receipts.add(success)
    whole = path.stat()
    os.truncate(path, 64)
    os.truncate(path, whole.st_size)
    with closing(Receipts(path)) as receipts:
        assert receipts.left_by(7) == [success]
        assert path.stat().st_blocks >= whole.st_blocks * 0.9
