"""What a caller may ask for. These types validate requests and describe them in OpenAPI."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from dispatcher.clock import parse_time
from dispatcher.errors import Invalid
from dispatcher.model import FilterValue

T = TypeVar("T")

_NO_NUL = r"^[^\x00]*$"
_CURSOR = r"^[0-9]{1,18}(\.[0-9]{1,18})?$"
# In a query string, the plus of an offset arrives as a space unless it was encoded.
_LOST_PLUS = re.compile(r"([Tt ]\d\d[\d:.,]*) +(\d\d(?::?\d\d)?)$")
_PLAIN_WORDS = {
    re.escape(f"Expected `str` matching regex {_NO_NUL!r}"): "must not contain NUL",
    re.escape(f"Expected `str` matching regex {_CURSOR!r}"): (
        "must be the `next` of an earlier page"
    ),
    r"Expected `\w+` of length >= 1$": "must not be empty",
    r"Expected `str` of length <= (\d+)": r"must have at most \1 characters",
    r"Expected `\w+` of length <= (\d+)": r"must have at most \1 entries",
    "Expected `int` >=": "must be at least",
    "Expected `int` <=": "must be at most",
    "Object contains unknown": "unknown",
    "Object missing": "missing",
    "Expected": "expected",
    "Invalid enum": "unknown",
}

Name = Annotated[str, Meta(min_length=1, max_length=255, pattern=_NO_NUL)]
Text = Annotated[str, Meta(max_length=1000, pattern=_NO_NUL)]
Time = Annotated[str, Meta(max_length=64, description="ISO 8601, or Unix seconds or milliseconds")]
Positive = Annotated[int, Meta(ge=1, le=1_000_000)]
Subscription = Annotated[
    list[Name], Meta(max_length=200, description="Event types, or prefixes such as task.*")
]
Filter = Annotated[
    dict[Name, Annotated[list[FilterValue], Meta(min_length=1, max_length=100)]],
    Meta(max_length=10, description="Paths into the event, each with its allowed values"),
]
Headers = Annotated[dict[Name, str], Meta(max_length=20, description="Never shown again")]
Status = Literal["active", "paused", "disabled"]
Secret = Annotated[str, Meta(max_length=1024, pattern=_NO_NUL)]


class Request(Struct, rename="camel", forbid_unknown_fields=True, kw_only=True):
    pass


class EndpointChanges(Request, kw_only=True):
    url: str | UnsetType = UNSET
    events: Subscription | UnsetType | None = UNSET
    description: Text | UnsetType | None = UNSET
    api_key_id: Name | int | UnsetType | None = UNSET
    external_id: Name | int | UnsetType | None = UNSET
    headers: Headers | UnsetType | None = UNSET
    filter: Filter | UnsetType | None = UNSET
    ordered: bool | UnsetType = UNSET
    rate_per_minute: Positive | UnsetType | None = UNSET
    status: Status | UnsetType = UNSET
    concurrency: Annotated[int, Meta(ge=1, le=1000)] | UnsetType | None = UNSET
    profile: Name | UnsetType = UNSET
    secret: Secret | UnsetType = UNSET


class NewEndpoint(EndpointChanges, kw_only=True):
    url: str
    workspace_id: Name | int | None = None
    # These cannot be cleared, but a null here means absent, and is gone once it is decoded.
    ordered: bool | UnsetType | None = UNSET  # type: ignore[assignment]
    status: Status | UnsetType | None = UNSET  # type: ignore[assignment]
    profile: Name | UnsetType | None = UNSET  # type: ignore[assignment]
    secret: Secret | UnsetType | None = UNSET  # type: ignore[assignment]

    def __post_init__(self) -> None:
        for name in EndpointChanges.__struct_fields__:
            if getattr(self, name) is None:
                setattr(self, name, UNSET)


class Rotation(Request):
    grace_seconds: Annotated[int, Meta(ge=0, le=1_000_000_000)] | None = None


class NewReplay(Request, kw_only=True):
    since: Time | float
    until: Time | float | None = None
    only: Literal["failed"] | None = None


class Import(Request, kw_only=True):
    lines: Annotated[list[str], Meta(max_length=200, description="Each the JSON of an endpoint")]
    dry_run: bool = False
    run: Annotated[Name | None, Meta(description="The same for all parts of one dry run")] = None


class QuotaChanges(Request):
    endpoint_limit: Annotated[int, Meta(ge=0, le=1_000_000)] | UnsetType | None = UNSET
    deliveries_per_minute: Positive | UnsetType | None = UNSET


class NewSession(Request, kw_only=True):
    workspace_id: Name | int
    user_id: Name | int
    role: Name


class SessionQuery(Request, kw_only=True):
    workspace_id: Name
    user_id: Name | None = None


class Resumption(Request):
    after: Annotated[int, Meta(ge=0, le=2**62)] | Literal["newest"] | None = None


class PageQuery(Request):
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    cursor: Annotated[str, Meta(pattern=_CURSOR)] | None = None

    def position(self, parts: int) -> tuple[int, ...] | None:
        if self.cursor is None:
            return None
        position = tuple(map(int, self.cursor.split(".")))
        if len(position) != parts:
            raise Invalid("cursor is not from this list", field="cursor")
        return position


class EndpointQuery(PageQuery):
    workspace_id: Name | None = None


class DeliveryQuery(PageQuery):
    status: Literal["pending", "delivered", "failed"] | None = None


class AttemptQuery(PageQuery):
    result: Literal["success", "failure"] | None = None
    event: Name | None = None


class EventQuery(EndpointQuery):
    event_id: Name | None = None
    type: Name | None = None
    status: Literal["accepted", "rejected"] | None = None
    since: Time | None = None
    until: Time | None = None
    contains: Name | None = None


def from_json(text: bytes | str, kind: type[T], *, strict: bool = True) -> T:
    """Unless ``strict``, 0 and 1 are booleans too, and a number may be in quotes."""
    with _naming_the_field():
        return msgspec.json.decode(text, type=kind, strict=strict)


def from_text_values(values: Mapping[str, object], kind: type[T]) -> T:
    """For a query string or a form, where numbers come as text."""
    with _naming_the_field():
        return msgspec.convert(dict(values), kind, strict=False)


@contextmanager
def blaming(field: str) -> Iterator[None]:
    """Turn the ``ValueError`` of a check into a refusal that names the field."""
    try:
        yield
    except ValueError as error:
        problem = str(error)
        named = problem.startswith(field)
        raise Invalid(problem if named else f"{field}: {problem}", field=field) from None


def time_of(field: str, given: str | float | None) -> int | None:
    with blaming(field):
        return None if given is None else parse_time(_LOST_PLUS.sub(r"\1+\2", str(given)))


@contextmanager
def _naming_the_field() -> Iterator[None]:
    try:
        yield
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at ")
        for jargon, plain in _PLAIN_WORDS.items():
            problem = re.sub(f"^{jargon}", plain, problem)
        if found := re.search(r"\$\.(\w+)", place):
            if problem.startswith("must") and place != f"`{found[0]}`":
                problem = f"an entry {problem}"
            raise Invalid(f"{found[1]}: {problem}", field=found[1]) from None
        found = re.search(r"field `(.*)`", problem, re.DOTALL)
        raise Invalid(problem, field=found[1] if found else None) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Invalid(f"this is not valid JSON: {error}", code="invalid_json") from None
