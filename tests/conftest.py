import tempfile
from pathlib import Path

import pytest
import trustme
import uvloop
from hypothesis import settings

from tests.support.nameserver import Nameserver
from tests.support.site import Site

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_asyncio_loop_factories(config, item):
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture(scope="session")
def ca():
    return trustme.CA()


@pytest.fixture
async def site(ca):
    # Not under tmp_path, whose long names would not fit in a socket's address.
    with tempfile.TemporaryDirectory(prefix="site-") as folder:
        async with await Nameserver.start() as dns:
            site = Site(Path(folder), ca, dns)
            try:
                yield site
            finally:
                await site.close()


@pytest.fixture
async def receiver(site):
    return await site.receiver()
