"""A profile's body, headers and signed text, compiled once into ``%`` formats."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.json import encode

from dispatcher.model import Event
from dispatcher.wire.fields import FIELDS, Reader
from dispatcher.wire.meta import split_meta
from dispatcher.wire.settings import Signature


class Constant(NamedTuple):
    value: Any


class MetaMember(NamedTuple):
    name: str
    default: Any


Text = str | Constant  # a str is the name of a field
BodyValue = Text | MetaMember


def _literal(text: bytes) -> bytes:
    return text.replace(b"%", b"%%")


class Layout:
    """``read`` gives the values that fill in ``body``, ``headers`` and ``signed``."""

    def __init__(
        self,
        body: Mapping[str, BodyValue] | None,  # None for the bare data
        headers: Mapping[str, Text],
        signed: Sequence[Text],  # all that comes before the body
        signature: Signature,
    ) -> None:
        self._readers: dict[bytes, Reader] = {}
        self._members: list[tuple[bytes, str, bytes]] = []
        if body is None:
            self.body = self._json("data")
        else:
            pairs = (_literal(encode(key)) + b":" + self._json(item) for key, item in body.items())
            self.body = b"{" + b",".join(pairs) + b"}"
        joint = self._text(Constant(signature.joined_by))
        self.signed = b"".join(self._text(part) + joint for part in signed)
        parts: list[Text] = []
        for name, value in headers.items():
            parts += Constant(f"{name}: "), value, Constant("\r\n")
        parts.append(Constant(f"{signature.header}: "))
        if signature.timestamp_prefix:
            parts += (
                Constant(signature.timestamp_prefix),
                "timestamp",
                Constant(signature.separator),
            )
        self.headers = b"".join(map(self._text, parts)) + b"%(signatures)b\r\n"

    def read(self, event: Event, endpoint_id: str) -> dict[bytes, Any]:
        values: dict[bytes, Any] = {}
        for slot, read in self._readers.items():
            values[slot] = read(event, endpoint_id)
        if self._members:
            meta = split_meta(event.meta) if event.meta else {}
            for slot, name, default in self._members:
                values[slot] = meta.get(name, default)
        return values

    def _text(self, value: Text) -> bytes:
        if isinstance(value, Constant):
            return _literal(value.value.encode())
        if read := FIELDS[value].read:
            return self._slot(value, read)
        return b"%%(%b)d" % value.encode()

    def _json(self, value: BodyValue) -> bytes:
        if isinstance(value, Constant):
            return _literal(encode(value.value))
        if isinstance(value, MetaMember):
            slot = b"meta.%d" % len(self._members)
            self._members.append((slot, value.name, encode(value.default)))
            return b"%%(%b)b" % slot
        if read_json := FIELDS[value].read_json:
            return self._slot(f"{value}.json", read_json)
        return b'"%b"' % self._text(value)

    def _slot(self, name: str, read: Reader) -> bytes:
        self._readers[name.encode()] = read
        return b"%%(%b)b" % name.encode()
