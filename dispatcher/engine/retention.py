"""Expiry and pruning. Both count only the time for which the daemon was running."""

import structlog

from dispatcher.config import NEVER, Config
from dispatcher.engine import alerts
from dispatcher.engine.chore import AGAIN
from dispatcher.engine.directory import Directory
from dispatcher.engine.judge import Judge
from dispatcher.engine.scheduler import Scheduler
from dispatcher.engine.stats import Stats
from dispatcher.engine.timeline import Timeline
from dispatcher.outbox.rules import OPERATOR_WORKSPACE
from dispatcher.store import alerts as stored_alerts
from dispatcher.store import retention, trail
from dispatcher.store.retention import Expired
from dispatcher.store.sql import Db
from dispatcher.store.store import Store

log = structlog.get_logger()

EXPIRED = "it expired: it was still unfinished one retention after it fell due"
_ROWS_A_STEP = 256
_LONGEST_REST = 3_600_000
_BUSY, _REST_WHILE_BUSY = 32, 100  # with so many attempts in flight, a step takes longer breaks


class Retention:
    """One pass walks the deliveries, then the events, then the trail."""

    def __init__(
        self,
        config: Config,
        store: Store,
        directory: Directory,
        timeline: Timeline,
        scheduler: Scheduler,
        judge: Judge,
        stats: Stats,
    ) -> None:
        self._config, self._store, self._directory = config, store, directory
        self._timeline, self._scheduler = timeline, scheduler
        self._judge, self._stats = judge, stats
        self._table, self._after, self._horizon = "deliveries", 0, 0

    async def run_once(self) -> int:
        keep = self._config.state.retention
        if (self._table, self._after) == ("deliveries", 0):
            self._horizon = self._timeline.horizon(keep)
        if self._table == "trail":
            return await self._prune_trail()
        last = await self._store.read_latest(
            retention.step_end, self._table, self._after, self._horizon, _ROWS_A_STEP
        )
        if last is None:
            self._table, self._after = "events" if self._table == "deliveries" else "trail", 0
            return await self.run_once()
        if self._table == "events":
            await self._store.write(retention.prune_events, self._after, last)
        else:
            await self._step_deliveries(last)
        self._after = last
        return _REST_WHILE_BUSY if self._scheduler.slots.used >= _BUSY else AGAIN

    async def _prune_trail(self) -> int:
        keep, trim_after = self._config.state.retention, self._config.outbox.trim_after
        horizon = self._timeline.horizon(keep if trim_after == NEVER else max(keep, 2 * trim_after))
        if await self._store.write(trail.prune, horizon, 4 * _ROWS_A_STEP):
            return AGAIN
        self._table = "deliveries"
        # Each pass walks the rows that it spares again, so passes are rare.
        rest = min(keep // 20, _LONGEST_REST)
        return max(AGAIN, self._horizon + rest - self._timeline.horizon(keep))

    async def _step_deliveries(self, last: int) -> None:
        now, lanes = self._timeline.now(), self._directory.lanes
        alerting = self._judge.alerts_wanted

        def step(db: Db) -> list[Expired]:
            expired = retention.expire(db, self._after, last, self._horizon, now)
            stored_alerts.add(
                db,
                [
                    alerts.about_failed_delivery(
                        lane, each.delivery, each.event_id, each.type, each.attempts, EXPIRED
                    )
                    for each in (expired if alerting else ())
                    if (lane := lanes.get(each.endpoint))
                    and lane.workspace.id != OPERATOR_WORKSPACE
                ],
            )
            keep_last = self._config.state.keep_last
            retention.prune_deliveries(db, self._after, last, self._horizon, keep_last)
            return expired

        expired = await self._store.write(step)
        self._stats.expired_deliveries += len(expired)
        for key in {each.endpoint for each in expired}:
            if lane := lanes.get(key):
                count = sum(each.endpoint == key for each in expired)
                ids = {"workspace": lane.workspace.id, "endpoint": lane.endpoint.id}
                log.warning("deliveries expired", count=count, **ids)
                self._scheduler.reload(lane)
