"""The portal, where a workspace's owner manages webhooks in the browser."""

from functools import partial

from aiohttp import web

from dispatcher.manage import Manager
from dispatcher.web.portal import actions, endpoint_pages, history_pages
from dispatcher.web.portal.guard import guard
from dispatcher.web.portal.portal import Portal, static_file
from dispatcher.web.portal.visit import PLACE, Page, enter, sign_out, signed_in

_ENDPOINT, _DELIVERY = r"/endpoints/{id:[\w-]+}", "/deliveries/{id:[0-9]+}"
_PAGES: list[tuple[str, str, Page]] = [
    ("GET", "", endpoint_pages.listing),
    ("GET", "/", endpoint_pages.listing),
    ("GET", "/new", endpoint_pages.new),
    ("POST", "/new", endpoint_pages.create),
    ("GET", _ENDPOINT, history_pages.attempts),
    ("GET", f"{_ENDPOINT}/deliveries", history_pages.deliveries),
    ("GET", f"{_ENDPOINT}/signing", endpoint_pages.signing),
    ("GET", f"{_ENDPOINT}/edit", endpoint_pages.edit),
    ("POST", f"{_ENDPOINT}/edit", endpoint_pages.update),
    ("GET", f"{_ENDPOINT}/rotate", endpoint_pages.ask_to_rotate),
    ("POST", f"{_ENDPOINT}/rotate", endpoint_pages.rotate),
    ("GET", f"{_ENDPOINT}/delete", endpoint_pages.ask_to_delete),
    ("POST", f"{_ENDPOINT}/delete", endpoint_pages.delete),
    ("GET", f"{_ENDPOINT}/replay", actions.ask_to_replay),
    ("POST", f"{_ENDPOINT}/replay", actions.replay),
    ("POST", f"{_ENDPOINT}/cancel-replay", actions.cancel_replay),
    ("POST", f"{_ENDPOINT}/test", actions.test),
    ("POST", f"{_ENDPOINT}/pause", actions.pause),
    ("POST", f"{_ENDPOINT}/resume", actions.resume),
    ("POST", f"{_ENDPOINT}/retry", actions.retry),
    ("GET", _DELIVERY, history_pages.delivery),
    ("GET", f"{_DELIVERY}/body", history_pages.body),
    ("POST", f"{_DELIVERY}/resend", actions.resend),
    ("POST", "/sign-out", sign_out),
]


def add_portal(app: web.Application, manager: Manager) -> None:
    """Serve the portal under ``/portal``, whether or not a proxy strips the public prefix."""
    portal = Portal(manager)
    for mount in {"/portal", portal.root}:
        pages = web.Application(middlewares=[guard(portal)])
        pages.router.add_get("/enter", partial(enter, portal))
        pages.router.add_get("/static/{name}", static_file)
        for method, path, page in _PAGES:
            pages.router.add_route(method, f"/{PLACE}{path}", partial(signed_in, portal, page))
        app.add_subapp(mount, pages)
