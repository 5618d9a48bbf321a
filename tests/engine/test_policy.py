import pytest
from hypothesis import given
from hypothesis import strategies as st

from dispatcher.clock import parse_time
from dispatcher.engine.policy import asked_wait, scheduled_wait
from dispatcher.model import Reply
from dispatcher.wire import load_profiles
from tests.support.clock import HOUR

STANDARD = load_profiles({})["standard"]
NOW = parse_time("2026-09-09T14:00:00Z")
DATE_PARTS = ["Wed,", ",", "09", "Sep", "2026", "99999", "14:02:00", ":", ".", "-", "GMT", "+9999"]


@pytest.mark.parametrize(
    "header, wait",
    [
        ("120", 120_000),
        ("1.0005", 1001),
        ("Wed, 09 Sep 2026 14:02:00 GMT", 120_000),
        ("Wednesday, 09-Sep-26 14:02:00 GMT", 120_000),
        ("Wed Sep  9 14:02:00 2026", 120_000),
        ("Wed, 09 Sep 2026 13:00:00 GMT", 0),
        ("Fri, 31 Dec 9999 23:59:59 GMT", HOUR),
        ("9" * 400, HOUR),
        ("-5", 0),
        ("nan", 0),
        ("soon", 0),
        ("", 0),
    ],
)
def test_retry_after(header, wait):
    assert asked_wait(STANDARD, Reply(429, retry_after=header), NOW) == wait


@given(st.text() | st.lists(st.sampled_from(DATE_PARTS), min_size=3).map(" ".join))
def test_any_retry_after_gives_a_wait_within_the_cap(header):
    assert 0 <= asked_wait(STANDARD, Reply(429, retry_after=header), NOW) <= HOUR


def test_waits_are_spread_by_a_tenth():
    waits = {scheduled_wait(STANDARD, 0, 500) for _ in range(200)}
    assert 4500 <= min(waits) < 5000 < max(waits) <= 5500
