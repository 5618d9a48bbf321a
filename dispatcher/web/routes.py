"""The API as a table, from which both the handlers and the OpenAPI document are made."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any, get_type_hints

from dispatcher.manage import Manager


class Route:
    """An operation's own signature says what it takes: an ``id``, a ``query`` or a body."""

    def __init__(
        self,
        method: str,
        path: str,
        operation: Callable[..., Awaitable[Any]],
        summary: str,
        status: int = 200,
    ) -> None:
        self.method, self.path, self.operation = method, path, operation
        self.summary, self.status = summary, status
        hints = get_type_hints(operation)
        names = [name for name in inspect.signature(operation).parameters if name != "caller"]
        self.answer: Any = hints["return"]
        self.query: Any = hints.get("query")
        self.body: Any = next((hints[name] for name in names if name not in ("id", "query")), None)


def route_table(manager: Manager) -> list[Route]:
    endpoints, controls, deliveries = manager.endpoints, manager.controls, manager.deliveries
    access, events, workspaces = manager.access, manager.events, manager.workspaces
    webhook, delivery = "/api/webhooks/{id}", "/api/deliveries/{id}"
    workspace = "/api/workspaces/{id}"
    return [
        Route("GET", "/api/webhooks", endpoints.find, "List endpoints"),
        Route("POST", "/api/webhooks", endpoints.create, "Create an endpoint", 201),
        Route("GET", webhook, endpoints.get, "Show an endpoint"),
        Route("PUT", webhook, endpoints.update, "Change the fields that are sent"),
        Route("DELETE", webhook, endpoints.delete, "Delete an endpoint and its history", 204),
        Route("POST", f"{webhook}/test", controls.test, "Send a test event and wait for it"),
        Route("POST", f"{webhook}/rotate", endpoints.rotate, "Make a new secret"),
        Route("POST", f"{webhook}/resume", endpoints.resume, "Make an endpoint active again"),
        Route("POST", f"{webhook}/retry", controls.retry, "Make waiting retries due now"),
        Route("POST", f"{webhook}/replay", controls.replay, "Send a range of events again"),
        Route("DELETE", f"{webhook}/replay", controls.cancel_replay, "Cancel the replay"),
        Route("GET", f"{webhook}/deliveries", deliveries.find, "List deliveries"),
        Route("GET", f"{webhook}/attempts", deliveries.find_attempts, "List attempts"),
        Route("GET", delivery, deliveries.get, "Show a delivery with its body and attempts"),
        Route("POST", f"{delivery}/resend", controls.resend, "Make one more attempt"),
        Route("GET", "/api/events", events.find, "Search events"),
        Route("GET", "/api/events/{id}", events.get, "Show where an event went, and why"),
        Route("GET", workspace, workspaces.get, "Show a workspace's quotas"),
        Route("PUT", workspace, workspaces.set_quotas, "Set a workspace's own quotas"),
        Route("DELETE", workspace, workspaces.erase, "Erase a workspace"),
        Route("POST", "/api/sessions", access.open_session, "Make a session for a person", 201),
        Route("DELETE", "/api/sessions", access.revoke_sessions, "Revoke sessions"),
        Route("GET", "/api/status", manager.monitor.status, "Show how the daemon is doing"),
        Route("POST", "/api/imports", manager.importer.run, "Import endpoints"),
        Route("POST", "/api/outbox/trim", manager.outbox.trim, "Delete the rows already held"),
        Route("POST", "/api/outbox/resume", manager.outbox.resume, "Go on after a restore"),
    ]
