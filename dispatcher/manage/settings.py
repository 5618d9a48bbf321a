"""Applying requested changes to an endpoint, with every check that needs no network. Pure."""

import difflib
from collections.abc import Collection, Mapping

import msgspec
from msgspec import UNSET

from dispatcher.egress import parse_url
from dispatcher.engine import alerts
from dispatcher.engine.matching import FILTER_ROOTS, subscription
from dispatcher.errors import Invalid
from dispatcher.manage.access import Caller
from dispatcher.manage.requests import EndpointChanges, blaming
from dispatcher.model import Endpoint
from dispatcher.outbox.rules import OPERATOR_WORKSPACE, check_type
from dispatcher.wire import Profile, check_header

_OPERATOR_FIELDS = ("profile", "secret", "concurrency")
_WHEN_CLEARED: dict[str, object] = {"description": "", "events": (), "headers": {}, "filter": {}}
_FILTER_BYTES = _HEADER_BYTES = 8192


def changed(
    endpoint: Endpoint, changes: EndpointChanges, caller: Caller, profiles: Mapping[str, Profile]
) -> Endpoint:
    given = {
        name: _WHEN_CLEARED.get(name) if value is None else value
        for name in EndpointChanges.__struct_fields__
        if name != "status" and (value := getattr(changes, name)) is not UNSET
    }
    for name in _OPERATOR_FIELDS:
        if name in given:
            caller.require_operator(f"choose {name}")
    if not given:  # a pause must work even where an edited profile no longer fits the rest
        return endpoint
    for name in ("api_key_id", "external_id"):
        if isinstance(given.get(name), int):
            given[name] = str(given[name])
    if changes.url is not UNSET:
        given["url"] = changes.url.strip()
    if isinstance(changes.events, list):
        given["events"] = tuple(dict.fromkeys(map(str.strip, changes.events)))
    result = msgspec.structs.replace(endpoint, **given)

    origin = parse_url(result.url).origin
    # Or whoever may edit the URL could read the headers, by having them sent to their own host.
    if endpoint.headers and "headers" not in given and origin != parse_url(endpoint.url).origin:
        raise Invalid(
            "saved headers do not follow the URL to another host, port or scheme; "
            "enter them again, or remove them",
            field="headers",
            code="headers_required",
            hint="Add --headers-file FILE or --unset headers. In the API, send headers or null.",
        )
    if (profile := profiles.get(result.profile)) is None:
        raise Invalid(f"profile must be one of {', '.join(profiles)}", field="profile")
    # A private key must never become a shared secret, and a shared secret is no private key.
    kind_changed = profile.uses_key_pair != profiles[endpoint.profile].uses_key_pair
    if changes.secret is UNSET and (kind_changed or not result.secret):
        result = msgspec.structs.replace(result, secret=profile.new_secret())
    if (result.secret, result.profile) != (endpoint.secret, endpoint.profile):
        result = msgspec.structs.replace(result, old_secret=None, old_secret_until=None)
    with blaming("secret"):
        _check_secret(result, profile, is_new=changes.secret is not UNSET)
    with blaming("events"):
        _check_subscription(result)
    with blaming("filter"):
        _check_filter(result)
    with blaming("headers"):
        _check_headers(result, profile)
    return result


def _check_secret(endpoint: Endpoint, profile: Profile, *, is_new: bool) -> None:
    try:
        profile.check_secret(endpoint.secret)
    except ValueError as error:
        if is_new:
            raise
        raise ValueError(f"secret has to change with this profile: the new {error}") from None


def _check_subscription(endpoint: Endpoint) -> None:
    for pattern in endpoint.events:
        check_type(pattern, "each type")
        if "*" in pattern[:-1]:
            raise ValueError(f"{pattern!r} has a * that is not at its end, as it is in task.*")


def _check_filter(endpoint: Endpoint) -> None:
    for path in endpoint.filter:
        root, *rest = path.split(".")
        if root not in FILTER_ROOTS or not all(rest):
            raise ValueError(f"{path!r} is not a path such as data.task.priority or meta.app")
    if len(msgspec.json.encode(endpoint.filter)) > _FILTER_BYTES:
        raise ValueError(f"it is over {_FILTER_BYTES} bytes")


def _check_headers(endpoint: Endpoint, profile: Profile) -> None:
    taken = set(profile.header_names)
    for name, value in endpoint.headers.items():
        check_header(name, value)
        if name.lower() in taken:
            raise ValueError(f"{name} is already set, by the profile or in this list")
        taken.add(name.lower())
    if sum(len(name) + len(value) for name, value in endpoint.headers.items()) > _HEADER_BYTES:
        raise ValueError(f"together they are over {_HEADER_BYTES} bytes")


def typo_warnings(endpoint: Endpoint, catalogue: Collection[str]) -> list[str]:
    if endpoint.workspace_id == OPERATOR_WORKSPACE:
        catalogue = alerts.TYPES
    warnings = []
    for pattern in endpoint.events:
        if any(map(subscription((pattern,)), catalogue)):
            continue
        if " " in pattern or "," in pattern:  # legal in a type, but far more often a list
            warnings.append(
                f'"{pattern}" is read as one event type. If you meant several, list each by itself.'
            )
        elif catalogue:
            close = difflib.get_close_matches(pattern, catalogue, 1)
            guess = f" Did you mean {close[0]}?" if close else ""
            warnings.append(f"No known event type matches {pattern}.{guess}")
    return warnings
