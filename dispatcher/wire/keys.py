"""Secrets: making them, checking them, and signing with them."""

import base64
import re
import secrets
from collections.abc import Callable
from hashlib import sha256
from typing import TYPE_CHECKING

from dispatcher.wire.settings import KeyKind

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

SECRET_PREFIX = "whsec_"
PRIVATE_PREFIX = "whsk_"
PUBLIC_PREFIX = "whpk_"

_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}(?:==)?|[A-Za-z0-9+/]{3}=?)?")
_SHA256_BLOCK = 64
_INNER_PAD = bytes(byte ^ 0x36 for byte in range(256))
_OUTER_PAD = bytes(byte ^ 0x5C for byte in range(256))
# hashlib releases the GIL for more than this, and a busy thread may then keep it for 5 ms.
_CHUNK = 2047

Signer = Callable[[bytes], bytes]


def new_secret(kind: KeyKind) -> str:
    prefix = PRIVATE_PREFIX if kind == "ed25519" else SECRET_PREFIX
    return prefix + base64.b64encode(secrets.token_bytes(32)).decode()


def make_signer(kind: KeyKind, secret: str) -> Signer:
    """Raise ValueError, without quoting the secret, if it is not a key of this kind."""
    if kind == "ed25519":
        return _private_key(secret).sign
    return _Hmac(_base64_key(secret) if kind == "base64" else _text_key(kind, secret)).sign


def public_key(secret: str) -> str:
    raw = _private_key(secret).public_key().public_bytes_raw()
    return PUBLIC_PREFIX + base64.b64encode(raw).decode()


class _Hmac:
    """HMAC-SHA256 (RFC 2104) with the key hashed once. hmac's own copy() is slower."""

    __slots__ = ("_inner", "_outer")

    def __init__(self, key: bytes) -> None:
        if len(key) > _SHA256_BLOCK:
            key = sha256(key).digest()
        key = key.ljust(_SHA256_BLOCK, b"\0")
        self._inner = sha256(key.translate(_INNER_PAD))
        self._outer = sha256(key.translate(_OUTER_PAD))

    def sign(self, message: bytes) -> bytes:
        inner, outer = self._inner.copy(), self._outer.copy()
        if len(message) <= _CHUNK:
            inner.update(message)
        else:
            for start in range(0, len(message), _CHUNK):
                inner.update(message[start : start + _CHUNK])
        outer.update(inner.digest())
        return outer.digest()


def _decode(text: str) -> bytes:
    """The bytes that base64 stands for, padded or not. Anything else gives none."""
    return base64.b64decode(text + "==") if _BASE64.fullmatch(text) else b""


def _base64_key(secret: str) -> bytes:
    key = _decode(secret.removeprefix(SECRET_PREFIX))
    if not 16 <= len(key) <= 256:
        raise ValueError(f"secret must be {SECRET_PREFIX} and the base64 of 16 to 256 bytes")
    return key


def _text_key(kind: KeyKind, secret: str) -> bytes:
    if secret.startswith(PRIVATE_PREFIX):
        raise ValueError(f"secret must not be a {PRIVATE_PREFIX} private key: it would be shared")
    key = secret if kind == "text" else secret.removeprefix(SECRET_PREFIX)
    if not 8 <= len(key) <= 1024:
        after = "" if key == secret else f" after {SECRET_PREFIX}"
        raise ValueError(f"secret must have 8 to 1024 characters{after}")
    if not key.isprintable() or key != key.strip():
        raise ValueError("secret must be printable text on one line, with no space at either end")
    return key.encode()


def _private_key(secret: str) -> "Ed25519PrivateKey":
    # Imported late: it costs megabytes of memory, and most daemons never need it.
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    raw = _decode(secret.removeprefix(PRIVATE_PREFIX))
    if not secret.startswith(PRIVATE_PREFIX) or len(raw) not in (32, 64):
        raise ValueError(
            f"secret must be {PRIVATE_PREFIX} and the base64 of an Ed25519 private key, "
            "of 32 or 64 bytes"
        )
    key = Ed25519PrivateKey.from_private_bytes(raw[:32])
    if raw[32:] not in (b"", key.public_key().public_bytes_raw()):
        raise ValueError("secret is not an Ed25519 key pair: its two halves do not match")
    return key
