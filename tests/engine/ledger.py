"""What the daemon owes each endpoint, worked out from the contract and not from its code.

Times are the test clock's monotonic milliseconds, except ``deliver_at``, which is wall time.
"""

import itertools
import math
from dataclasses import dataclass, field, replace

from tests.support.clock import DAY, HOUR, MINUTE, SECOND

WAITS = (10 * SECOND, 5 * MINUTE, 2 * HOUR)
RETENTION = 3 * DAY
RETRY_AFTER = 90 * SECOND
NOT_YET = math.inf

tick = itertools.count().__next__


@dataclass
class Owed:
    """One delivery. ``made`` and ``fell_due`` are ticks, which order what one instant holds."""

    event: str
    deliver_at: int | None = None
    replayed: bool = False
    made: int = field(default_factory=tick)
    fell_due: float = NOT_YET
    age_from: float = NOT_YET  # its retention runs from between these two times
    age_from_latest: float = NOT_YET
    status: str = "pending"
    attempts: int = 0
    tries: int = 0
    retry_at: int = 0
    resend: bool = False
    in_flight: bool = False
    body: bytes | None = None
    id: str | None = None  # the daemon's

    @property
    def is_behind_live_traffic(self):
        return self.replayed and not self.tries

    def may_have_expired(self, uptime):
        return uptime - self.age_from >= RETENTION

    def comes_before(self, other):
        if self.is_behind_live_traffic and not other.is_behind_live_traffic:
            return False
        return self.fell_due <= other.made and self is not other


@dataclass(frozen=True)
class Terms:
    """What limits an endpoint's attempts."""

    secret: str
    ordered: bool
    concurrency: int
    rate: int | None
    active: bool = True
    quiet_until: int = 0


class Account:
    """One endpoint. A change binds from the next rest: attempts may be on their way until then."""

    def __init__(self, id, workspace, terms):
        self.id, self.workspace = id, workspace
        self.recent_terms = [terms]
        self.owed = []
        self.starts = []  # of the attempts made under a rate
        self.answer = 200
        self.held = []  # a future for each request that has no answer yet

    @property
    def terms(self):
        return self.recent_terms[-1]

    def change(self, **changes):
        self.recent_terms.append(replace(self.terms, **changes))
        if self.terms.rate is None:  # a rate counts from when it is set
            self.starts.clear()

    def pending(self):
        return [each for each in self.owed if each.status == "pending"]

    def latest(self, event):
        return next((each for each in reversed(self.owed) if each.event == event), None)

    def begin(self, owed, now, uptime):
        """Check an attempt that has just arrived."""
        recent = self.recent_terms
        assert any(terms.active for terms in recent), "sent while not active"
        assert any(terms.quiet_until <= now for terms in recent), "sent before Retry-After"
        assert not owed.in_flight, f"sent twice at once: {owed}"
        others = sum(each.in_flight for each in self.owed)
        assert others < max(1 if x.ordered else x.concurrency for x in recent), "over concurrency"
        require_within_rate(self.starts, [terms.rate for terms in recent], now)
        if not owed.resend:
            assert owed.status == "pending", f"sent again: {owed}"
            assert owed.fell_due != NOT_YET, f"sent before its deliver_at: {owed}"
            assert owed.retry_at <= now, f"retried early: {owed}"
            if all(terms.ordered for terms in recent):
                passed = [
                    each
                    for each in self.pending()
                    if each.comes_before(owed) and not each.may_have_expired(uptime)
                ]
                assert not passed, f"{owed} passed {passed}"
        owed.in_flight = True

    def conclude(self, owed, was_resend, status, now):
        owed.attempts += 1
        if status == 410:
            self.change(active=False)
        if status == 429:
            self.change(quiet_until=now + RETRY_AFTER)
        if was_resend:
            owed.resend = False
        else:
            owed.tries += 1
        if status == 200:
            owed.status = "delivered"
        elif not was_resend and owed.status == "pending":
            if status == 410 or owed.tries > len(WAITS):
                owed.status = "failed"
            else:
                asked = RETRY_AFTER if status == 429 else 0
                owed.retry_at = now + max(WAITS[owed.tries - 1], asked)

    def could_send(self, now):
        """What should be on its way, rates aside."""
        if not self.terms.active or self.terms.quiet_until > now or self.held:
            return []
        in_line = [each for each in self.pending() if each.fell_due != NOT_YET]
        due = [each for each in in_line if each.retry_at <= now]
        if self.terms.ordered:
            waiting = [each for each in in_line if each.retry_at > now]
            due = [
                each
                for each in due
                if all(each.comes_before(other) and not each.replayed for other in waiting)
            ]
        return due + [each for each in self.owed if each.resend]


def require_within_rate(starts, recent_limits, now):
    if None in recent_limits:
        starts.clear()
    else:
        starts.append(now)
        assert sum(at > now - MINUTE for at in starts) <= max(recent_limits), "over its rate"
