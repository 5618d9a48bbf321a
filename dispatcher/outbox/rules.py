"""What a row's names may hold. The daemon, the API and ``publish`` share these rules."""

import re

OPERATOR_WORKSPACE = "_operator"

# JavaScript drivers bind every number as a float, which a TEXT column stores as "42.0".
_WHOLE_FLOAT = re.compile(r"-?[0-9]+\.0")
_ROUNDED_FLOAT = re.compile(r"-?[0-9]\.[0-9]+e\+[0-9]+")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_EVENT_ID = re.compile(r"[A-Za-z0-9_:-]{1,128}")


def without_float_suffix(text: str) -> str:
    return text[:-2] if _WHOLE_FLOAT.fullmatch(text) else text


def check_workspace_id(text: str, name: str = "workspace_id") -> None:
    if not 1 <= len(text) <= 255:
        raise ValueError(f"{name} must have 1 to 255 characters")
    if _UNSTORABLE.search(text):
        raise ValueError(f"{name} must be UTF-8 text with no NUL")
    if _WHOLE_FLOAT.fullmatch(text):
        raise ValueError(f"{name} cannot be {text}, which the outbox reads as {text[:-2]}")
    if _ROUNDED_FLOAT.fullmatch(text):
        raise ValueError(f"{name} is a rounded floating-point number; write it as text")


def check_publisher(workspace_id: str) -> None:
    check_workspace_id(workspace_id)
    if workspace_id == OPERATOR_WORKSPACE:
        raise ValueError(f"workspace_id {OPERATOR_WORKSPACE} is reserved for alerts")


def check_type(text: str, name: str = "type") -> None:
    if not (1 <= len(text) <= 255 and text.isascii() and text.isprintable()):
        raise ValueError(f"{name} must be 1 to 255 printable ASCII characters")


def check_event_id(text: str) -> None:
    if not _EVENT_ID.fullmatch(text):
        raise ValueError("id must be 1 to 128 of the characters A-Z a-z 0-9 _ : -")
