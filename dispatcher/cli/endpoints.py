"""``dispatcher endpoint``: where events go."""

import functools
import math
import time
from collections.abc import Callable
from typing import Any

import click

from dispatcher.cli import drawing
from dispatcher.cli.client import Client, Json, route
from dispatcher.cli.endpoint_settings import UNSETTABLE, settings_options
from dispatcher.cli.importing import import_endpoints
from dispatcher.cli.invocation import Invocation, pass_invocation
from dispatcher.cli.output import print_block, say
from dispatcher.cli.parameters import (
    api_changes,
    api_fields,
    confirm,
    limit_option,
    moment,
    name,
    unset_option,
    workspace_option,
    yes_option,
)
from dispatcher.config import Duration
from dispatcher.errors import Conflict, NotFound

_PROGRESS_INTERVAL = 0.5


def _one_endpoint(command: Callable[..., None]) -> Callable[..., None]:
    """Take an endpoint's ID, and with ``--workspace`` check whose it is before anything else."""

    @click.argument("id", type=name)
    @workspace_option("Fail unless it belongs to this workspace.")
    @functools.wraps(command)
    @pass_invocation
    def checked(invocation: Invocation, /, id: str, workspace: str | None, **options: Any) -> None:
        if workspace and invocation.api.get(route("webhooks", id))["workspaceId"] != workspace:
            raise NotFound(f"the workspace {workspace} has no endpoint {id}")
        command(id=id, **options)

    return checked


@click.group(commands=[import_endpoints])
def endpoint() -> None:
    """Add, change, test and replay endpoints."""


@endpoint.command()
@click.argument("url")
@workspace_option("Whose events it gets.", required=True)
@settings_options
@pass_invocation
def add(invocation: Invocation, /, workspace: str, **settings: Any) -> None:
    """Add an endpoint, and show its secret this once.

    It gets the events that are committed from now on.
    """
    wanted = api_fields(settings) | {"workspaceId": workspace}
    invocation.show(invocation.api.post(route("webhooks"), wanted), drawing.endpoint)


@endpoint.command("list")
@workspace_option("Only this workspace's.")
@limit_option(50)
@pass_invocation
def list_endpoints(invocation: Invocation, workspace: str | None, limit: int) -> None:
    """List endpoints with their status and last result."""
    page = invocation.api.collect(route("webhooks"), limit, workspaceId=workspace)
    invocation.show(page, drawing.endpoints)


@endpoint.command()
@_one_endpoint
@pass_invocation
def show(invocation: Invocation, id: str) -> None:
    """Show an endpoint's settings and how it is doing."""
    invocation.show(invocation.api.get(route("webhooks", id)), drawing.endpoint)


@endpoint.command()
@_one_endpoint
@click.option("--url", metavar="URL", help="The new address, for waiting retries too.")
@settings_options
@unset_option(UNSETTABLE, "Put a setting back to its default")
@pass_invocation
def update(invocation: Invocation, /, id: str, unset: tuple[str, ...], **settings: Any) -> None:
    """Change the settings that are named, and no others.

    Saved headers do not follow --url to another host: add --headers-file or --unset headers.
    """
    changes = api_changes(settings, unset)
    invocation.show(invocation.api.request("PUT", route("webhooks", id), changes), drawing.endpoint)


@endpoint.command()
@_one_endpoint
@yes_option
@pass_invocation
def remove(invocation: Invocation, id: str, yes: bool) -> None:
    """Delete an endpoint with its secret and history."""
    path = route("webhooks", id)
    if not yes:
        found = invocation.api.get(path)
        confirm(
            f"Remove {found['url']} from {found['workspaceId']}, with its history "
            f"and {found['pending']} pending deliveries?"
        )
    invocation.api.request("DELETE", path)
    invocation.show({"id": id, "removed": True}, lambda _: say(f"Removed {id}."))


@endpoint.command()
@_one_endpoint
@pass_invocation
def test(invocation: Invocation, id: str) -> None:
    """Send a test event, and exit 1 unless it is delivered."""
    delivery = invocation.api.post(route("webhooks", id, "test"))
    invocation.show(delivery, drawing.delivery)
    if delivery["status"] != "delivered":
        raise click.exceptions.Exit(1)


