import tomllib

import pytest

from tests.support.clock import MovableClock
from tests.support.tools import ROOT


@pytest.fixture
def run_example(site):
    """Start the daemon on an example's config. Only the site's paths, ports and network differ."""

    async def run(name=None):
        site.clock = MovableClock(frozen=True)
        if name is not None:
            site.configure(**tomllib.loads((ROOT / "examples" / f"{name}.toml").read_text()))
        if "api" in site.settings:
            site.configure(api={"listen": "127.0.0.1:0"})
        await site.start()

    return run
