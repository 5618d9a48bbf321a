"""Checks one profile's table, so that no mistake in it waits for the first delivery."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from dispatcher.config import Duration, convert_settings
from dispatcher.errors import ConfigError
from dispatcher.wire.fields import BODY_FIELDS, HEADER_FIELDS, PER_ATTEMPT_FIELDS, SIGNED_FIELDS
from dispatcher.wire.headers import check_header
from dispatcher.wire.layout import BodyValue, Constant, Layout, MetaMember, Text
from dispatcher.wire.profile import Disable, Profile, Retry
from dispatcher.wire.settings import ProfileSettings, RetrySettings, Signature, Statuses

_LONGEST_TIMEOUT = Duration.parse("10m")
_LONGEST_WAIT = Duration.parse("365d")


def build_profile(name: str, table: dict[str, Any]) -> Profile:
    at = f"profiles.{name}"
    settings = convert_settings(table, ProfileSettings, at)
    signature, disable = settings.signature, settings.disable
    body = None if settings.body == "data" else _body(settings.body, f"{at}.body")
    headers = _headers(settings.headers, f"{at}.headers")
    _check_signature(signature, headers, f"{at}.signature")
    with _blame(f"{at}.signature.signs"):
        signed = _signed(signature, headers)
    with _blame(f"{at}.timeout"):
        if not 0 < settings.timeout <= _LONGEST_TIMEOUT:
            raise ValueError(f"must be between 1ms and {_LONGEST_TIMEOUT}")
    with _blame(f"{at}.rotation_grace"):
        if _wait(settings.rotation_grace) and not signature.separator:
            raise ValueError("two signatures in one header need a signature.separator")
    with _blame(f"{at}.disable.after_failing_for"):
        if disable.after_failing_for == 0:
            raise ValueError("must be more than zero; false turns it off")
    return Profile(
        name=name,
        timeout=int(settings.timeout),
        test_event=settings.test_event,
        rotation_grace=int(settings.rotation_grace),
        retry=_retry(settings.retry, f"{at}.retry"),
        disable=Disable(
            statuses=_statuses(disable.statuses, f"{at}.disable.statuses"),
            after_failures=disable.after_failures,
            after_failing_for=_plain(disable.after_failing_for),
        ),
        header_names=frozenset(header.lower() for header in (*headers, signature.header)),
        headers=headers,
        signature=signature,
        signed=signed,
        layout=Layout(body, headers, signed, signature),
    )


@contextmanager
def _blame(key: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ConfigError(f"{key if key.isprintable() else ascii(key)}: {error}") from None


def _field_or_constant(value: object, fields: tuple[str, ...]) -> Text:
    if isinstance(value, dict) and value.keys() == {"value"}:
        return Constant(value["value"])
    if isinstance(value, str) and value in fields:
        return value
    # The value is not quoted, as it may be a token that was meant as a constant.
    raise ValueError(f'expected a constant, as {{ value = "..." }}, or one of {", ".join(fields)}')


def _text(value: object, fields: tuple[str, ...]) -> Text:
    text = _field_or_constant(value, fields)
    if isinstance(text, Constant) and not isinstance(text.value, str):
        raise ValueError("the value must be some text in quotes")
    return text


def _body(table: Mapping[str, Any], at: str) -> dict[str, BodyValue]:
    if not table:
        raise ConfigError(f'{at}: expected at least one key, or body = "data"')
    body: dict[str, BodyValue] = {}
    for key, value in table.items():
        with _blame(f"{at}.{key}"):
            body[key] = _body_value(value)
    return body


def _body_value(value: object) -> BodyValue:
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        raise ValueError("JSON has no dates, times, nan or inf; put it in quotes") from None
    if value in PER_ATTEMPT_FIELDS:
        raise ValueError(f"{value} changes with each attempt, and a body must not")
    if isinstance(value, dict) and "meta" in value:
        if not isinstance(value["meta"], str) or value.keys() - {"meta", "default"}:
            raise ValueError('expected { meta = "name" } or { meta = "name", default = ... }')
        return MetaMember(value["meta"], value.get("default"))
    return _field_or_constant(value, BODY_FIELDS)


def _headers(table: Mapping[str, Any], at: str) -> dict[str, Text]:
    headers: dict[str, Text] = {}
    for name, value in table.items():
        with _blame(f"{at}.{name}"):
            text = _text(value, HEADER_FIELDS)
            check_header(name, text.value if isinstance(text, Constant) else None)
            _check_unused(name, headers)
            headers[name] = text
    return headers


def _check_unused(name: str, headers: Mapping[str, Text]) -> None:
    for other in headers:
        if other.lower() == name.lower():
            raise ValueError(f"this header is already set, as headers.{other}")


def _check_signature(signature: Signature, headers: Mapping[str, Text], at: str) -> None:
    with _blame(f"{at}.header"):
        check_header(signature.header)
        _check_unused(signature.header, headers)
    with _blame(f"{at}.separator"):
        separator = signature.separator
        if separator and separator in signature.prefix + signature.timestamp_prefix:
            raise ValueError("must not occur in prefix or timestamp_prefix")
    with _blame(f"{at}.timestamp_prefix"):
        if signature.timestamp_prefix:
            if not separator:
                raise ValueError("needs a signature.separator to follow the timestamp")
            if "timestamp" not in signature.signs:
                raise ValueError('needs "timestamp" in signature.signs')


def _signed(signature: Signature, headers: Mapping[str, Text]) -> tuple[Text, ...]:
    if signature.signs[-1:] != ("body",):
        raise ValueError('must end with "body"')
    signed = tuple(_text(part, SIGNED_FIELDS) for part in signature.signs[:-1])
    sent = [*headers.values(), "timestamp" if signature.timestamp_prefix else None]
    for part in signed:
        if isinstance(part, Constant):
            if not re.fullmatch(r"[ -~]{1,64}", part.value):
                raise ValueError("a constant must be 1 to 64 printable ASCII characters")
        elif part not in sent:
            raise ValueError(f"no header carries {part}, so no receiver could verify it")
    return signed


def _retry(settings: RetrySettings, at: str) -> Retry:
    with _blame(f"{at}.waits"):
        waits = tuple(map(_wait, settings.waits))
    with _blame(f"{at}.retry_after_cap"):
        retry_after_cap = _wait(settings.retry_after_cap)
    return Retry(
        waits=waits,
        jitter=settings.jitter,
        never=_statuses(settings.never, f"{at}.never"),
        retry_after_cap=retry_after_cap,
        on_recovery_after=_plain(settings.on_recovery_after),
    )


def _wait(duration: Duration) -> int:
    if duration > _LONGEST_WAIT:
        raise ValueError(f"{duration} is longer than {_LONGEST_WAIT}")
    return int(duration)


def _plain(duration: Duration | None) -> int | None:
    """A Duration would print as "5d", and JSON encoders refuse it."""
    return None if duration is None else int(duration)


def _statuses(entries: Statuses, at: str) -> frozenset[int]:
    statuses: set[int] = set()
    for entry in entries:
        match = re.fullmatch(r"([3-5][0-9][0-9])(?:-([3-5][0-9][0-9]))?", str(entry))
        if not (match and (span := range(int(match[1]), int(match[2] or match[1]) + 1))):
            raise ConfigError(
                f'{at}: {entry!r} is not a status from 300 to 599, or a range such as "400-428"'
            )
        statuses.update(span)
    return frozenset(statuses)
