"""Profiles that exist only as example configs, checked by each vendor's own library."""

import json

import pytest
import stripe

from tests.api.helpers import verified
from tests.products.walk import DATA, Walk


@pytest.mark.parametrize("vendor", ["github", "stripe", "slack"])
async def test_the_vendors_library_verifies(site, receiver, run_example, vendor):
    await run_example(vendor)
    walk = await Walk(site, receiver, vendor).begin()
    walk.answer(500)
    assert DATA.encode() in (await walk.send()).body
    walk.answer(200)
    assert len(await walk.follow_retries()) == 1
    await walk.check_dead(await walk.rotate(graceSeconds=0))


async def test_stripe_builds_its_event_with_either_secret(site, receiver, run_example):
    await run_example("stripe")
    walk = await Walk(site, receiver, "stripe").begin()
    old = await walk.rotate()
    request = await walk.send(id="evt_1")
    assert verified(site, request, old, "stripe")["data"] == json.loads(DATA)
    event = stripe.Webhook.construct_event(request.body, request.headers["Stripe-Signature"], old)
    assert (event.id, event.type) == ("evt_1", "task.moved")
