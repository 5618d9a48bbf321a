"""What a reply means for its delivery and for its endpoint's standing."""

from collections.abc import Callable

import structlog

from dispatcher.clock import format_time
from dispatcher.engine import alerts, policy
from dispatcher.engine.directory import Directory
from dispatcher.engine.lane import Lane
from dispatcher.engine.recorder import Recorder
from dispatcher.engine.stats import Stats
from dispatcher.engine.timeline import Timeline
from dispatcher.model import (
    AUTOMATIC,
    DELIVERED,
    FAILED,
    QUEUED,
    RETRYING,
    TEST,
    Attempt,
    Job,
    Reply,
    is_success,
)
from dispatcher.outbox.rules import OPERATOR_WORKSPACE
from dispatcher.store.alerts import Alert

log = structlog.get_logger()

_QUICK_FAILURE = 1000  # one that ends this soon holds up nobody
_ALERT_AFTER = 3_600_000


class Judge:
    def __init__(
        self,
        directory: Directory,
        timeline: Timeline,
        recorder: Recorder,
        stats: Stats,
        bring_retries_forward: Callable[[Lane], None],
        log_successes: bool,
    ) -> None:
        self._directory, self._timeline, self._recorder = directory, timeline, recorder
        self._stats, self._bring_retries_forward = stats, bring_retries_forward
        self._log_successes = log_successes

    def conclude(
        self, lane: Lane, job: Job, reply: Reply, started_at: int, duration: int, same_url: bool
    ) -> Attempt:
        """``same_url`` is false for a late reply from an address that the endpoint has left."""
        status, stats = reply.status, self._stats
        attempt = Attempt(
            job.delivery, lane.endpoint.key, job.attempts + 1, job.kind, started_at, duration,
            status, reply.excerpt, reply.error_code, None, DELIVERED, None,
        )  # fmt: skip
        stats.attempt_time.observe(duration)
        if job.state == QUEUED and job.kind == AUTOMATIC:
            due_at = max(job.event.created_at, job.deliver_at or 0)
            stats.time_to_first_attempt.observe(max(0, started_at - due_at))
        succeeded = is_success(status)
        if succeeded:
            stats.successes += 1
            if self._log_successes:
                log.debug("delivered", status=status, **_ids(lane, job))
        else:
            self._fail_delivery(lane, job, reply, attempt)
        if same_url:
            standing = lane.standing
            if not succeeded:
                self._fail_endpoint(lane, job, reply, attempt)
            elif standing.failures or standing.alerted:
                self._recover(lane)
            standing.last_at, standing.last_status = started_at, status
            standing.last_error = attempt.error
            lane.proven = succeeded or duration < _QUICK_FAILURE
            if status is None:
                lane.width = 1
            elif lane.width < lane.limit:
                lane.width += 1
        return attempt

    def credit(self, success: Attempt) -> None:
        """Count a success that a crash kept out of its endpoint's standing."""
        if lane := self._directory.lanes.get(success.endpoint):
            self._recover(lane)
            standing = lane.standing
            standing.last_at, standing.last_status = success.started_at, success.status
            standing.last_error, lane.proven = None, True
            self._recorder.touch(lane)

    def alert(self, lane: Lane, alert: Alert) -> None:
        if self.alerts_wanted and lane.workspace.id != OPERATOR_WORKSPACE and not lane.deleted:
            self._recorder.alert(alert)

    @property
    def alerts_wanted(self) -> bool:
        return OPERATOR_WORKSPACE in self._directory.workspaces

    def alert_long_failures(self) -> None:
        horizon = self._timeline.horizon(_ALERT_AFTER)
        for lane in self._directory.lanes.values():
            standing = lane.standing
            since = standing.failing_since
            if since and since <= horizon and not standing.alerted and standing.status == "active":
                standing.alerted = True
                self._recorder.touch(lane)
                details = {
                    "failingSince": format_time(self._timeline.as_wall(since)),
                    "consecutiveFailures": standing.failures,
                    "error": standing.last_error,
                }
                self._alert_change("endpoint.failing", lane, **details)

    def _alert_change(self, type: str, lane: Lane, **details: object) -> None:
        """With its time, since in a flood the alerts of one type can pass those of another."""
        at = format_time(self._timeline.clock.wall())
        self.alert(lane, alerts.about_endpoint(type, lane, at=at, **details))

    def _fail_delivery(self, lane: Lane, job: Job, reply: Reply, attempt: Attempt) -> None:
        attempt.error = policy.describe_failure(reply)
        if reply.error_code is None:
            self._stats.http_errors += 1
        else:
            self._stats.unanswered[reply.error_code] += 1
        if job.kind != AUTOMATIC:
            attempt.outcome = FAILED if job.kind == TEST else None
        elif (wait := policy.scheduled_wait(lane.profile, job.tries, reply.status)) is not None:
            asked = policy.asked_wait(lane.profile, reply, self._timeline.clock.wall())
            attempt.outcome, attempt.retry_at = RETRYING, self._timeline.now() + max(wait, asked)
        else:
            attempt.outcome = FAILED
            self._stats.failed_deliveries += 1
            if self.alerts_wanted:
                facts = job.delivery, job.event.id, job.event.type, attempt.number, attempt.error
                self.alert(lane, alerts.about_failed_delivery(lane, *facts))
        log.warning(
            "delivery failed" if attempt.outcome == FAILED else "attempt failed",
            attempt=attempt.number,
            error=attempt.error,
            hint=reply.hint,
            **_ids(lane, job),
        )

    def _fail_endpoint(self, lane: Lane, job: Job, reply: Reply, attempt: Attempt) -> None:
        if job.kind == TEST:
            return
        standing, profile, now = lane.standing, lane.profile, self._timeline.now()
        standing.failures += 1
        since = standing.failing_since = standing.failing_since or now
        if reply.status in (429, 503):
            asked = policy.asked_wait(profile, reply, self._timeline.clock.wall())
            standing.quiet_until = max(standing.quiet_until, now + asked if asked else 0)
        patience = profile.disable.after_failing_for
        too_long = patience is not None and since <= self._timeline.horizon(patience)
        reason = policy.reason_to_disable(profile, standing, reply.status, too_long)
        if reason and standing.status == "active":
            standing.status, standing.reason = "disabled", reason
            lane.forget_window()
            log.warning("endpoint disabled", reason=reason, **_ids(lane, job))
            self._alert_change("endpoint.disabled", lane, reason=reason, error=attempt.error)

    def _recover(self, lane: Lane) -> None:
        standing, outage = lane.standing, lane.profile.retry.on_recovery_after
        since = standing.failing_since
        if outage is not None and since is not None and since <= self._timeline.now() - outage:
            self._bring_retries_forward(lane)
        if standing.alerted:
            log.info("endpoint recovered", endpoint=lane.endpoint.id, workspace=lane.workspace.id)
            self._alert_change("endpoint.recovered", lane)
        standing.failures, standing.failing_since, standing.alerted = 0, None, False


def _ids(lane: Lane, job: Job) -> dict[str, object]:
    return {
        "workspace": lane.workspace.id,
        "endpoint": lane.endpoint.id,
        "event_id": job.event.id,
        "delivery": job.delivery or None,
    }
