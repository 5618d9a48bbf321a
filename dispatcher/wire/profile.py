"""A checked profile: what a delivery looks like, and what happens when it fails."""

from collections.abc import Mapping
from dataclasses import dataclass

from dispatcher.model import Event
from dispatcher.wire import keys
from dispatcher.wire.layout import Layout, Text
from dispatcher.wire.settings import Signature


@dataclass(frozen=True, slots=True, kw_only=True)
class Retry:
    waits: tuple[int, ...]
    jitter: float  # the share by which a wait may be shorter or longer
    never: frozenset[int]
    retry_after_cap: int  # 0 if Retry-After is ignored
    on_recovery_after: int | None

    def retries(self, status: int | None) -> bool:
        """Whether this kind of failure is tried again. None stands for no response."""
        return bool(self.waits) and status not in self.never


@dataclass(frozen=True, slots=True, kw_only=True)
class Disable:
    statuses: frozenset[int]
    after_failures: int | None
    after_failing_for: int | None


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Profile:
    """Durations are in milliseconds."""

    name: str
    timeout: int
    test_event: str
    rotation_grace: int  # 0 if an old secret never signs
    retry: Retry
    disable: Disable
    header_names: frozenset[str]  # in lower case, the signature's among them
    headers: Mapping[str, Text]
    signature: Signature
    signed: tuple[Text, ...]  # what the signature covers before the body
    layout: Layout

    @property
    def uses_key_pair(self) -> bool:
        return self.signature.key == "ed25519"

    def new_secret(self) -> str:
        return keys.new_secret(self.signature.key)

    def check_secret(self, secret: str) -> None:
        """Raise ValueError, without quoting the secret, unless this profile can sign with it."""
        keys.make_signer(self.signature.key, secret)

    def public_key(self, secret: str) -> str | None:
        """What a receiver verifies with, or None if that is the secret itself."""
        return keys.public_key(secret) if self.uses_key_pair else None

    def body(self, event: Event, endpoint_id: str) -> bytes:
        return self.layout.body % self.layout.read(event, endpoint_id)
