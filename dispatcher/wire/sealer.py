"""Turns an event into the signed headers and body of one attempt."""

from binascii import b2a_base64, hexlify
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from dispatcher.model import Event
from dispatcher.wire.keys import make_signer
from dispatcher.wire.profile import Profile

_ENCODERS: dict[str, Callable[[bytes], bytes]] = {
    "hex": hexlify,
    "base64": partial(b2a_base64, newline=False),
}


class Sealer:
    """One endpoint's keys and headers. Secrets come newest first.

    Making one raises ValueError if a secret no longer fits a profile that has been edited.
    """

    __slots__ = ("_encode", "_endpoint_id", "_extra", "_joint", "_layout", "_prefix", "_signers")

    def __init__(
        self,
        profile: Profile,
        endpoint_id: str,
        secrets: Sequence[str],
        extra_headers: Mapping[str, str],
    ) -> None:
        signature = profile.signature
        live = secrets if profile.rotation_grace else secrets[:1]
        self._signers = tuple(make_signer(signature.key, secret) for secret in live)
        self._encode = _ENCODERS[signature.encoding]
        self._prefix = signature.prefix.encode()
        self._joint = signature.separator.encode()
        self._layout = profile.layout
        self._endpoint_id = endpoint_id

        # The profile wins, even over a header that the endpoint had before the profile set it.
        lines = {"user-agent": "User-Agent: dispatcher\r\n"}
        lines |= {name.lower(): f"{name}: {value}\r\n" for name, value in extra_headers.items()}
        kept = (line for name, line in lines.items() if name not in profile.header_names)
        self._extra = "".join(kept).encode()

    def seal(self, event: Event, attempt: int, timestamp: int) -> tuple[bytes, bytes]:
        """The header lines, each ending in CRLF, and the body. The time is in Unix seconds."""
        layout = self._layout
        values = layout.read(event, self._endpoint_id)
        values[b"attempt"] = attempt
        values[b"timestamp"] = timestamp
        body = layout.body % values
        message = layout.signed % values + body
        signatures = []
        for sign in self._signers:
            signatures.append(self._prefix + self._encode(sign(message)))
        values[b"signatures"] = self._joint.join(signatures)
        return layout.headers % values + self._extra, body
