"""A profile's rules for what follows a failed attempt. Pure."""

import math
import random
from datetime import UTC
from email.utils import parsedate_to_datetime

from dispatcher.config import Duration
from dispatcher.model import Reply, Standing
from dispatcher.wire import Profile


def asked_wait(profile: Profile, reply: Reply, wall: int) -> int:
    """The part of ``Retry-After`` that the profile honours, in milliseconds."""
    cap = profile.retry.retry_after_cap
    if not cap or reply.retry_after is None:
        return 0
    try:
        seconds = float(reply.retry_after)
    except ValueError:
        try:
            moment = parsedate_to_datetime(reply.retry_after)
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - wall / 1000
        except (ValueError, OverflowError):
            return 0
    return math.ceil(min(seconds * 1000, cap)) if seconds > 0 else 0


def scheduled_wait(profile: Profile, earlier_tries: int, status: int | None) -> int | None:
    """How long until the next try, or None if this failure is the last."""
    retry = profile.retry
    if earlier_tries >= len(retry.waits) or not retry.retries(status):
        return None
    return round(retry.waits[earlier_tries] * random.uniform(1 - retry.jitter, 1 + retry.jitter))


def reason_to_disable(
    profile: Profile, standing: Standing, status: int | None, failed_long_enough: bool
) -> str | None:
    rules = profile.disable
    if status is not None and status in rules.statuses:
        return f"The endpoint answered {status}."
    if rules.after_failures is not None and standing.failures >= rules.after_failures:
        return f"{standing.failures} attempts in a row failed."
    if rules.after_failing_for is not None and failed_long_enough:
        return f"Every attempt failed for {Duration(rules.after_failing_for)}."
    return None


def describe_failure(reply: Reply) -> str:
    if reply.status is None:
        return reply.error or "no response"
    if 300 <= reply.status < 400:
        return f"the endpoint answered {reply.status}, and redirects are not followed"
    return f"the endpoint answered {reply.status}"
