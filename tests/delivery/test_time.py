"""Clock jumps, downtime and retention."""

import pytest

from tests.delivery.helpers import act, data_of, retry_after, start_frozen
from tests.support.clock import DAY, HOUR, MINUTE


async def statuses(site, endpoint):
    return [each["status"] for each in reversed(await site.deliveries(endpoint))]


async def one_delivered_and_one_failing(site, receiver):
    receiver.respond = lambda request: 500 if request.json()["data"] == 1 else 200
    retry_after(site, "10m", *["1d"] * 9)
    await start_frozen(site)
    endpoint = await site.add_endpoint(receiver, concurrency=1)
    site.publish_many([0, 1])
    await site.settle()
    return endpoint


@pytest.mark.parametrize("by", [HOUR, -HOUR, 365 * DAY, -365 * DAY])
async def test_a_jump_of_the_wall_clock_and_back_changes_nothing(site, receiver, by):
    endpoint = await one_delivered_and_one_failing(site, receiver)
    for number, jump in ((2, by), (3, -by)):
        site.clock.jump(jump)
        site.publish(data=number)
        await site.settle()
        assert data_of(receiver)[-1] == number
        await site.restart()
        await site.advance(5 * MINUTE - 1)
    assert data_of(receiver) == [0, 1, 2, 3]
    await site.advance(2)
    assert data_of(receiver) == [0, 1, 2, 3, 1]
    assert await statuses(site, endpoint) == ["delivered", "pending", "delivered", "delivered"]


async def test_downtime_expires_prunes_and_disables_nothing(site, receiver):
    endpoint = await one_delivered_and_one_failing(site, receiver)
    await site.stop()
    site.clock.advance(60 * DAY)
    await site.start()
    await site.advance(2 * HOUR)
    assert data_of(receiver) == [0, 1, 1]
    assert await statuses(site, endpoint) == ["delivered", "pending"]
    assert (await site.endpoint(endpoint))["status"] == "active"

    for _ in range(5):  # the same days of failure, with the daemon running
        await site.advance(DAY)
    assert (await site.endpoint(endpoint))["status"] == "disabled"


async def test_a_held_delivery_expires_with_a_reason_and_can_be_resent(site, receiver):
    engine = (await start_frozen(site)).engine
    endpoint = await site.add_endpoint(receiver, status="paused")
    site.publish()
    await site.advance(14 * DAY - 1)
    assert await statuses(site, endpoint) == ["pending"]
    await site.advance(HOUR)
    (delivery,) = await site.deliveries(endpoint, status="failed")
    assert "expired" in delivery["error"]
    assert (delivery["attempts"], engine.stats.expired_deliveries) == (0, 1)

    await act(site, endpoint, "resume")
    resent = await site.api("POST", f"/api/deliveries/{delivery['id']}/resend")
    assert (resent["status"], resent["error"]) == ("delivered", None)


@pytest.mark.parametrize("keep_last", [0, 5])
async def test_months_of_history_are_pruned_and_the_file_stops_growing(site, receiver, keep_last):
    site.configure(state={"keep_last": keep_last})
    store = (await start_frozen(site)).engine.store
    endpoint = await site.add_endpoint(receiver)
    site.publish(deliver_at="2999-01-01T00:00:00Z")
    pages = []
    for _ in range(4):
        site.publish_many([["x" * 1000]] * 300)
        await site.advance(30 * DAY)
        pages += await store.read(lambda db: db.execute("PRAGMA page_count").fetchone())
    assert await statuses(site, endpoint) == ["pending"] + ["delivered"] * keep_last
    assert len((await site.api("GET", "/api/events"))["items"]) == 1 + keep_last
    assert pages[-1] <= pages[1] * 1.1
