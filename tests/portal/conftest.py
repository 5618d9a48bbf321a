import pytest
from playwright.async_api import async_playwright, expect

from tests.portal.visitor import CATALOGUE, Visitor
from tests.support.tools import require_program

PATIENCE = 30_000
CHROMIUM_OPTIONS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


@pytest.fixture
def site(site):
    site.serve_api()
    site.configure(catalogue=CATALOGUE)
    return site


@pytest.fixture
async def owner(site):
    """Signed in to acme over plain HTTP, on a daemon that this starts."""
    await site.start()
    return await Visitor.sign_in(site)


@pytest.fixture
async def browser():
    chromium = require_program("chromium")
    expect.set_options(timeout=PATIENCE)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_OPTIONS)
        yield browser
        await browser.close()
