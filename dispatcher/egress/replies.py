"""What people are told about an attempt. No sentence here holds an address or a path."""

import errno
import ssl

from dispatcher.errors import Unavailable
from dispatcher.model import Reply

EXCERPT_LENGTH = 1024
SUCCESS_EXCERPT_LENGTH = 256

# EADDRNOTAVAIL and ENETUNREACH are left out: a customer's IPv6-only host can cause them.
_OUT_OF_RESOURCES = {errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM}

# By OpenSSL's X509_V_ERR number.
_CERTIFICATE_PROBLEMS = {
    9: ("tls_certificate_expired", "is not valid yet"),
    10: ("tls_certificate_expired", "has expired; renew it"),
    62: ("tls_wrong_host", "is for another host name"),
    64: ("tls_wrong_host", "does not cover this IP address"),
}


def failure(code: str, sentence: str, hint: str | None = None) -> Reply:
    return Reply(None, error_code=code, error=sentence, hint=hint)


def malformed() -> Reply:
    return failure("bad_response", "the server's response is not valid HTTP/1.1")


def oversized() -> Reply:
    return failure("bad_response", "the server's response headers are too large")


def stopping() -> Unavailable:
    return Unavailable("the dispatcher is stopping")


def own_fault(error: BaseException | None) -> Unavailable | None:
    if isinstance(error, OSError) and error.errno in _OUT_OF_RESOURCES:
        return Unavailable(
            f"this machine cannot open or use a connection: {error.strerror}",
            hint="Raise the limit on open files, or lower delivery.max_in_flight.",
        )
    return None


def connect_failure(error: OSError) -> Reply:
    if isinstance(error, ssl.SSLError):
        return _tls_failure(error)
    if isinstance(error, TimeoutError):
        return failure(
            "timeout",
            "the connection or its TLS handshake timed out; check the server and its firewall",
        )
    if isinstance(error, ConnectionRefusedError):
        return failure(
            "connection_refused", "the connection was refused; check that the server is listening"
        )
    if isinstance(error, ConnectionError):
        return failure(
            "connection_closed", "the server closed the connection while it was being set up"
        )
    return failure(
        "host_unreachable",
        "the host cannot be reached from here; check its addresses, and give it an IPv4 one "
        "if it has only IPv6",
        hint=str(error),
    )


def connection_failure(error: BaseException | None) -> Reply:
    if isinstance(error, ssl.SSLError):
        return _tls_failure(error)
    return failure("connection_closed", "the server closed the connection without a full response")


def _tls_failure(error: ssl.SSLError) -> Reply:
    if not isinstance(error, ssl.SSLCertVerificationError):
        reason = (getattr(error, "reason", None) or "protocol error").lower().replace("_", " ")
        return failure(
            "tls_error",
            f"TLS failed ({reason}); the port must serve https with TLS 1.2 or later, "
            "and require no client certificate",
        )
    if known := _CERTIFICATE_PROBLEMS.get(error.verify_code):
        return failure(known[0], f"the server's TLS certificate {known[1]}")
    return failure(
        "tls_untrusted",
        f"the server's TLS certificate is not trusted ({error.verify_message}); "
        "serve the full chain from a public authority",
        hint="To trust a private authority, name its certificate in network.ca_file.",
    )


def harmless(text: str) -> str:
    """Replace whatever a terminal, a page's text direction or SQLite would act on."""
    if text.replace("\n", "").isprintable():
        return text
    text = text.replace("\r\n", "\n")
    return "".join([c if c.isprintable() or c in "\n\t" else "\ufffd" for c in text])


def excerpt(body: bytes, status: int) -> str:
    length = SUCCESS_EXCERPT_LENGTH if 200 <= status < 300 else EXCERPT_LENGTH
    return harmless(body[: 4 * length].decode("utf-8", "replace")[:length])
