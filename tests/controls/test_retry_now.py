import pytest

from tests.delivery.helpers import act, data_of, hang, retry_after, start_frozen
from tests.support.clock import HOUR, MINUTE


async def test_a_request_outlives_a_kill(site, receiver):
    receiver.respond = lambda request: 500
    retry_after(site, "14h")
    await site.spawn()
    endpoint = await site.add_endpoint(receiver)
    site.publish_many(range(600))  # more than one batch
    await site.wait_for_deliveries(endpoint, 600, attempts=1, timeout=30)
    receiver.respond = hang
    await act(site, endpoint, "retry")
    await site.kill()

    receiver.respond = lambda request: 200
    await site.spawn()
    await site.wait_for_deliveries(endpoint, 600, status="delivered", attempts=2, timeout=30)


async def test_one_request_makes_one_attempt_each(site, receiver):
    receiver.respond = lambda request: 500
    retry_after(site, "14h", "14h", "14h")
    await start_frozen(site)
    endpoint = await site.add_endpoint(receiver)
    site.publish_many(range(600))
    await site.settle()
    await act(site, endpoint, "retry")
    await site.settle()
    assert sorted(data_of(receiver)) == sorted([*range(600)] * 2)


@pytest.mark.parametrize("outage, delivered", [(HOUR, {0, 1, 2}), (50 * MINUTE, {2})])
async def test_it_happens_by_itself_when_a_long_outage_ends(site, receiver, outage, delivered):
    receiver.respond = lambda request: 500
    retry_after(site, "14h")
    await site.spawn()
    endpoint = await site.add_endpoint(receiver)
    site.publish_many([0, 1])
    await site.wait_for_deliveries(endpoint, 2, attempts=1)
    await site.kill()

    await site.start()
    await site.advance(outage)
    receiver.respond = lambda request: 200
    site.publish(data=2)
    await site.settle()
    assert set(data_of(receiver, status=200)) == delivered
