"""Whether an endpoint wants an event: its subscription and its filter. Pure."""

import json
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache
from typing import Literal

from dispatcher.model import Endpoint, Event

Skip = Literal["created_later", "not_subscribed", "filtered"]
FILTER_ROOTS = ("data", "meta", "type")

_ABSENT = object()
_decode_exactly = json.JSONDecoder(parse_int=Decimal, parse_float=Decimal).decode


@lru_cache(maxsize=1024)
def subscription(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    """No pattern means every type, and ``task.*`` every type below ``task``."""
    names = frozenset(patterns)
    prefixes = tuple(each[:-1] for each in patterns if each.endswith("*")) if patterns else ("",)
    return lambda type: type in names or type.startswith(prefixes)


class Fields:
    """An event's values by path. Its JSON is parsed once, and only if a filter looks into it."""

    __slots__ = ("_event", "_roots")

    def __init__(self, event: Event) -> None:
        self._event = event
        self._roots: dict[str, object] = {"type": event.type}

    def at(self, path: list[str]) -> object:
        if path[0] not in self._roots:
            text = self._event.data.decode() if path[0] == "data" else self._event.meta
            try:
                self._roots[path[0]] = _decode_exactly(text or "null")
            except (RecursionError, ArithmeticError):
                self._roots[path[0]] = _ABSENT
        value: object = self._roots
        for key in path:
            value = value.get(key, _ABSENT) if isinstance(value, dict) else _ABSENT
        return value


class Filter:
    """Every path must hold one of its allowed values, or a list with one of them in it."""

    __slots__ = ("_conditions",)

    def __init__(self, endpoint: Endpoint) -> None:
        self._conditions = [
            (path.split("."), {_comparable(value) for value in allowed})
            for path, allowed in endpoint.filter.items()
        ]

    def passes(self, fields: Fields) -> bool:
        for path, allowed in self._conditions:
            found = fields.at(path)
            values = found if isinstance(found, list) else (found,)
            if not any(_comparable(each) in allowed for each in values):
                return False
        return True


def _comparable(value: object) -> object:
    """A value under JSON's equality, where 1 is 1.0 but is not true."""
    if isinstance(value, bool):
        return ("bool", value)
    if isinstance(value, int | float):
        return Decimal(str(value))
    return _ABSENT if isinstance(value, list | dict) else value
