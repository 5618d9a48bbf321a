import pytest

from tests.support.clock import MovableClock


@pytest.fixture
async def live(site):
    """The site with its daemon running and its API listening, on a clock that only skips."""
    site.clock = MovableClock(frozen=True)
    site.serve_api()
    await site.start()
    return site
