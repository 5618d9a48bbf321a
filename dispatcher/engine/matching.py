"""Whether an endpoint wants an event: its subscription and its filter. Pure."""

import json
import re
from collections.abc import Callable
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from functools import lru_cache
from typing import Literal

import msgspec

from dispatcher.model import Endpoint, Event

Skip = Literal["created_later", "not_subscribed", "filtered"]
FILTER_ROOTS = ("data", "meta", "type")

_ABSENT = object()
# A fraction stays as the bytes of its text, which loses nothing, until a filter compares it.
_decode = msgspec.json.Decoder(float_hook=str.encode).decode
_EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)
# Other numbers compare as text, since a list of them could be made to share one hash.
_SMALL = 1 << 60
_is_normal_fraction = re.compile(rb"-?(?!0\.0{6})\d+\.\d*[1-9]").fullmatch  # as Decimal writes it


@lru_cache(maxsize=1024)
def subscription(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    """No pattern means every type, and ``task.*`` every type below ``task``."""
    names = frozenset(patterns)
    prefixes = tuple(each[:-1] for each in patterns if each.endswith("*")) if patterns else ("",)
    return lambda type: type in names or type.startswith(prefixes)


class Fields:
    """An event's values by path. Each is worked out once, and only if a filter looks there."""

    __slots__ = ("_event", "_roots", "_values")

    def __init__(self, event: Event) -> None:
        self._event = event
        self._roots: dict[str, object] = {"type": event.type}
        self._values: dict[str, set[object]] = {}

    def at(self, path: str) -> set[object]:
        """The value at the path, or the values in the list there, in comparable form."""
        values = self._values.get(path)
        if values is None:
            found = self._find(path.split("."))
            listed = found if isinstance(found, list) else (found,)
            values = self._values[path] = set(map(_comparable, listed))
        return values

    def _find(self, keys: list[str]) -> object:
        if keys[0] not in self._roots:
            text = self._event.data if keys[0] == "data" else self._event.meta
            self._roots[keys[0]] = _parse(text or "null")
        value: object = self._roots
        for key in keys:
            value = value.get(key, _ABSENT) if isinstance(value, dict) else _ABSENT
        return value


class Filter:
    """Every path must hold one of its allowed values, or a list with one of them in it."""

    __slots__ = ("_conditions",)

    def __init__(self, endpoint: Endpoint) -> None:
        self._conditions = {
            path: set(map(_comparable, allowed)) for path, allowed in endpoint.filter.items()
        }

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Filter) and self._conditions == other._conditions

    def passes(self, fields: Fields) -> bool:
        for path, allowed in self._conditions.items():
            if allowed.isdisjoint(fields.at(path)):
                return False
        return True


def _parse(text: bytes | str) -> object:
    try:
        try:
            return _decode(text)
        except msgspec.DecodeError:  # half an emoji, or an integer of thousands of digits
            return json.loads(text, parse_int=str.encode, parse_float=str.encode)
    except RecursionError:
        return _ABSENT


def _comparable(value: object) -> object:
    """A value under JSON's equality, where 1 is 1.0 but is not true."""
    if type(value) is str or value is None or (type(value) is int and abs(value) < _SMALL):
        return value
    if type(value) is bytes and _is_normal_fraction(value):
        return value
    if isinstance(value, bool):
        return ("bool", value)
    if not isinstance(value, int | float | bytes):
        return _ABSENT
    try:
        number = _EXACT.normalize(Decimal(value.decode() if type(value) is bytes else str(value)))
    except ArithmeticError:
        return _ABSENT
    is_small_integer = number.copy_abs() < _SMALL and number == int(number)
    return int(number) if is_small_integer else str(number).encode()
