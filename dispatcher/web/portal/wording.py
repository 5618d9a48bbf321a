"""How times, counts and the API's terse messages read on a page. Pure."""

import re
import time
from http.client import responses

import msgspec

from dispatcher.clock import parse_time

LONGEST_BODY = 50_000  # characters shown; the rest is a download
_LONGEST_INDENTED = 20_000
_UNITS = {"day": 86_400_000, "hour": 3_600_000, "minute": 60_000, "second": 1000}
# An endpoint's owner has never seen the outbox's columns.
_PLAIN_WORDS = {"its deliver_at": "its scheduled time", "url ": "URL "}
_JARGON = re.compile(rf"\b(?:{'|'.join(_PLAIN_WORDS)})")


def count(number: int, one: str, many: str | None = None) -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def duration(milliseconds: int) -> str:
    """In the largest unit of which there are two, so that 90 minutes is not "1 hour"."""
    unit = next((unit for unit, size in _UNITS.items() if milliseconds >= 2 * size), "second")
    return count(max(1, round(milliseconds / _UNITS[unit])), unit)


def relative(moment: str, now: int) -> str:
    ahead = parse_time(moment) - now
    span = "a minute" if 60_000 <= abs(ahead) < 120_000 else duration(abs(ahead))
    if ahead > 0:
        return f"in {span}"
    return "just now" if ahead > -5000 else f"{span} ago"


def absolute(moment: str, now: int) -> str:
    parts = time.gmtime(parse_time(moment) // 1000)
    year = "" if parts.tm_year == time.gmtime(now // 1000).tm_year else " %Y"
    return time.strftime(f"%b {parts.tm_mday}{year}, %H:%M:%S", parts)


def response(code: int | None) -> str:
    return "No response" if code is None else f"{code} {responses.get(code, '')}".strip()


def sentence(message: str) -> str:
    text = _JARGON.sub(lambda found: _PLAIN_WORDS[found[0]], message)
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "?")) else ".")


def readable(body: str) -> str:
    """Indent JSON, keeping its numbers and escapes as they were written."""
    if len(body) > _LONGEST_INDENTED:
        return body[:LONGEST_BODY]
    try:
        indented = msgspec.json.format(body)
    except (msgspec.DecodeError, RecursionError):
        return body
    return indented if len(indented) <= LONGEST_BODY else body
