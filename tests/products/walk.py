"""The steps that each product's walk through its contract shares."""

import asyncio
import base64
import html
from unittest import mock

import aiohttp
import pytest

from tests.api.helpers import at, verified, wait_before_retry
from tests.support.verifiers import BadSignature

DATA = '{"title": "Задача 🐟",  "cost": 1.10, "n": 123456789012345678901234567890}'
TRANSPORT = {"host", "accept-encoding", "content-type", "content-length"}


class Walk:
    """One endpoint under one profile, on a clock that only skips."""

    def __init__(self, site, receiver, profile):
        self.site, self.receiver, self.profile = site, receiver, profile

    async def begin(self, workspace="acme"):
        self.workspace = workspace
        self.endpoint = await self.site.add_endpoint(self.receiver, workspace)
        self.secret = self.endpoint["secret"]
        assert self.endpoint["profile"] == self.profile
        assert self.secret.startswith("whsec_")
        assert len(base64.b64decode(self.secret[6:], validate=True)) == 32
        return self

    def answer(self, status, **headers):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        self.receiver.respond = lambda request: (status, named, "")

    async def send(self, **columns):
        """Publish an event, and return the one request that it leads to, verified."""
        count = len(self.receiver.requests)
        self.site.publish(self.workspace, "task.moved", DATA, **columns)
        await self.site.settle()
        (request,) = self.receiver.requests[count:]
        self.check(request)
        assert (request.method, request.headers["Content-Type"]) == ("POST", "application/json")
        return request

    def check(self, request):
        return verified(self.site, request, self.secret, self.profile)

    async def latest(self):
        return (await self.site.deliveries(self.endpoint, limit=1))[0]

    async def standing(self):
        endpoint = await self.site.endpoint(self.endpoint)
        return endpoint["status"], endpoint["consecutiveFailures"]

    async def next_wait(self):
        (attempt,) = await self.site.attempts(self.endpoint, limit=1)
        return wait_before_retry(await self.latest(), attempt)

    async def follow_retries(self):
        """Cross every wait of the latest delivery, and return them. None may end early."""
        waits, requests = [], self.receiver.requests
        while (await self.latest())["status"] == "pending":
            waits.append(await self.next_wait())
            count = len(requests)
            await self.site.advance(waits[-1] - 100)
            assert len(requests) == count
            await self.site.advance(100)
            assert len(requests) == count + 1
            self.check(requests[-1])
            assert requests[-1].body == requests[-2].body
        return waits

    async def is_retried(self, status):
        """Whether a failure is tried again. A retry succeeds, so that nothing stays pending."""
        self.answer(status, location=self.receiver.url("/moved", "a.test"))
        await self.send()
        delivery = await self.latest()
        assert delivery["responseCode"] == status
        assert delivery["status"] != "delivered"
        self.answer(200)
        return bool(await self.follow_retries())

    async def check_timeout(self, seconds):
        """A socket's deadline is in real time, so the one that is asked for is cut short."""
        egress = self.site.daemon.engine.egress
        post, asked = egress.post, []

        def hurried(target, workspace, headers, body, timeout, on_status):
            asked.append(timeout)
            return post(target, workspace, headers, body, 1, on_status)

        self.receiver.respond = lambda request: asyncio.Event().wait()
        with mock.patch.object(egress, "post", hurried):
            delivery = await self.site.api("POST", at(self.endpoint, "test"))
        assert asked == [seconds]
        assert (delivery["status"], delivery["responseCode"]) == ("failed", None)
        self.answer(200)

    async def check_test_event(self, type, type_key):
        """It passes the subscription and a pause, is tried once, and counts no failure."""
        site, requests = self.site, self.receiver.requests
        await site.api("PUT", at(self.endpoint), {"events": ["none"], "status": "paused"})
        _, failures = await self.standing()
        count = len(requests)
        self.answer(500)
        delivery = await site.api("POST", at(self.endpoint, "test"))
        assert (delivery["status"], delivery["attempts"]) == ("failed", 1)
        assert await self.standing() == ("paused", failures)
        self.answer(200)
        delivery = await site.api("POST", at(self.endpoint, "test"))
        assert (delivery["status"], delivery["event"]) == ("delivered", type)
        assert await self.standing() == ("paused", 0)
        body = self.check(requests[-1])
        assert (body[type_key], body["data"]) == (type, {"ok": True})
        await site.api("PUT", at(self.endpoint), {"events": [], "status": "active"})
        await site.advance(60_000)
        assert len(requests) == count + 2

    async def rotate(self, **options):
        """Return the secret that was replaced."""
        rotated = await self.site.api("POST", at(self.endpoint, "rotate"), options)
        old, self.secret = self.secret, rotated["secret"]
        return old

    async def check_dead(self, secret):
        request = await self.send()
        with pytest.raises(BadSignature):
            verified(self.site, request, secret, self.profile)

    async def managers(self):
        allowed = []
        for role in ("owner", "admin", "member", "agent"):
            wanted = {"workspaceId": self.workspace, "userId": 7, "role": role}
            status, session = await self.site.request("POST", "/api/sessions", wanted)
            assert status in (201, 403)
            if status == 201:
                await self.site.api("GET", at(self.endpoint), token=session["token"])
                allowed.append(role)
        return allowed

    async def check_catalogue(self, types):
        assert list(self.site.config.catalogue) == types
        saved = await self.site.api("PUT", at(self.endpoint), {"events": [*types, "task.updatd"]})
        (warning,) = saved["warnings"]
        assert "Did you mean task.updated?" in warning
        await self.site.api("PUT", at(self.endpoint), {"events": []})

    async def portal_page(self, path):
        session = await self.site.session(self.workspace)
        async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as browser:
            async with browser.get(session["portalUrl"]) as home:
                assert home.status == 200
            async with browser.get(f"{str(home.url).rstrip('/')}/{path}") as page:
                assert page.status == 200
                return html.unescape(await page.text())


def own_headers(request):
    """All but the transport's, and the User-Agent of a profile that names none."""
    headers = {k.lower(): v for k, v in request.headers.items() if v != "dispatcher"}
    return {name: value for name, value in headers.items() if name not in TRANSPORT}
