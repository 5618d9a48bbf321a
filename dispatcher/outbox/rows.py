"""From an outbox row, as any app may have written it, to an event or a rejection."""

import hashlib
import re
from collections.abc import Sequence
from functools import lru_cache

import msgspec

from dispatcher.clock import parse_time
from dispatcher.model import Anchor, Event, Row
from dispatcher.outbox import rules
from dispatcher.uuids import uuid_from

_KEPT_OF_OVERSIZED = 1024
_HEX_TOKEN = re.compile("[0-9a-f]{32}")
_skim_json = msgspec.json.Decoder(msgspec.Raw).decode
_parse_created = lru_cache(maxsize=64)(parse_time)


def parse_row(
    seq: int,
    columns: Sequence[str | None],
    data: bytes | None,
    now: int,
    max_bytes: int,
    oversized: bool = False,
) -> Row:
    """``columns`` follows ``schema.TEXT_COLUMNS``. An empty one counts as NULL, as ORMs mean it."""
    workspace_id, type, id, meta, occurred_at, deliver_at, token, created_text = columns
    if token and _HEX_TOKEN.fullmatch(token):
        identity = digits = token
    elif token:
        digits = _digest(token)
        plain = len(token) <= 64 and token.isprintable() and not token.startswith("~")
        identity = token if plain else f"~{digits}"
    else:
        digits = _digest(seq, *columns, data)
        identity = f"~{digits}"
    try:
        created_at = _parse_created(created_text) if created_text else None
    except ValueError:
        created_at = None
    age = now if created_at is None else created_at
    id = rules.without_float_suffix(id) if id else None
    event = Event(
        workspace_id or "",
        id or uuid_from(digits),
        type or "",
        data or (b"" if oversized else b"{}"),
        None if not meta or meta == "null" else meta,
        age,
        age,
    )
    row = Row(event, Anchor(seq, identity, created_at))
    try:
        if event.workspace_id.endswith(".0"):
            event.workspace_id = rules.without_float_suffix(event.workspace_id)
        meta_bytes = event.meta.encode(errors="surrogateescape") if event.meta else b""
        if oversized or len(event.data) + len(meta_bytes) > max_bytes:
            event.data = event.data[:_KEPT_OF_OVERSIZED]
            raise ValueError(f"the row is over limits.event_bytes ({max_bytes} bytes)")
        _check_names(event.workspace_id, event.type)
        if id:
            rules.check_event_id(id)
        _check_json("data", event.data)
        if meta_bytes:
            _check_json("meta", meta_bytes)
            if not meta_bytes.lstrip().startswith(b"{"):
                raise ValueError("meta must be a JSON object")
        if occurred_at:
            event.occurred_at = _time("occurred_at", occurred_at)
        if deliver_at:
            row.deliver_at = _time("deliver_at", deliver_at)
    except ValueError as error:
        row.rejection = str(error)
        event.workspace_id, event.id = _storable(event.workspace_id), _storable(event.id)
        event.type, event.meta = _storable(event.type), None
    return row


@lru_cache(maxsize=4096)
def _check_names(workspace_id: str, type: str) -> None:
    rules.check_publisher(workspace_id)
    rules.check_type(type)


def _check_json(name: str, text: bytes) -> None:
    try:
        if not text.isascii():
            text.decode()
        try:
            _skim_json(text)
        except msgspec.DecodeError:
            # Half an emoji, as JSON.stringify writes it, is valid JSON that msgspec refuses.
            _skim_json(text.replace(b"\\ud", b"\\u0").replace(b"\\uD", b"\\u0"))
    except UnicodeDecodeError as error:
        raise ValueError(f"{name} is not valid UTF-8 (byte {error.start})") from None
    except msgspec.DecodeError as error:
        problem = str(error).removeprefix("JSON is malformed: ")
        raise ValueError(f"{name} is not valid JSON: {problem}") from None
    except RecursionError:
        raise ValueError(f"{name} is nested too deeply") from None


def _time(name: str, text: str) -> int:
    try:
        return parse_time(text)
    except ValueError as error:
        raise ValueError(f"{name} {error}") from None


def _digest(*parts: int | str | bytes | None) -> str:
    digest = hashlib.blake2b(digest_size=16)
    for part in parts:
        raw = part if isinstance(part, bytes) else str(part).encode(errors="surrogateescape")
        digest.update(b"%d:%b" % (len(raw), raw))
    return digest.hexdigest()


def _storable(text: str) -> str:
    """A bad name as it is kept. Whatever is altered is marked, so it names no real workspace."""
    kept = text[:255].encode(errors="surrogateescape").decode(errors="replace")
    return kept.replace("\0", "\ufffd") + ("\ufffd" if len(text) > 255 else "")
