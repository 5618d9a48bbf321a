"""``dispatcher workspace`` and ``dispatcher portal``: one customer's quotas, data and sign-in."""

import click

from dispatcher.cli import drawing
from dispatcher.cli.client import Json, route
from dispatcher.cli.invocation import Invocation, pass_invocation
from dispatcher.cli.output import print_block, say
from dispatcher.cli.parameters import api_changes, confirm, name, unset_option, yes_option
from dispatcher.errors import ConfigError

_workspace_argument = click.argument("id", type=name, metavar="WORKSPACE")


@click.group()
def workspace() -> None:
    """Set a workspace's quotas, or erase it."""


@workspace.command()
@_workspace_argument
@pass_invocation
def show(invocation: Invocation, id: str) -> None:
    """Show a workspace's quotas."""
    invocation.show(invocation.api.get(route("workspaces", id)), drawing.workspace)


@workspace.command("set")
@_workspace_argument
@click.option("--endpoint-limit", type=int, metavar="N", help="How many endpoints it may have.")
@click.option("--deliveries-per-minute", type=int, metavar="N", help="The excess waits.")
@unset_option(["endpoint-limit", "deliveries-per-minute"], "Go back to the config's quota")
@pass_invocation
def set_quotas(invocation: Invocation, /, id: str, unset: tuple[str, ...], **quotas: int) -> None:
    """Give a workspace quotas of its own."""
    changes = api_changes(quotas, unset)
    changed = invocation.api.request("PUT", route("workspaces", id), changes)
    invocation.show(changed, drawing.workspace)


@workspace.command()
@_workspace_argument
@yes_option
@pass_invocation
def erase(invocation: Invocation, id: str, yes: bool) -> None:
    """Delete all that the daemon holds of it, for good."""

    def draw(erasure: Json) -> None:
        say(f"Erased {id}; endpoints removed: {erasure['endpointsRemoved']}.")
        say(erasure["note"])
        print_block("To remove its rows from the outbox, have the app run:", erasure["outboxSql"])

    path = route("workspaces", id)
    if not yes:
        count = invocation.api.get(path)["endpoints"]
        confirm(f"Erase {id} for good, with its {count} endpoints and all its events?")
    invocation.show(invocation.api.request("DELETE", path), draw)


@click.command()
@_workspace_argument
@click.option("--revoke", is_flag=True, help="End all the workspace's sessions instead.")
@pass_invocation
def portal(invocation: Invocation, id: str, revoke: bool) -> None:
    """Print a link that signs in to a workspace's portal."""

    def draw(session: Json) -> None:
        say(session["portalUrl"])
        say(f"Whoever has it can manage {id}'s webhooks until {session['expiresAt']}.", err=True)

    api, settings = invocation.api, invocation.config.api
    if revoke:
        ended = api.request("DELETE", route("sessions"), workspaceId=id)
        invocation.show(ended, lambda _: say(f"Sessions ended: {ended['revoked']}."))
        return
    api.get(route("workspaces", id))  # so that a stopped daemon is the first thing reported
    if settings.listen is not None:
        role = next(iter(settings.manager_roles), "owner")
        wanted = {"workspaceId": id, "userId": "operator", "role": role}
        if (session := api.post(route("sessions"), wanted))["portalUrl"]:
            invocation.show(session, draw)
            return
    raise ConfigError(
        "the portal is off, because the daemon was started without api.listen",
        hint=f'In {invocation.config_path}, under [api], set listen = "127.0.0.1:9471" and '
        'token_file = "api-token". Write that file with `openssl rand -hex 32 > api-token`, '
        "and restart the daemon.",
    )
