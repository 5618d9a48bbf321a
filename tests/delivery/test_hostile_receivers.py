"""Every hostile receiver at once, against the real process."""

import psutil

from tests.support import hostile
from tests.support.site import until

TIMEOUT = 3000


async def test_each_gives_a_recorded_attempt_and_leaks_no_socket(site):
    site.configure(profiles={"ai-tasker": {"timeout": f"{TIMEOUT}ms"}})
    daemon = psutil.Process((await site.spawn()).pid)
    servers, endpoints = {}, {}
    for case in hostile.CASES:
        server = servers[case] = await hostile.start(case, site.ca)
        site.closing.push_async_callback(server.close)
        endpoints[case] = await site.add_endpoint(server.url("/hush"), profile="ai-tasker")
    port = servers["redirect to a blocked address"].port
    blocked = await site.receiver(host="127.0.0.2", port=port)
    descriptors = daemon.num_fds()
    site.publish()

    for case, endpoint in endpoints.items():
        outcome = hostile.CASES[case].outcome
        (delivery,) = await site.wait_for_deliveries(endpoint, attempts=1, timeout=30)
        (attempt,) = await site.attempts(endpoint)
        assert (attempt["errorCode"] or attempt["responseCode"]) == outcome, case
        succeeded = outcome in (200, 204)
        assert delivery["status"] == ("delivered" if succeeded else "failed"), case
        assert succeeded or len(attempt["error"].split()) > 3, case
        assert attempt["durationMs"] < 2 * TIMEOUT, case
        assert len(servers[case].requests) <= 1, case
    assert blocked.connections == 0
    assert "hush" not in str(site.logs)
    assert (await site.health()).status == 200

    # Only a connection that ended in a complete response may be kept for the next attempt.
    may_stay = {"compression bomb", "corrupt compression", "binary body"}
    may_stay |= {"redirect to a blocked address", "status 000"}
    await until(lambda: {case for case, x in servers.items() if x.open_connections} <= may_stay)
    for case in may_stay:
        await servers[case].close()
    await until(lambda: daemon.num_fds() <= descriptors)
    assert await site.stop() == 0
