"""The keys of a profile as they are written in TOML, with their types and defaults."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from dispatcher.config import Duration, Positive, Section

KeyKind = Literal["text", "text-after-prefix", "base64", "ed25519"]
Statuses = tuple[int | str, ...]  # 410, or "400-428"
Label = Annotated[str, Meta(pattern=r"\A[!-~][ -~]*\Z|\A\Z", max_length=64)]


class Signature(Section, frozen=True):
    header: str
    signs: tuple[Any, ...]
    joined_by: Annotated[str, Meta(pattern=r"\A[\n -~]*\Z", max_length=8)] = "."
    key: KeyKind = "text"
    encoding: Literal["hex", "base64"] = "hex"
    prefix: Label = ""
    separator: Literal["", " ", ",", ";"] = ""
    timestamp_prefix: Label = ""


class RetrySettings(Section, frozen=True):
    waits: Annotated[tuple[Duration, ...], Meta(max_length=100)]
    jitter: Annotated[float, Meta(ge=0, le=1)] = 0.0
    never: Statuses = ()
    retry_after_cap: Duration = Duration(0)
    on_recovery_after: Duration | None = None


class DisableSettings(Section, frozen=True):
    statuses: Statuses = ()
    after_failures: Positive | None = None
    after_failing_for: Duration | None = None


class ProfileSettings(Section, frozen=True):
    body: Literal["data"] | dict[str, Any]
    signature: Signature
    retry: RetrySettings
    headers: dict[str, Any] = field(default_factory=dict)
    disable: DisableSettings = field(default_factory=DisableSettings)
    timeout: Duration = Duration.parse("15s")
    test_event: Annotated[str, Meta(pattern=r"\A[!-~]{1,255}\Z")] = "webhook.test"
    rotation_grace: Duration = Duration(0)
