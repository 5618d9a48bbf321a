"""The records that the parts hand to each other. Times are Unix milliseconds."""

from typing import Final, Literal

from msgspec import Struct

EndpointStatus = Literal["active", "paused", "disabled"]
FilterValue = str | int | float | bool | None

# A delivery's state. The API shows the first four as `pending`.
SCHEDULED: Final = 0  # waits for its deliver_at
QUEUED: Final = 1  # waits for its first attempt
RETRYING: Final = 2  # waits for a later one
REPLAYING: Final = 3  # waits for its first attempt, behind live traffic
DELIVERED: Final = 4
FAILED: Final = 5

# Why an attempt is made.
AUTOMATIC: Final = 0
RESEND: Final = 1
TEST: Final = 2


class Event(Struct, gc=False):
    """All that a receiver may see of one outbox row."""

    workspace_id: str
    id: str
    type: str
    data: bytes  # valid JSON, exactly as the app wrote it
    meta: str | None  # a valid JSON object
    occurred_at: int
    created_at: int


class Reply(Struct, gc=False):
    """How one POST ended."""

    status: int | None  # the receiver's own, or None if it gave none
    excerpt: str = ""  # the start of its body, as harmless text
    error_code: str | None = None  # a slug, set exactly when status is None
    error: str | None = None  # a sentence that the endpoint's owner can act on
    retry_after: str | None = None  # the header as it came
    hint: str | None = None  # for the operator alone, since it may name an address


class Anchor(Struct, frozen=True, gc=False):
    """One outbox row that was read, by which the table is recognised later."""

    seq: int
    identity: str  # its token, or "~" and a digest of the row if it has none
    created_at: int | None

    @property
    def token(self) -> str:
        return "" if self.identity.startswith("~") else self.identity


BEFORE_ANY_ROW: Final = Anchor(0, "", None)


class Row(Struct, gc=False):
    """An event on its way in. Alerts and tests come from no outbox row, and have no anchor."""

    event: Event
    anchor: Anchor | None = None
    deliver_at: int | None = None
    rejection: str | None = None


class Endpoint(Struct, frozen=True, kw_only=True):
    """What people set. ``key`` is its number in the store, ``id`` its name in the API."""

    key: int = 0
    id: str
    workspace_id: str
    url: str
    profile: str
    secret: str
    old_secret: str | None = None
    old_secret_until: int | None = None
    events: tuple[str, ...] = ()
    filter: dict[str, list[FilterValue]] = {}
    headers: dict[str, str] = {}
    ordered: bool = False
    rate_per_minute: int | None = None
    concurrency: int | None = None
    description: str = ""
    api_key_id: str | None = None
    external_id: str | None = None
    created_at: int
    after_seq: int = 0  # it gets the outbox rows after this one
    after_event: int = 0  # the newest stored event when it was created

    def __repr__(self) -> str:
        return f"Endpoint({self.id})"  # the rest is secret


class Standing(Struct, gc=False):
    """How an endpoint is doing. Fields named ``since`` and ``until`` are in steady time."""

    endpoint: int
    status: EndpointStatus = "active"
    reason: str | None = None
    failures: int = 0
    failing_since: int | None = None
    alerted: bool = False  # endpoint.failing went out, so endpoint.recovered is owed
    quiet_until: int = 0  # it asked for a break with Retry-After
    retry_through: int = 0  # retries that follow attempts up to this one are to fall due now
    last_at: int | None = None
    last_status: int | None = None
    last_error: str | None = None
    quarantined: bool = False  # since a restore, its workspace id may be another customer's


class Job(Struct, gc=False):
    """A delivery in memory. A large payload stays in the store until its attempt."""

    delivery: int
    event_key: int
    event: Event  # with empty data while that is in the store
    size: int
    state: int = QUEUED
    attempts: int = 0
    tries: int = 0  # the attempts that count against the retry schedule
    kind: int = AUTOMATIC
    deliver_at: int | None = None


class Attempt(Struct, gc=False):
    """One try and its consequence, in the order of the store's columns."""

    delivery: int
    endpoint: int
    number: int
    kind: int
    started_at: int
    duration: int
    status: int | None
    excerpt: str
    error_code: str | None
    error: str | None
    outcome: int | None  # the delivery's next state, or None to leave it
    retry_at: int | None  # steady time


def is_success(status: int | None) -> bool:
    return status is not None and 200 <= status < 300
