"""The status and the engine's counts, in Prometheus's format. No label names a customer."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate

from prometheus_client import Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from dispatcher.engine.stats import Histogram, Stats
from dispatcher.manage.status import Status

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

# Each outcome is there from the start, so that its first rise shows in rate().
_OUTCOMES = (
    "success", "http_error", "timeout", "connection_error", "tls_error", "dns_error", "refused",
)  # fmt: skip


class _Families:
    def __init__(self, *families: Metric) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families


class Metrics:
    def __init__(self, stats: Stats) -> None:
        self._stats, self._process = stats, ProcessCollector(registry=None)

    def render(self, status: Status) -> bytes:
        process = self._process.collect()
        return generate_latest(_Families(*_gauges(status), *_counts(self._stats), *process))


def _gauges(status: Status) -> Iterator[Metric]:
    yield _gauge("healthy", "1 while /healthz answers 200.", status.healthy)
    yield _gauge("endpoints", "Endpoints by status.", status.endpoints, "status")
    yield _gauge(
        "endpoints_failing", "Active endpoints whose last attempt failed.", status.failing_endpoints
    )
    yield _gauge("attempts_in_flight", "Attempts under way.", status.in_flight)
    yield _gauge(
        "event_loop_lag_seconds", "The worst delay of the last minute.", status.loop_lag_seconds
    )
    if rows := status.outbox:
        yield _gauge("outbox_lag_rows", "Outbox rows not yet read.", rows.lag_rows)
        yield _gauge("outbox_lag_seconds", "Age of the oldest unread row.", rows.lag_seconds)
        yield _gauge("outbox_trimmable_rows", "Rows that may be deleted.", rows.trimmable_rows)
    if waiting := status.deliveries:
        states = ("scheduled", "queued", "retrying", "replaying")
        by_state = {state: getattr(waiting, state) for state in states}
        yield _gauge("deliveries_pending", "Unfinished deliveries.", by_state, "state")
        yield _gauge("deliveries_held", "Those of paused or disabled endpoints.", waiting.held)
        yield _gauge(
            "oldest_due_age_seconds",
            "The longest that a due delivery to an active endpoint has waited.",
            waiting.oldest_due_seconds,
        )
    if disk := status.disk:
        yield _gauge("store_size_bytes", "Size of state.db with its WAL.", disk.state_bytes)
        yield _gauge("disk_free_bytes", "Free space on the state's disk.", disk.free_bytes)


def _counts(stats: Stats) -> Iterator[Metric]:
    outcomes = dict.fromkeys(_OUTCOMES, 0)
    outcomes.update(success=stats.successes, http_error=stats.http_errors)
    for code, count in stats.unanswered.items():
        outcomes[_outcome_of(code)] += count
    ends = {"attempts": stats.failed_deliveries, "expired": stats.expired_deliveries}
    yield _counter("attempts", "Attempts by outcome.", outcomes, "outcome")
    yield _counter("guard_refusals", "Attempts that the URL guard stopped.", outcomes["refused"])
    yield _counter("deliveries_failed", "Deliveries that were given up.", ends, "reason")
    yield _counter("events", "Events stored, rejected ones included.", stats.events)
    yield _counter("rows_rejected", "Outbox rows that were not valid.", stats.rejected_rows)
    yield _counter("rows_repeated", "Rows that repeated an earlier event.", stats.repeated_rows)
    yield _counter("rows_vanished", "Rows deleted before they were read.", stats.vanished_rows)
    yield _histogram("attempt_duration_seconds", "From lookup to response.", stats.attempt_time)
    yield _histogram(
        "time_to_first_attempt_seconds",
        "From a row's creation, or its deliver_at, to the first attempt.",
        stats.time_to_first_attempt,
    )


def _outcome_of(error_code: str) -> str:
    if error_code == "url_unresolvable":
        return "dns_error"
    by_prefix = {"url": "refused", "tls": "tls_error", "timeout": "timeout"}
    return by_prefix.get(error_code.partition("_")[0], "connection_error")


def _gauge(name: str, meaning: str, value: float | Mapping[str, int], label: str = "") -> Metric:
    return _family(GaugeMetricFamily, name, meaning, value, label)


def _counter(name: str, meaning: str, value: float | Mapping[str, int], label: str = "") -> Metric:
    return _family(CounterMetricFamily, name, meaning, value, label)


def _family(
    kind: type[GaugeMetricFamily | CounterMetricFamily],
    name: str,
    meaning: str,
    value: float | Mapping[str, int],
    label: str,
) -> Metric:
    if not isinstance(value, Mapping):
        return kind(f"dispatcher_{name}", meaning, value)
    family = kind(f"dispatcher_{name}", meaning, labels=[label])
    for label_value, number in value.items():
        family.add_metric([label_value], number)
    return family


def _histogram(name: str, meaning: str, histogram: Histogram) -> Metric:
    bounds = [*(str(bound / 1000) for bound in histogram.bounds), "+Inf"]
    buckets = list(zip(bounds, accumulate(histogram.counts), strict=True))
    return HistogramMetricFamily(f"dispatcher_{name}", meaning, buckets, histogram.total / 1000)
