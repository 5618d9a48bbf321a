from email.utils import formatdate
from unittest.mock import ANY

import pytest

from dispatcher.clock import parse_time
from tests.api.helpers import at, verified
from tests.products.walk import DATA, Walk, own_headers
from tests.support.clock import DAY, HOUR, MINUTE, SECOND

WAITS = [5 * SECOND, 5 * MINUTE, 30 * MINUTE, *(n * HOUR for n in (2, 5, 10, 14, 20, 24))]


@pytest.fixture
async def walk(site, receiver, run_example):
    await run_example()
    return await Walk(site, receiver, "standard").begin()


async def test_what_is_sent(site, walk):
    request = await walk.send(id="evt_1", occurred_at="2026-09-09T14:02:11.412Z")
    assert request.body.decode() == (
        f'{{"type":"task.moved","timestamp":"2026-09-09T14:02:11.412Z","data":{DATA}}}'
    )
    assert own_headers(request) == {
        "webhook-id": "evt_1",
        "webhook-timestamp": str(site.clock.wall() // 1000),
        "webhook-signature": ANY,
    }
    assert all([await walk.is_retried(status) for status in (308, 400, 404, 429, 500)])
    assert {each.path for each in walk.receiver.requests} == {"/"}
    await walk.check_timeout(15)
    await walk.check_test_event("webhook.test", "type")


async def test_nine_retries_and_then_five_days_of_failures(site, walk):
    began = site.clock.wall()
    walk.answer(500)
    await walk.send()
    assert await walk.follow_retries() == pytest.approx(WAITS, rel=0.1)
    assert (await walk.latest())["status"] == "failed"

    await site.advance(began + 5 * DAY - SECOND - site.clock.wall())
    await walk.send()
    assert await walk.standing() == ("active", 11)
    await site.advance(6 * SECOND)
    endpoint = await site.endpoint(walk.endpoint)
    assert (endpoint["status"], endpoint["held"]) == ("disabled", 1)
    assert "5d" in endpoint["disabledReason"]


async def test_a_success_starts_the_five_days_again(site, walk):
    for status in (500, 200, 500):
        walk.answer(status)
        site.publish()
        await site.advance(3 * DAY)
    assert (await walk.standing())[0] == "active"


async def test_jitter_spreads_retries_both_ways(site, walk):
    walk.answer(500)
    site.publish_many([{}] * 60)
    await site.settle()
    deliveries = await site.deliveries(walk.endpoint)
    waits = [parse_time(each["nextAttemptAt"]) - site.clock.wall() for each in deliveries]
    assert 4500 <= min(waits) < 4900
    assert 5100 < max(waits) <= 5500


async def test_a_410_is_not_retried_and_disables(site, walk):
    walk.answer(410)
    await walk.send()
    assert (await walk.latest())["status"] == "failed"
    site.publish()
    await site.advance(DAY)
    endpoint = await site.endpoint(walk.endpoint)
    assert (endpoint["status"], endpoint["held"]) == ("disabled", 1)
    assert "410" in endpoint["disabledReason"]
    walk.answer(200)
    await site.api("POST", at(walk.endpoint, "resume"))
    await site.settle()
    assert (await walk.latest())["status"] == "delivered"


async def test_retry_after_in_all_its_forms(site, walk):
    async def wait_after(header):
        walk.answer(429, retry_after=header)
        await walk.send()
        walk.answer(200)
        (wait,) = await walk.follow_retries()
        return wait

    def date_in(seconds):
        return formatdate(site.clock.wall() // 1000 + seconds, usegmt=True)

    assert await wait_after("120") == 120_000
    assert await wait_after("90.5") == 90_500
    assert 599_000 < await wait_after(date_in(600)) <= 600_000
    for huge in ("86400", "9" * 400, date_in(10**8)):
        assert await wait_after(huge) == HOUR
    for ignored in ("1", "0", "-30", "soon", "nan", date_in(-600)):
        assert await wait_after(ignored) == pytest.approx(WAITS[0], rel=0.1)


async def test_the_overlap_of_a_rotation(site, walk):
    async def check_both_sign(old):
        request = await walk.send()
        verified(site, request, old)
        assert len(request.headers["webhook-signature"].split(" ")) == 2

    old = await walk.rotate()
    await site.advance(DAY - SECOND)
    await site.restart()
    await check_both_sign(old)
    await site.advance(SECOND)
    await walk.check_dead(old)

    oldest, old = await walk.rotate(), await walk.rotate(graceSeconds=60)
    await check_both_sign(old)
    await walk.check_dead(oldest)
    await site.advance(MINUTE)
    await walk.check_dead(old)

    for leaked in (await walk.rotate(), await walk.rotate(graceSeconds=0)):
        await walk.check_dead(leaked)
