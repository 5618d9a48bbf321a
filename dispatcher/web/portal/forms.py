"""The endpoint form: what it shows, and the request that it stands for."""

from typing import Self, TypeVar

import msgspec
from msgspec import Struct

from dispatcher.errors import DispatcherError, Invalid, Unavailable
from dispatcher.manage import requests, views
from dispatcher.model import FilterValue
from dispatcher.web.header_lines import parse_header_lines
from dispatcher.web.portal import wording
from dispatcher.web.portal.visit import Visit

Changes = TypeVar("Changes", bound=requests.EndpointChanges)


class EndpointForm(Struct, kw_only=True):
    """Text as it was typed, so that a refusal can show it again."""

    url: str = ""
    description: str = ""
    events: list[str] = []
    other_events: str = ""
    filter: str = ""
    headers: str = ""
    remove_headers: bool = False
    ordered: bool = False
    rate: str = ""

    @classmethod
    def showing(cls, endpoint: views.Webhook) -> Self:
        conditions = msgspec.json.format(msgspec.json.encode(endpoint.filter), indent=0).decode()
        return cls(
            url=endpoint.url,
            description=endpoint.description,
            events=endpoint.events,
            filter=conditions if endpoint.filter else "",
            ordered=endpoint.ordered,
            rate=str(endpoint.rate_per_minute or ""),
        )

    @classmethod
    def sent(cls, visit: Visit) -> Self:
        return cls(
            url=visit.field("url"),
            description=visit.field("description"),
            events=visit.form.get("events", []),
            other_events=visit.field("other_events"),
            filter=visit.field("filter"),
            headers=visit.field("headers"),
            remove_headers=bool(visit.field("remove_headers")),
            ordered=bool(visit.field("ordered")),
            rate=visit.field("ratePerMinute"),
        )

    def request(self, kind: type[Changes]) -> Changes:
        typed = filter(None, map(str.strip, self.other_events.split(",")))
        values: dict[str, object] = {
            "url": self.url,
            "description": self.description,
            "events": [*self.events, *typed],
            "filter": _filter(self.filter),
            "ordered": self.ordered,
            "ratePerMinute": _rate(self.rate),
        }
        if self.headers or self.remove_headers:
            values["headers"] = parse_header_lines(self.headers)
        return requests.from_text_values(values, kind)


def problems(error: DispatcherError) -> dict[str, str]:
    """A refusal as a sentence, under the name of its field or else under ``form``."""
    field = getattr(error, "field", None) or "form"
    if isinstance(error, Unavailable):  # its message may name files on this machine
        return {field: "The service is unavailable for now. Try again in a moment."}
    return {field: wording.sentence(error.message.removeprefix(f"{field}: "))}


def _filter(text: str) -> object:
    try:
        return requests.from_json(text or "{}", dict[str, list[FilterValue]])
    except Invalid:
        shape = 'write JSON with a list of values for each path, like {"data.priority": ["HIGH"]}'
        raise Invalid(shape, field="filter") from None


def _rate(text: str) -> int | None:
    try:
        return msgspec.convert(text, requests.Positive, strict=False) if text else None
    except msgspec.ValidationError:
        raise Invalid("enter a whole number from 1 to 1,000,000", field="ratePerMinute") from None
