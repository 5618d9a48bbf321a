"""Someone who uses the portal with cookies and forms, and no browser."""

import html
import re
from typing import Any, NamedTuple

import aiohttp

from tests.support.tools import ROOT

CATALOGUE = {
    "task.created": "A task was added.",
    "task.moved": "A task moved to another column.",
    "comment.created": "Someone commented on a task.",
    "sprint.closed": "A sprint ended.",
}


def documented(language):
    guide = (ROOT / "docs/portal.md").read_text()
    return re.search(rf"```{language}\n(.*?)```", guide, re.DOTALL)[1]


class Seen(NamedTuple):
    status: int
    url: Any
    headers: Any
    html: str

    @property
    def text(self):
        return " ".join(html.unescape(re.sub(r"<[^>]*>", "", self.html)).split())

    def content(self, id):
        found = re.search(rf'id="{id}"[^>]*>([^<]*)<', self.html)
        return found and html.unescape(found[1])

    def value(self, name):
        return html.unescape(re.search(rf'name="{name}"[^>]* value="([^"]*)"', self.html)[1])

    def link(self, label):
        found = re.search(rf'href="([^"]*)"[^>]*>{label}</a>', self.html)
        return found and html.unescape(found[1])

    @property
    def ticked(self):
        return list(map(html.unescape, re.findall('name="events" value="(.*)" checked', self.html)))


class Visitor:
    def __init__(self, site):
        self.http = aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True))
        site.closing.push_async_callback(self.http.close)

    @classmethod
    async def sign_in(cls, site, workspace="acme", user="u1"):
        self = cls(site)
        self.session = await site.session(workspace, user=user)
        self.landing = await self.open(self.session["portalUrl"])
        assert self.landing.status == 200, self.landing.text
        self.home, self.form_token = self.landing.url, self.landing.value("form_token")
        return self

    async def open(self, url, method="GET", **options):
        async with self.http.request(method, url, **options) as answer:
            return Seen(answer.status, answer.url, answer.headers, await answer.text())

    async def get(self, path=""):
        """A path below the session's own, or a link from a page."""
        return await self.open(f"{self.home.origin() if path[:1] == '/' else self.home}{path}")

    async def post(self, path, request_headers=None, **fields):
        fields = {"form_token": self.form_token} | fields
        return await self.open(f"{self.home}{path}", "POST", data=fields, headers=request_headers)
