import asyncio

import pytest

from tests.support import hostile


@pytest.fixture(autouse=True)
def short_grace(monkeypatch):
    monkeypatch.setattr("dispatcher.egress.connection.BODY_GRACE", 0.1)


@pytest.mark.parametrize("case", hostile.CASES)
async def test_a_hostile_receiver_gives_a_clear_result_and_leaks_nothing(world, case):
    outcome = hostile.CASES[case].outcome
    server = world.own(await hostile.start(case, world.ca))
    world.configure(max_sockets=0)
    before = world.descriptors()

    # Only a timeout may need the deadline; the rest must end long before theirs.
    async with asyncio.timeout(5):
        reply = await world.post(server.url("/hush"), timeout=0.25 if outcome == "timeout" else 60)

    assert (reply.error_code or reply.status) == outcome
    assert (reply.status is None) == (reply.error is not None)
    assert len(reply.excerpt) <= 1024 and reply.excerpt.isprintable()
    assert "hush" not in str(reply.error) and "127.0.0" not in str(reply.error)
    assert len(server.requests) <= 1
    await server.until_all_closed()
    await world.until(lambda: world.descriptors() <= before and len(asyncio.all_tasks()) == 1)


async def test_a_redirect_is_not_followed(world):
    server = world.own(await hostile.start("redirect to a blocked address", world.ca))
    blocked = await world.receiver(host="127.0.0.2", port=server.port)
    assert (await world.post(server.url())).status == 307
    assert blocked.connections == 0


@pytest.mark.parametrize("case", ["silence", "stalled handshake", "missing body"])
async def test_cancelling_an_attempt_closes_its_socket(world, case, monkeypatch):
    monkeypatch.setattr("dispatcher.egress.connection.BODY_GRACE", 60)
    server = world.own(await hostile.start(case, world.ca))
    attempt = asyncio.create_task(world.post(server.url(), timeout=60))
    await world.until(lambda: server.connections if "handshake" in case else server.requests)
    attempt.cancel()
    await server.until_all_closed()
    assert attempt.cancelled()
