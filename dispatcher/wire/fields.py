"""The fields that a profile can name, and how each is written in a body and in a header."""

from collections.abc import Callable
from hashlib import sha256
from random import Random
from typing import NamedTuple
from urllib.parse import quote

from msgspec.json import encode

from dispatcher.clock import format_time
from dispatcher.model import Event
from dispatcher.uuids import uuid_from

Reader = Callable[[Event, str], bytes]  # given the event and the endpoint's id

# Attempt ids must be unique but need not be secret, and os.urandom() would release the GIL.
_random = Random()


class Field(NamedTuple):
    """``read`` gives text that is safe in a header, and in JSON between quotes.

    Where no one text suits both, ``read_json`` gives the whole JSON value for a body.
    """

    read: Reader | None = None
    read_json: Reader | None = None


def _delivery_id(event: Event, endpoint_id: str) -> bytes:
    # Only the last part can hold a NUL, so two deliveries never hash the same text.
    named = f"{endpoint_id}\0{event.id}\0{event.workspace_id}"
    return uuid_from(sha256(named.encode()).hexdigest()).encode()


def _occurred_at_unix(event: Event, _: str) -> bytes:
    return b"%d" % (event.occurred_at // 1000)


FIELDS = {
    "id": Field(lambda event, _: event.id.encode()),
    "type": Field(lambda event, _: event.type.encode(), lambda event, _: encode(event.type)),
    "workspace_id": Field(
        lambda event, _: quote(event.workspace_id, safe="").encode(),
        lambda event, _: encode(event.workspace_id),
    ),
    "occurred_at": Field(lambda event, _: format_time(event.occurred_at).encode()),
    "occurred_at_unix": Field(_occurred_at_unix, _occurred_at_unix),
    "created_at": Field(lambda event, _: format_time(event.created_at).encode()),
    "delivery_id": Field(_delivery_id),
    "data": Field(read_json=lambda event, _: event.data),
    "attempt_id": Field(lambda *_: uuid_from(_random.randbytes(16).hex()).encode()),
    # The sealer is told these two.
    "attempt": Field(),
    "timestamp": Field(),
}

PER_ATTEMPT_FIELDS = ("attempt_id", "attempt", "timestamp")
BODY_FIELDS = tuple(name for name in FIELDS if name not in PER_ATTEMPT_FIELDS)
HEADER_FIELDS = tuple(name for name in FIELDS if name != "data")
# A type may have spaces at its ends, which a receiver's HTTP server would drop before verifying.
SIGNED_FIELDS = tuple(name for name in HEADER_FIELDS if name != "type")
