"""Signing in and out, and one request by someone who is signed in.

Each session has a path of its own, with a cookie for that path alone, so a tab can only ever
act as the session that it was opened with.
"""

import asyncio
import hmac
import secrets
from collections.abc import Awaitable, Callable, Coroutine
from typing import TypeVar
from urllib.parse import parse_qs, urlencode

from aiohttp import web

from dispatcher.errors import Forbidden, Unauthorized
from dispatcher.manage import requests
from dispatcher.manage.access import Caller
from dispatcher.web.portal.notes import Note
from dispatcher.web.portal.portal import Portal

Query = TypeVar("Query", bound=requests.PageQuery)

PLACE = "{place:[0-9a-f]{16}}"
_COOKIE = "webhook_portal"
_PAGE_SIZE = 50


def _derive(token: str, purpose: bytes) -> str:
    return hmac.digest(token.encode(errors="replace"), purpose, "sha256").hex()


def _place_of(token: str) -> str:
    return _derive(token, b"place")[:16]


def _see_other(location: str) -> web.Response:
    return web.Response(status=303, headers={"Location": location})


class Visit:
    def __init__(self, portal: Portal, request: web.Request, token: str, workspace_id: str) -> None:
        self.portal, self.manager, self.request = portal, portal.manager, request
        self.token, self.workspace_id, self.caller = token, workspace_id, Caller(workspace_id)
        self.id = request.match_info.get("id", "")
        self.base = f"{portal.root}/{_place_of(token)}"
        self.form_token = _derive(token, b"form")
        self.form: dict[str, list[str]] = {}

    def field(self, name: str) -> str:
        return self.form.get(name, [""])[0].replace("\r\n", "\n").strip()

    def query(self, kind: type[Query]) -> Query:
        """A list's filters and position. A blank one is left out, as a form sends those too."""
        given = {name: self.request.query.get(name, "").strip() for name in kind.__struct_fields__}
        values = {name: value for name, value in given.items() if value}
        return requests.from_text_values({**values, "limit": _PAGE_SIZE}, kind)

    def link(self, path: str, **query: str | None) -> str:
        text = urlencode({name: value for name, value in query.items() if value})
        return f"{self.base}/{path}" + (f"?{text}" if text else "")

    def page(self, name: str, status: int = 200, **context: object) -> web.Response:
        note = self.portal.notes.take(self.link("", note=self.request.query.get("note")))
        return self.portal.page(
            name, status, visit=self, note=note, submission=secrets.token_hex(8), **context
        )

    def leave(self, note: Note, path: str) -> str:
        """The address of a page that shows the note, once and to this session alone."""
        key = secrets.token_hex(8)
        self.portal.notes.put(self.link("", note=key), note)
        return self.link(path, note=key)

    def redirect(self, note: Note, path: str) -> web.Response:
        return _see_other(self.leave(note, path))

    async def once(self, act: Callable[[], Coroutine[None, None, str]]) -> web.Response:
        """Act and redirect. The same form sent again, as by a double click, only redirects."""
        # Each page puts a random `submission` in its forms, so two pages' forms never match.
        key = _derive(self.token, repr((self.request.path, self.form)).encode())
        acting = self.portal.submissions.take(key)
        if acting is None or (acting.done() and acting.exception()):
            acting = asyncio.create_task(act())
        self.portal.submissions.put(key, acting)
        return _see_other(await acting)


Page = Callable[[Visit], Awaitable[web.Response]]


async def enter(portal: Portal, request: web.Request) -> web.Response:
    """Swap the link for a cookie. A redirect leaves the token in no address bar or Referer."""
    token = request.query.get("token", "")
    session = await portal.manager.access.session(token)
    base = Visit(portal, request, token, session.workspace_id).base
    response = _see_other(f"{base}/")
    response.set_cookie(
        _COOKIE,
        token,
        path=base,
        max_age=(session.expires_at - portal.manager.engine.timeline.now()) // 1000 + 1,
        httponly=True,
        secure=portal.is_https,
        samesite="Lax",  # Strict would withhold it from the landing, when the app is another site
    )
    return response


async def signed_in(portal: Portal, page: Page, request: web.Request) -> web.Response:
    # The body comes first, so that a slow one cannot outlast a revocation.
    body = await request.read()
    token = request.cookies.get(_COOKIE, "")
    if _place_of(token) != request.match_info["place"]:
        raise Unauthorized("this browser has no cookie for this session", code="no_cookie")
    session = await portal.manager.access.session(token)
    visit = Visit(portal, request, token, session.workspace_id)
    if request.method == "POST":
        visit.form = parse_qs(body.decode(errors="replace"))
        from_here = request.headers.get("Sec-Fetch-Site", "same-origin") in ("same-origin", "none")
        given = visit.field("form_token").encode()
        if not (from_here and hmac.compare_digest(given, visit.form_token.encode())):
            raise Forbidden("this form did not come from the portal, so nothing was changed")
    return await page(visit)


async def sign_out(visit: Visit) -> web.Response:
    await visit.manager.access.end_session(visit.token)
    response = visit.portal.page("signed_out", heading="You are signed out")
    response.del_cookie(_COOKIE, path=visit.base)
    return response
