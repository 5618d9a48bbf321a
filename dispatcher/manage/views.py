"""What a caller is shown. A secret appears in ``SavedEndpoint`` and ``ImportResult`` alone."""

from typing import Generic, Literal, TypeVar

from msgspec import UNSET, Struct, UnsetType

from dispatcher.clock import format_time
from dispatcher.model import EndpointStatus, FilterValue

T = TypeVar("T")
Result = Literal["success", "failure"]
Outcome = Literal[
    "delivered",
    "failed",
    "refused",
    "expired",
    "held",
    "waiting",
    "created_later",
    "not_subscribed",
    "filtered",
    "pruned",
]


class View(Struct, rename="camel", kw_only=True):
    pass


class Page(View, Generic[T], kw_only=True):
    """A search that stops for time may give few items or none, and still a ``next``."""

    items: list[T]
    next: str | None


class LastResult(View, kw_only=True):
    at: str
    result: Result
    response_code: int | None
    error: str | None


class ReplayProgress(View, kw_only=True):
    status: Literal["running", "finished", "cancelled"]
    since: str
    until: str | None
    only: Literal["failed"] | None
    queued: int
    remaining: int
    dropped: int


class Webhook(View, kw_only=True):
    id: str
    workspace_id: str
    url: str
    description: str
    events: list[str]
    filter: dict[str, list[FilterValue]]
    header_names: list[str]
    ordered: bool
    rate_per_minute: int | None
    concurrency: int | None
    profile: str
    public_key: str | None
    old_secret_expires_at: str | None
    api_key_id: str | None
    external_id: str | None
    created_at: str
    status: EndpointStatus
    disabled_reason: str | None
    quarantined: bool  # by a restore: no session sees it until the operator resumes it
    consecutive_failures: int
    last_result: LastResult | None
    pending: int
    held: int
    replay: ReplayProgress | None


class SavedEndpoint(Webhook, kw_only=True):
    secret: str | UnsetType = UNSET
    warnings: list[str]


class ImportResult(View, kw_only=True):
    result: Literal["created", "would_create", "exists", "refused"]
    id: str | None = None
    secret: str | UnsetType = UNSET  # only one that had to be made
    error: str | None = None
    code: str | None = None
    hint: str | None = None
    warnings: list[str] = []


class ImportResults(View, kw_only=True):
    items: list[ImportResult]


class Attempt(View, kw_only=True):
    id: str
    delivery_id: str
    event_id: str
    event: str
    attempt: int
    kind: Literal["automatic", "resend", "test"]
    result: Result
    response_code: int | None
    response_excerpt: str
    error_code: str | None
    error: str | None
    duration_ms: int
    created_at: str


class Delivery(View, kw_only=True):
    id: str
    webhook_id: str
    event_id: str
    event: str
    test: bool
    status: Literal["pending", "delivered", "failed"]
    response_code: int | None
    error: str | None
    attempts: int
    created_at: str
    delivered_at: str | None
    next_attempt_at: str | None
    waiting_for: str | None
    blocked_by: str | None  # the earlier delivery that an ordered endpoint waits for
    resend_pending: bool


class DeliveryDetail(Delivery, kw_only=True):
    body: str
    attempt_log: list[Attempt]


class Event(View, kw_only=True):
    id: str
    event_id: str
    workspace_id: str
    type: str
    status: Literal["accepted", "rejected", "unread"]
    reason: str | None
    test: bool
    lost: bool = False  # a restore took its row away: no session sees it, and no replay sends it
    occurred_at: str
    created_at: str
    deliver_at: str | None


class EventPage(Page[Event], kw_only=True):
    unread: list[Event]  # matches among the newest outbox rows that intake has not reached
    intake_behind: bool


class EndpointOutcome(View, kw_only=True):
    webhook_id: str
    url: str
    outcome: Outcome
    reason: str
    delivery_id: str | None = None


class EventDetail(Event, kw_only=True):
    data: str
    meta: str | None
    endpoints: list[EndpointOutcome]


class Workspace(View, kw_only=True):
    id: str
    endpoints: int
    endpoint_limit: int
    deliveries_per_minute: int | None
    erased_at: str | None


class Erasure(View, kw_only=True):
    id: str
    endpoints_removed: int
    compacted: bool
    outbox_sql: str
    note: str


class Session(View, kw_only=True):
    token: str
    portal_url: str | None
    expires_at: str


class Revoked(View, kw_only=True):
    revoked: int


class Resumed(View, kw_only=True):
    after_seq: int


class Trimmed(View, kw_only=True):
    deleted: int
    anchor_seq: int


class Problem(View, kw_only=True):
    error: str
    code: str
    field: str | UnsetType = UNSET
    hint: str | UnsetType = UNSET


def time_or_none(milliseconds: int | None) -> str | None:
    return None if milliseconds is None else format_time(milliseconds)


def cursor_of(position: tuple[int, ...] | None) -> str | None:
    return None if position is None else ".".join(map(str, position))
