"""What a check has to say."""

from typing import Literal

from msgspec import Struct

from dispatcher.errors import DispatcherError


class Finding(Struct):
    check: str
    level: Literal["ok", "warning", "problem"]
    message: str
    cure: str | None = None


def fine(check: str, message: str) -> Finding:
    return Finding(check, "ok", message)


def warning(check: str, message: str, cure: str) -> Finding:
    return Finding(check, "warning", message, cure)


def problem(check: str, message: str, cure: str) -> Finding:
    return Finding(check, "problem", message, cure)


def from_error(check: str, error: DispatcherError) -> Finding:
    return problem(check, error.message, error.hint or "Correct that in the config file.")
