"""The portal, where a workspace's owner manages webhooks in the browser."""

from aiohttp import web

from dispatcher.manage import Manager


def add_portal(app: web.Application, manager: Manager) -> None:
    """Serve the portal under ``/portal``."""
