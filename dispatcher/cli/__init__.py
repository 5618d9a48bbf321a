"""The command line. It loads the daemon only to run it, so that other commands start quickly."""

import click

from dispatcher.cli import endpoints, history, lifecycle, operations, workspaces
from dispatcher.cli.failures import ReportingGroup
from dispatcher.cli.invocation import share_options


@click.group(
    cls=ReportingGroup,
    commands=[
        lifecycle.init,
        lifecycle.run,
        lifecycle.demo,
        endpoints.endpoint,
        history.delivery,
        history.event,
        workspaces.workspace,
        workspaces.portal,
        *operations.COMMANDS,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="webhook-dispatcher")
def main() -> None:
    """Signed webhooks from a SQLite outbox table."""


share_options(main)
