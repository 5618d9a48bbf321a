"""What may go into a request, and its bytes. Pure: addresses are judged later, by the guard."""

import ipaddress
import re
import string
from urllib.parse import quote

from msgspec import Struct
from yarl import URL

from dispatcher.errors import UrlRefused

MAX_URL_LENGTH = 2048

_DEFAULT_PORTS = {"https": 443, "http": 80}
_SERVICE_PORTS = frozenset({2049, 2375, 2376, 3306, 3389, 5432, 5672, 6379, 9200, 11211, 27017})


_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*):")
_AFTER_SCHEME = re.compile(r"//(?P<authority>[^/?#]*)(?P<path>[^#]*)(?:#.*)?")
_AUTHORITY = re.compile(r"(?P<host>\[[0-9A-Fa-f:.]+\]|[^:\[\]]+)(?::(?P<port>[0-9]{0,5}))?")
_LABEL = re.compile(r"[a-z0-9_-]{1,63}")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")


class Target(Struct, frozen=True, gc=False):
    """A URL that passed the rules which need no lookup."""

    host: str  # lower-case ASCII, with no brackets or final dot
    port: int
    origin: str  # safe to log
    tls: bool
    fixed_addresses: tuple[str, ...]  # of an IP literal or localhost, which need no resolver
    preamble: bytes  # the request line and the headers that never change

    def __repr__(self) -> str:
        return f"Target({self.origin!r})"  # the path may hold a secret

    def request(self, headers: bytes, body: bytes) -> bytes:
        return b"%b%bContent-Length: %d\r\n\r\n%b" % (self.preamble, headers, len(body), body)


def not_https(hint: str | None = None) -> UrlRefused:
    return UrlRefused("url must use https", code="url_not_https", hint=hint)


def parse_url(url: str) -> Target:
    """Plain http passes here, since only the guard knows where the operator permits it."""
    if len(url) > MAX_URL_LENGTH:
        raise _invalid(f"url is longer than {MAX_URL_LENGTH} characters")
    if not (start := _SCHEME.match(url)):
        raise _invalid("url must start with https://")
    scheme = start[1].lower()
    if scheme not in _DEFAULT_PORTS:
        raise not_https()
    if not url.isprintable() or " " in url or "\\" in url:
        raise _invalid("url must not contain spaces, backslashes or control characters")
    if not (parts := _AFTER_SCHEME.fullmatch(url, start.end())):
        raise _invalid("url must start with https://")
    if "@" in parts["authority"]:
        raise UrlRefused("url must not contain a user or a password", code="url_has_credentials")
    if not (authority := _AUTHORITY.fullmatch(parts["authority"])):
        raise _invalid("url has no valid host and port")

    host, fixed_addresses = _parse_host(authority["host"])
    port = int(authority["port"] or _DEFAULT_PORTS[scheme])
    if port > 65535:
        raise _invalid("url has a port above 65535")
    if port in _SERVICE_PORTS or (port < 1024 and port not in (443, _DEFAULT_PORTS[scheme])):
        raise UrlRefused(f"url must not use the reserved port {port}", code="url_reserved_port")

    host_header = f"[{host}]" if ":" in host else host
    if port != _DEFAULT_PORTS[scheme]:
        host_header += f":{port}"
    # Only non-ASCII is escaped: a receiver may compare or sign the path as it was given.
    path = quote(parts["path"].removeprefix("/"), safe=string.punctuation)
    preamble = (
        f"POST /{path} HTTP/1.1\r\nHost: {host_header}\r\nAccept-Encoding: identity\r\n"
        "Content-Type: application/json\r\n"
    )
    origin = f"{scheme}://{host_header}"
    return Target(host, port, origin, scheme == "https", fixed_addresses, preamble.encode())


def _parse_host(text: str) -> tuple[str, tuple[str, ...]]:
    try:
        if text.startswith("["):
            address = str(ipaddress.IPv6Address(text[1:-1]))
            return address, (address,)
        # IDNA comes first, since it can turn full-width text into an IP address.
        host = text.lower() if text.isascii() else URL.build(host=text).raw_host or ""
        host = host.removesuffix(".")
        labels = host.split(".")
        if _NUMBER.fullmatch(labels[-1]):
            # Libraries disagree on octal, hex and short forms, so only the plain one passes.
            return host, (str(ipaddress.IPv4Address(host)),)
    except ValueError:
        raise _invalid("url has a host that is neither a valid name nor an IP address") from None
    if len(host) > 253 or not all(map(_LABEL.fullmatch, labels)):
        raise _invalid("url has an invalid host name")
    return host, ("127.0.0.1", "::1") if labels[-1] == "localhost" else ()  # RFC 6761


def _invalid(message: str) -> UrlRefused:
    return UrlRefused(message, code="url_invalid")
