"""Matching rows to endpoints, storing them, and handing their deliveries to the lanes."""

from collections.abc import Callable

import structlog

from dispatcher.engine import alerts
from dispatcher.engine.directory import Directory
from dispatcher.engine.lane import Lane
from dispatcher.engine.matching import Fields, Skip
from dispatcher.engine.scheduler import Scheduler
from dispatcher.engine.stats import Stats
from dispatcher.engine.timeline import Timeline
from dispatcher.model import AUTOMATIC, QUEUED, Job, Row
from dispatcher.outbox.rules import OPERATOR_WORKSPACE
from dispatcher.store import alerts as stored_alerts
from dispatcher.store import events
from dispatcher.store.events import Arrival
from dispatcher.store.sql import Db, as_json
from dispatcher.store.store import Store

log = structlog.get_logger()

_DELIVERIES_A_COMMIT = 2048


class Fanout:
    """Its callers hold ``directory.changing``."""

    def __init__(
        self,
        directory: Directory,
        store: Store,
        timeline: Timeline,
        scheduler: Scheduler,
        stats: Stats,
        on_scheduled: Callable[[], None],
        on_alerts: Callable[[], None],
    ) -> None:
        self._directory, self._store, self._timeline = directory, store, timeline
        self._scheduler, self._stats = scheduler, stats
        self._on_scheduled, self._on_alerts = on_scheduled, on_alerts

    def how_many_fit(self, rows: list[Row]) -> int:
        """How many of the rows one commit should take, so that a wide fan-out stalls nothing."""
        total = 0
        for count, row in enumerate(rows, 1):
            total += len(self._directory.lanes_of(row.event.workspace_id))
            if total >= _DELIVERIES_A_COMMIT:
                return count
        return len(rows)

    async def take(self, rows: list[Row], also: Callable[[Db], None]) -> None:
        """Store the rows with their deliveries, and in the same transaction run ``also``."""
        if self._directory.tombstones:
            rows = [row for row in rows if not self._directory.is_erased(row)]
        arrivals = [self._match(row) for row in rows]
        now, wall = self._timeline.now(), self._timeline.clock.wall()
        alerts_wanted = OPERATOR_WORKSPACE in self._directory.workspaces

        def write(db: Db) -> list[Arrival]:
            kept = events.without_repeats(db, arrivals)
            events.add(db, kept, now, wall)
            if alerts_wanted:
                bad = (each for each in kept if each.row.rejection)
                stored_alerts.add(db, [alerts.about_rejection(x.row, x.event_key) for x in bad])
            also(db)
            return kept

        kept = await self._store.write(write)
        self._stats.events += len(kept)
        self._stats.repeated_rows += len(arrivals) - len(kept)
        self._hand_over(kept, wall)

    def _match(self, row: Row) -> Arrival:
        if row.rejection is not None:
            return Arrival(row)
        event, anchor = row.event, row.anchor
        wanted: list[int] = []
        skipped: dict[Skip, list[int]] = {}
        fields = None
        for lane in self._directory.lanes_of(event.workspace_id):
            endpoint = lane.endpoint
            # The age decides where a restore has given old numbers to new rows.
            if (
                anchor is not None
                and anchor.seq <= endpoint.after_seq
                and (anchor.created_at or 0) <= endpoint.created_at
            ):
                skipped.setdefault("created_later", []).append(endpoint.key)
            elif not lane.subscribes(event.type):
                skipped.setdefault("not_subscribed", []).append(endpoint.key)
            elif lane.filter and not lane.filter.passes(fields := fields or Fields(event)):
                skipped.setdefault("filtered", []).append(endpoint.key)
            else:
                wanted.append(endpoint.key)
        return Arrival(row, wanted, as_json(skipped) if skipped else None)

    def _hand_over(self, arrivals: list[Arrival], wall: int) -> None:
        lanes = self._directory.lanes
        was_idle: dict[Lane, bool] = {}
        for arrival in arrivals:
            row, event = arrival.row, arrival.row.event
            if row.rejection is not None:
                self._stats.rejected_rows += 1
                self._on_alerts()
                seq = row.anchor and row.anchor.seq
                log.warning("row rejected", seq=seq, id=arrival.event_key, reason=row.rejection)
            elif row.deliver_at is not None and row.deliver_at > wall:
                self._on_scheduled()
            else:
                size = len(event.data) + len(event.meta or "")
                for delivery, key in enumerate(arrival.endpoints, arrival.first_delivery):
                    lane = lanes[key]
                    if not lane.more:
                        was_idle.setdefault(lane, not lane.window)
                        known = event, size, QUEUED, 0, 0, AUTOMATIC, row.deliver_at
                        lane.push_fresh(Job(delivery, arrival.event_key, *known))
        for lane, just_woke in was_idle.items():
            self._scheduler.offer(lane, just_woke)
