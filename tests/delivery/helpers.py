"""Small things that the delivery, control and engine tests share."""

import asyncio

from tests.support.clock import MovableClock


def data_of(receiver, path=None, status=None):
    """The data of the requests so far, in the order of their arrival."""
    return [
        each.json()["data"]
        for each in receiver.requests
        if path in (None, each.path) and status in (None, each.status)
    ]


def retry_after(site, *waits, **retry):
    """Give the standard profile these exact waits."""
    site.configure(profiles={"standard": {"retry": {"waits": waits, "jitter": 0} | retry}})


async def start_frozen(site):
    site.clock = MovableClock(frozen=True)
    return await site.start()


async def kill_and_respawn(site):
    await site.kill()
    await site.spawn()


async def act(site, endpoint, action, body=None):
    return await site.api("POST", f"/api/webhooks/{endpoint['id']}/{action}", body)


async def change(site, endpoint, **fields):
    return await site.api("PUT", f"/api/webhooks/{endpoint['id']}", fields)


async def hang(request):
    await asyncio.Event().wait()