@endpoint.command()
@_one_endpoint
@pass_invocation
def pause(invocation: Invocation, id: str) -> None:
    """Stop sending, and hold its deliveries."""
    paused = invocation.api.request("PUT", route("webhooks", id), {"status": "paused"})
    invocation.show(paused, lambda _: say(f"Paused {id}; deliveries held: {paused['held']}."))


@endpoint.command()
@_one_endpoint
@pass_invocation
def resume(invocation: Invocation, id: str) -> None:
    """Send again, held deliveries included."""
    active = invocation.api.post(route("webhooks", id, "resume"))
    invocation.show(active, lambda _: say(f"Resumed {id}; still pending: {active['pending']}."))


def _seconds(_: click.Context, __: click.Parameter, given: str | None) -> int | None:
    if given is None:
        return None
    try:
        return math.ceil(Duration.parse(f"{given}s" if given.isdecimal() else given) / 1000)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@endpoint.command()
@_one_endpoint
@click.option(
    "--grace",
    metavar="DURATION",
    callback=_seconds,
    help="Stop the old secret sooner than the profile does: 1h, or 0 after a leak.",
)
@pass_invocation
def rotate(invocation: Invocation, id: str, grace: int | None) -> None:
    """Make a new secret, and show it this once."""

    def draw(rotated: Json) -> None:
        end = rotated["oldSecretExpiresAt"]
        say(f"The old secret also signs until {end}." if end else "The old secret signs no more.")
        if "secret" in rotated:
            drawing.secret(rotated)
        else:
            print_block("Public key", rotated["publicKey"])

    path = route("webhooks", id, "rotate")
    invocation.show(invocation.api.post(path, {"graceSeconds": grace}), draw)


@endpoint.command()
@_one_endpoint
@pass_invocation
def retry(invocation: Invocation, id: str) -> None:
    """Make the retries that are waiting due now."""

    def draw(shown: Json) -> None:
        say(f"The waiting retries of {id} are due now; still pending: {shown['pending']}.")
        _warn_unless_active(shown)

    invocation.show(invocation.api.post(route("webhooks", id, "retry")), draw)


@endpoint.command()
@_one_endpoint
@click.option("--since", type=moment, metavar="TIME", help="From this time, or this long ago: 2h.")
@click.option("--until", type=moment, metavar="TIME", help="Up to this time, instead of now.")
@click.option("--only", type=click.Choice(["failed"]), help="Only those whose delivery failed.")
@click.option("--wait", is_flag=True, help="Show progress until each has been tried.")
@click.option("--cancel", is_flag=True, help="Stop the replay, and drop what it has not tried.")
@pass_invocation
def replay(invocation: Invocation, /, id: str, wait: bool, cancel: bool, **wanted: Any) -> None:
    """Send a range of past events, behind live traffic.

    It includes the events from before the endpoint was added.
    """

    def draw(shown: Json) -> None:
        say(f"Replay {drawing.replay_progress(shown['replay'])}.")
        if shown["replay"]["status"] == "running":
            say(f"Follow it with `dispatcher endpoint show {id}`.")
        if not cancel:
            _warn_unless_active(shown)

    path, fields = route("webhooks", id, "replay"), api_fields(wanted)
    if cancel and (fields or wait):
        raise click.UsageError("--cancel goes with no other option of a replay.")
    if not cancel and "since" not in fields:
        raise click.UsageError("Give --since to start a replay, or --cancel to stop one.")
    shown = invocation.api.request("DELETE", path) if cancel else invocation.api.post(path, fields)
    invocation.show(_follow_replay(invocation.api, shown) if wait else shown, draw)


def _follow_replay(api: Client, shown: Json) -> Json:
    said = None
    while shown["replay"]["status"] == "running":
        if shown["status"] != "active":
            raise Conflict(
                f"the replay is held while the endpoint is {shown['status']}",
                hint=f"It goes on after `dispatcher endpoint resume {shown['id']}`.",
            )
        if (progress := drawing.replay_progress(shown["replay"])) != said:
            say(f"Replay {(said := progress)}.", err=True)
        time.sleep(_PROGRESS_INTERVAL)
        shown = api.get(route("webhooks", shown["id"]))
    return shown


def _warn_unless_active(shown: Json) -> None:
    if shown["status"] != "active":
        warning = f"warning: nothing is sent while the endpoint is {shown['status']}"
        say(warning, err=True, colour="yellow")
