import time

from dispatcher.clock import format_time
from tests.delivery.helpers import data_of, kill_and_respawn, start_frozen
from tests.support.clock import DAY, HOUR, SECOND


async def test_it_is_not_early_across_a_kill(site, receiver):
    await site.spawn()
    endpoint = await site.add_endpoint(receiver)
    at = int(time.time() * 1000) + 1500
    site.publish(data=1, deliver_at=format_time(at))
    site.publish(data=2, deliver_at=format_time(at + DAY))
    await site.wait_for_deliveries(endpoint, 2)
    await kill_and_respawn(site)

    await site.wait_for_deliveries(endpoint, status="delivered")
    assert data_of(receiver) == [1]
    assert receiver.requests[0].time * 1000 >= at
    (later,) = await site.deliveries(endpoint, status="pending")
    assert later["nextAttemptAt"] == format_time(at + DAY)


async def test_it_leaves_on_the_millisecond_even_beyond_the_retention(site, receiver):
    await start_frozen(site)
    await site.add_endpoint(receiver)
    site.publish(data=1, deliver_at=format_time(site.clock.wall() + 40 * DAY))
    await site.advance(40 * DAY - 1)
    assert not receiver.requests
    await site.advance(1)
    assert data_of(receiver) == [1]


async def test_it_follows_the_wall_clock_and_a_jump_does_not_age_it(site, receiver):
    await start_frozen(site)
    endpoint = await site.add_endpoint(receiver, status="paused")
    site.publish(deliver_at=format_time(site.clock.wall() + 30 * DAY))
    await site.advance(20 * DAY)
    site.clock.jump(365 * DAY)
    await site.advance(5 * SECOND)
    await site.advance(2 * HOUR)
    assert (await site.endpoint(endpoint))["held"] == 1


async def test_scheduled_events_stay_out_of_memory(site, receiver):
    engine = (await start_frozen(site)).engine
    endpoint = await site.add_endpoint(receiver)
    site.publish_many(range(5000), deliver_at=format_time(site.clock.wall() + DAY))
    await site.settle()
    assert (await site.endpoint(endpoint))["pending"] == 5000
    assert (engine.directory.budget.used, len(engine.scheduler._wheel)) == (0, 0)
