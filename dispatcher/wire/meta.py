"""Splits an event's ``meta`` into its members, each left as the app wrote it."""

import json
import re
from collections.abc import Mapping

import msgspec

_decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_STRING_OR_MARK = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[][{}:,]')


def split_meta(meta: str) -> Mapping[str, bytes | msgspec.Raw]:
    try:
        return _decode_members(meta)
    except (msgspec.DecodeError, RecursionError):
        # Valid JSON all the same: half of a surrogate pair, or very deep nesting.
        return _scan_members(meta)


def _scan_members(meta: str) -> dict[str, bytes]:
    members = {}
    depth = start = 0
    name = None
    for token in _STRING_OR_MARK.finditer(meta):
        text = token[0]
        if depth == 1:
            if name is None:
                name = json.loads(text) if text != "}" else None
            elif text == ":":
                start = token.end()
            elif text in (",", "}"):
                members[name] = meta[start : token.start()].strip().encode()
                name = None
        depth += (text in ("{", "[")) - (text in ("}", "]"))
    return members
