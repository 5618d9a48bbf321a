"""Which headers a profile or an endpoint may set."""

import re

_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]{1,128}")  # a token, in RFC 9110's terms
_VALUE = re.compile(r"(?! )[ -~]{1,4096}(?<! )")

# These decide how a request is routed, framed or decoded.
_TRANSPORT_HEADERS = frozenset(
    {
        "accept-encoding",
        "connection",
        "content-encoding",
        "content-length",
        "content-type",
        "expect",
        "host",
        "http2-settings",
        "keep-alive",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    }
)


def check_header(name: str, value: str | None = None) -> None:
    """Raise ValueError unless the header is safe to send. The error never quotes the value."""
    if not _NAME.fullmatch(name):
        raise ValueError("a header's name must be 1 to 128 letters, digits and hyphens")
    if name.lower() in _TRANSPORT_HEADERS or name.lower().startswith("proxy-"):
        raise ValueError(f"{name} belongs to the HTTP connection and cannot be set")
    if value is not None and not _VALUE.fullmatch(value):
        raise ValueError(
            f"the value of {name} must be 1 to 4096 printable ASCII characters, "
            "with no space at either end"
        )
