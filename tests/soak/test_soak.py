import signal

import pytest

from tests.soak.trial import run_trial


@pytest.mark.parametrize("how, stops", [(signal.SIGKILL, 5), (signal.SIGTERM, 2)])
async def test_a_short_soak(how, stops):
    # On a crowded machine a 2xx can lie unread for longer than the soak's own 50 ms.
    report = await run_trial(stops, seed=1, signal_number=how, grace=2)
    assert not report.faults, report
    assert report.committed and report.requests >= report.owed
