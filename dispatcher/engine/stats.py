"""Counts since the start, kept as plain numbers because every attempt touches them."""

from bisect import bisect_left
from collections import Counter


class Histogram:
    """Milliseconds. ``counts`` has one more entry than ``bounds``, for all beyond the last."""

    def __init__(self, *bounds: int) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.total = 0

    def observe(self, milliseconds: int) -> None:
        self.counts[bisect_left(self.bounds, milliseconds)] += 1
        self.total += milliseconds


class Stats:
    def __init__(self) -> None:
        self.events = 0  # stored, the rejected among them
        self.rejected_rows = 0
        self.repeated_rows = 0
        self.vanished_rows = 0  # deleted by the app before they were read
        self.expired_deliveries = 0
        self.failed_deliveries = 0  # by their last attempt
        self.successes = 0
        self.http_errors = 0
        self.unanswered: Counter[str] = Counter()  # by error code; the guard's begin with url_
        self.attempt_time = Histogram(5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10000, 15000)
        self.time_to_first_attempt = Histogram(
            5, 10, 25, 50, 100, 250, 1000, 5000, 30_000, 300_000, 3_600_000
        )
