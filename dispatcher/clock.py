"""The one source of time, and the way times are written."""

import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Protocol

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_YEAR_10000 = 253_402_300_800_000
# As seconds this is the year 5138 and as milliseconds 1973, so no real time is ambiguous.
_FIRST_MILLISECONDS = 100_000_000_000
# Smaller numbers are years, compact dates or Julian days rather than times in 1970 to 1973.
_FIRST_SECONDS = 100_000_000


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock:
    """Wall time for what people see and monotonic time for waits, both in milliseconds."""

    def wall(self) -> int:
        return time.time_ns() // 1_000_000

    def monotonic(self) -> int:
        return time.monotonic_ns() // 1_000_000

    def call_later(self, milliseconds: int, callback: Callable[[], object]) -> Timer:
        import asyncio  # publish() uses this module, and must stay quick to import

        return asyncio.get_running_loop().call_later(milliseconds / 1000, callback)


@lru_cache(maxsize=512)
def _format_second(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))


def format_time(milliseconds: int) -> str:
    """Write Unix milliseconds as ``2026-09-09T14:02:11.412Z``."""
    return f"{_format_second(milliseconds // 1000)}.{milliseconds % 1000:03}Z"


def parse_time(text: str) -> int:
    """Read ISO 8601 (UTC unless it has an offset), Unix seconds or Unix milliseconds."""
    text = text.strip()
    try:
        if text[4:5] == "-":
            # Some ORMs put a space before the offset.
            moment = datetime.fromisoformat(text.upper().replace(" +", "+").replace(" -", "-"))
            if moment.tzinfo is None:
                moment = moment.replace(tzinfo=UTC)
            milliseconds = (moment - _EPOCH) // _MILLISECOND
        elif (number := float(text)) >= _FIRST_SECONDS:
            milliseconds = round(number if number >= _FIRST_MILLISECONDS else number * 1000)
        else:
            milliseconds = -1
    except (ValueError, OverflowError):
        milliseconds = -1
    if not 0 <= milliseconds < _YEAR_10000:
        raise ValueError("must be a time after 1970, in ISO 8601 or Unix seconds or milliseconds")
    return milliseconds
