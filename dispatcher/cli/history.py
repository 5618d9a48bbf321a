"""``dispatcher delivery`` and ``dispatcher event``: what was sent, and why or why not."""

import re
import sys
from typing import Any

import click

from dispatcher.cli import drawing
from dispatcher.cli.client import Client, Json, route
from dispatcher.cli.invocation import Invocation, pass_invocation
from dispatcher.cli.parameters import api_fields, limit_option, moment, name, workspace_option
from dispatcher.errors import Conflict, NotFound

_DAEMONS_ID = re.compile("(unread-)?[0-9]+")
_NAMESAKES_LISTED = 10


@click.group()
def delivery() -> None:
    """Look at deliveries, and resend one."""


@delivery.command("list")
@click.option("--endpoint", type=name, metavar="ID", help="This endpoint's.")
@workspace_option("Those of all this workspace's endpoints.")
@click.option("--status", type=click.Choice(["pending", "delivered", "failed"]))
@limit_option(20)
@pass_invocation
def list_deliveries(
    invocation: Invocation,
    endpoint: str | None,
    workspace: str | None,
    status: str | None,
    limit: int,
) -> None:
    """List an endpoint's or a workspace's deliveries."""
    if (endpoint is None) == (workspace is None):
        raise click.UsageError("Give either --endpoint or --workspace.")
    api = invocation.api
    if endpoint is not None:
        ids = [endpoint]
    else:
        listed = api.collect(route("webhooks"), sys.maxsize, workspaceId=workspace)
        ids = [each["id"] for each in listed["items"]]
    pages = [api.collect(route("webhooks", id, "deliveries"), limit, status=status) for id in ids]
    found = [each for page in pages for each in page["items"]]
    found.sort(key=lambda each: int(each["id"]), reverse=True)
    more = len(found) > limit or any(page["more"] for page in pages)
    invocation.show({"items": found[:limit], "more": more}, drawing.deliveries)


@delivery.command("show")
@click.argument("id", type=name)
@pass_invocation
def show_delivery(invocation: Invocation, id: str) -> None:
    """Show a delivery's attempts, responses and body."""
    invocation.show(invocation.api.get(route("deliveries", id)), drawing.delivery)


@delivery.command()
@click.argument("id", type=name)
@pass_invocation
def resend(invocation: Invocation, id: str) -> None:
    """Make one more attempt, and exit 1 if it fails."""
    resent = invocation.api.post(route("deliveries", id, "resend"))
    invocation.show(resent, drawing.delivery)
    attempts = resent["attemptLog"]
    if not resent["resendPending"] and (not attempts or attempts[-1]["error"]):
        raise click.exceptions.Exit(1)


@click.group()
def event() -> None:
    """Find an event, and see where it went and why."""


@event.command("list")
@workspace_option("Only this workspace's.")
@click.option("--type", metavar="TYPE", help="Only this type, or a prefix such as 'task.*'.")
@click.option("--event-id", metavar="ID", help="Only those with the id that receivers see.")
@click.option("--status", type=click.Choice(["accepted", "rejected"]))
@click.option("--since", type=moment, metavar="TIME", help="From this time, or this long ago: 2h.")
@click.option("--until", type=moment, metavar="TIME", help="Before this time.")
@click.option("--contains", metavar="TEXT", help="Only those with this text in their data.")
@limit_option(20)
@pass_invocation
def list_events(
    invocation: Invocation, /, workspace: str | None, limit: int, **wanted: Any
) -> None:
    """Search events, with rejected and unread rows."""
    query = api_fields(wanted) | {"workspaceId": workspace}
    invocation.show(invocation.api.collect(route("events"), limit, **query), drawing.events)


@event.command("show")
@click.argument("id", type=name, required=False)
@click.option("--event-id", type=name, metavar="ID", help="The id that receivers see.")
@workspace_option("Where to look.")
@pass_invocation
def show_event(
    invocation: Invocation, id: str | None, event_id: str | None, workspace: str | None
) -> None:
    """Say why an event did or did not reach each endpoint.

    ID is the first column of `event list`, or the id that receivers see. If that one is a
    number, give it as --event-id.
    """
    if (id is None) == (event_id is None):
        raise click.UsageError("Give either ID or --event-id.")
    if id is None or not _DAEMONS_ID.fullmatch(id):
        id = _look_up(invocation.api, id or event_id, workspace)
    shown = invocation.api.get(route("events", id))
    if workspace not in (None, shown["workspaceId"]):
        hint = "For the id that receivers see, use --event-id."
        raise NotFound(f"event {id} is not in the workspace {workspace}", hint=hint)
    invocation.show(shown, drawing.event)


def _look_up(api: Client, event_id: str | None, workspace: str | None) -> str:
    page = api.collect(route("events"), _NAMESAKES_LISTED, eventId=event_id, workspaceId=workspace)
    found: list[Json] = page["unread"] + page["items"]
    if not found:
        raise NotFound(
            f"no event has the id {event_id}",
            hint="Its transaction may have rolled back, or it is older than the retention.",
        )
    if len(found) > 1:
        choices = ", ".join(f"{x['id']} ({x['workspaceId']}, {x['status']})" for x in found)
        hint = f"Choose one by the daemon's own id: {choices}."
        raise Conflict(f"several events have the id {event_id}", hint=hint)
    return str(found[0]["id"])
