"""Short ways to say what many of these tests do."""

import json

import aiohttp
from yarl import URL

from dispatcher.clock import parse_time
from tests.support.site import Answer
from tests.support.verifiers import verify


def at(endpoint, action=""):
    return f"/api/webhooks/{endpoint['id']}/{action}".rstrip("/")


def refusal(answer):
    return answer.status, answer.body["code"]


def verified(site, request, secret, profile="standard"):
    return verify(profile, secret, request.headers, request.body, site.clock.wall() / 1000)


def wait_before_retry(delivery, attempt):
    """From the end of the attempt, in milliseconds."""
    ended = parse_time(attempt["createdAt"]) + attempt["durationMs"]
    return parse_time(delivery["nextAttemptAt"]) - ended


async def every_page(site, path, **query):
    pages = [await site.api("GET", path, **query)]
    while cursor := pages[-1]["next"]:
        pages.append(await site.api("GET", path, cursor=cursor, **query))
    return pages


async def every_item(site, path, **query):
    return [item for page in await every_page(site, path, **query) for item in page["items"]]


async def request_verbatim(site, method, path, body=None):
    """On the control socket, with a path that the client leaves as it is."""
    connector = aiohttp.UnixConnector(str(site.state / "control.sock"))
    async with (
        aiohttp.ClientSession(connector=connector) as session,
        session.request(method, URL(f"http://c{path}", encoded=True), json=body) as response,
    ):
        return Answer(response.status, json.loads(await response.read()))
