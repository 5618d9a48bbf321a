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
