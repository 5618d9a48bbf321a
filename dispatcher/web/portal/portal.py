"""What every page shares: where the portal is, its templates, and its static files."""

import asyncio
import hashlib
from functools import cache
from importlib.resources import files

import jinja2
from aiohttp import web
from yarl import URL

from dispatcher.manage import Manager
from dispatcher.web.portal import wording
from dispatcher.web.portal.notes import Note, Shelf

_PACKAGE = "dispatcher.web.portal"
_STATIC_TYPES = {
    "portal.css": "text/css",
    "portal.js": "text/javascript",
    "icon.svg": "image/svg+xml",
}
_STATIC = {name: (files(_PACKAGE) / "static" / name).read_bytes() for name in _STATIC_TYPES}
_STATIC_VERSION = hashlib.sha256(b"".join(_STATIC.values())).hexdigest()[:12]


@cache
def _templates() -> dict[str, jinja2.Template]:
    """All compiled at the start, so that no page holds up deliveries for it."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(_PACKAGE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(say=wording, static_version=_STATIC_VERSION)
    return {name: environment.get_template(name) for name in environment.list_templates(["html"])}


class Portal:
    def __init__(self, manager: Manager) -> None:
        self.manager, self.config, self.clock = manager, manager.engine.config, manager.engine.clock
        public_url = URL(manager.access.public_url or "")
        self.is_https = public_url.scheme == "https"
        self.root = public_url.raw_path.rstrip("/") + "/portal"  # as the browser sees it
        self.notes: Shelf[Note] = Shelf(self.clock)
        self.submissions: Shelf[asyncio.Future[str]] = Shelf(self.clock)
        self._templates = _templates()

    def page(self, name: str, status: int = 200, **context: object) -> web.Response:
        html = self._templates[f"{name}.html"].render(
            root=self.root, brand=self.config.portal, now=self.clock.wall(), **context
        )
        body = html.encode(errors="replace")
        return web.Response(body=body, status=status, content_type="text/html", charset="utf-8")


async def static_file(request: web.Request) -> web.Response:
    name = request.match_info["name"]
    if name not in _STATIC:
        raise web.HTTPNotFound
    headers = {"Cache-Control": "max-age=31536000, immutable"}  # pages ask for it by version
    return web.Response(
        body=_STATIC[name], content_type=_STATIC_TYPES[name], charset="utf-8", headers=headers
    )
