"""Reading the outbox into the store, and keeping the cursor true."""

import asyncio
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import msgspec
import structlog

from dispatcher.config import Config
from dispatcher.engine import cursor
from dispatcher.engine.cursor import CursorCheck, anchor_of
from dispatcher.engine.directory import Directory
from dispatcher.engine.fanout import Fanout
from dispatcher.engine.health import Health
from dispatcher.engine.stats import Stats
from dispatcher.engine.timeline import Timeline
from dispatcher.errors import Unavailable
from dispatcher.model import BEFORE_ANY_ROW, Anchor, Row
from dispatcher.outbox import reads
from dispatcher.outbox.rules import OPERATOR_WORKSPACE
from dispatcher.outbox.tail import Tail
from dispatcher.store import endpoints, eras, sessions, trail
from dispatcher.store.sql import Db
from dispatcher.store.store import Store

log = structlog.get_logger()

PAUSED_BY_RESTORE = (
    "The app's database was restored to a time before this endpoint was created. "
    "Only the operator can see it. Resume it if the workspace is still the same customer's, "
    "and otherwise delete it."
)
_SHORTEST_BREAK, _LONGEST_BREAK = 0.125, 2.0  # seconds between tries after a fault


class Intake:
    def __init__(
        self,
        config: Config,
        tail: Tail,
        store: Store,
        directory: Directory,
        fanout: Fanout,
        timeline: Timeline,
        health: Health,
        stats: Stats,
        on_progress: Callable[[], None],
    ) -> None:
        self._config, self._tail, self._store, self._directory = config, tail, store, directory
        self._fanout, self._timeline, self._health, self._stats = fanout, timeline, health, stats
        self._on_progress = on_progress
        self.cursor = self.synced = BEFORE_ANY_ROW  # synced: what a power cut cannot take back
        self.oldest_seq: int | None = None
        self.newest_seq = 0
        self.behind = True
        self.halt: Unavailable | None = None
        self.mismatched = False
        self.looked_at = time.monotonic()
        self._check = CursorCheck(tail, store, self._show_life)
        self._read_ahead: dict[Anchor, reads.Page] = {}  # by the row that it follows
        self._short_of_disk = False
        self._reported_oldest = 1
        self._search_seconds = 0.0
        self._gaps_explained_to = 0  # by a restore or a renumbering

    async def run(self) -> None:
        pause = _SHORTEST_BREAK
        while True:
            try:
                while await self.run_once():
                    pass
                await asyncio.sleep(0)  # the attempts just started go first
                self._health.clear("outbox")
                pause = _SHORTEST_BREAK
                while not await self._tail.wait():
                    self._show_life()
            except Unavailable as fault:
                self.behind = False  # what is scheduled must not wait for an outbox that is gone
                self._health.report("outbox", fault)
                # A search of a large outbox must not become all that the daemon does.
                await self._sit_out(max(pause, 10 * self._search_seconds if self.mismatched else 0))
                pause = min(2 * pause, _LONGEST_BREAK)

    async def run_once(self) -> bool:
        """Take in one page of rows, and say whether there may be more."""
        async with self._directory.changing:
            self._show_life()
            if self.halt is not None:
                raise self.halt
            if self._short_of_disk:
                self._require_disk_space()
            ahead, self._read_ahead = self._read_ahead, {}
            page = ahead.get(self.cursor) or await self._tail.read(self.cursor.seq)
            self.oldest_seq, self.newest_seq, rows = page.oldest_seq, page.newest_seq, page.rows
            self._report_unreachable(page.oldest_seq)
            unchanged = not self.cursor.seq or page.token_at_seq == self.cursor.identity.encode()
            if not unchanged and await self._realign(anchor_of(rows[0]) if rows else None):
                return True
            self.mismatched = False
            if rows:
                self._require_disk_space()
                await self._take_page(rows)
            self.behind = self.newest_seq > self.cursor.seq
            return self.behind

    async def sync(self) -> None:
        anchor = self.cursor
        await self._timeline.save()
        self.synced = anchor if anchor.seq <= self.cursor.seq else self.synced

    async def move_cursor(self, row: Anchor, *, lower_starts: bool, pause_from: int | None) -> None:
        """Go on after this row. The caller holds ``directory.changing``."""
        lanes = list(self._directory.lanes.values())
        doubtful = [
            lane
            for lane in lanes
            if pause_from is not None
            and lane.endpoint.after_seq >= pause_from
            and lane.workspace.id != OPERATOR_WORKSPACE
        ]
        for lane in doubtful:
            lane.standing.quarantined, lane.standing.reason = True, PAUSED_BY_RESTORE
            if lane.standing.status == "active":
                lane.standing.status = "paused"
            lane.forget_window()
            log.warning("endpoint paused after a restore", endpoint=lane.endpoint.id)
        standings = [lane.standing for lane in lanes] if pause_from is not None else []
        now = self._timeline.now()

        def write(db: Db) -> None:
            trail.move_cursor(db, row, now)
            endpoints.save_standings(db, standings)
            if lower_starts:
                endpoints.lower_starts(db, row.seq)
                eras.end(db, pause_from, renumbered=pause_from != row.seq)
            if pause_from is not None:
                sessions.revoke_all(db)

        await self._store.write_synced(write)
        self.cursor = self.synced = row
        self.mismatched = False
        if lower_starts:
            for lane in lanes:
                if lane.endpoint.after_seq > row.seq:
                    lane.endpoint = msgspec.structs.replace(lane.endpoint, after_seq=row.seq)
            for tombstone in self._directory.tombstones.values():
                tombstone.after_seq = min(tombstone.after_seq, row.seq)

    def _show_life(self) -> None:
        self.looked_at = time.monotonic()

    async def _sit_out(self, seconds: float) -> None:
        """Leave the app's files alone, since someone may be about to put others in their place."""
        ends_at, before = time.monotonic() + seconds, (self.halt, self.mismatched)
        while time.monotonic() < ends_at and before == (self.halt, self.mismatched):
            await self._tail.let_go()
            await asyncio.sleep(_SHORTEST_BREAK)
            self._show_life()

    async def _take_page(self, rows: list[Row]) -> None:
        """Where more rows follow, read them while these are stored."""
        last = anchor_of(rows[-1])
        reading = None
        if self.newest_seq > last.seq:
            reading = asyncio.create_task(self._tail.read(last.seq))
        try:
            while rows:
                count = self._fanout.how_many_fit(rows)
                await self._take(rows[:count])
                rows = rows[count:]
        finally:
            if reading is not None:
                with suppress(Unavailable):  # the next read meets it again
                    page = await reading
                    self._read_ahead = {last: page} if page.rows else {}

    async def _take(self, rows: list[Row]) -> None:
        anchors = [anchor_of(row) for row in rows]
        await self._fanout.take(
            rows, partial(trail.extend, anchors=anchors, now=self._timeline.now())
        )
        self._report_vanished(anchors)
        self.cursor = anchors[-1]
        self._health.clear("outbox")
        self._on_progress()

    async def _realign(self, following: Anchor | None) -> bool:
        began = time.monotonic()
        try:
            agreement = await self._check.find_agreement(self.cursor, following, self.mismatched)
        except Unavailable as fault:
            self.mismatched |= fault.code == cursor.MISMATCH
            self._search_seconds = time.monotonic() - began
            raise
        if agreement is None:
            return False
        self._gaps_explained_to = await self._tail.query(reads.last_number_given)
        lost_rows = agreement.read_as != self.cursor.seq
        log.warning(
            "the outbox was restored" if lost_rows else "the outbox was renumbered",
            was_at=self.cursor.seq,
            goes_on_after=agreement.row.seq,
        )
        pause_from = agreement.read_as if lost_rows else None
        await self.move_cursor(agreement.row, lower_starts=True, pause_from=pause_from)
        return True

    def _report_unreachable(self, oldest_seq: int | None) -> None:
        if oldest_seq is not None and oldest_seq < self._reported_oldest:
            self._reported_oldest = oldest_seq
            log.error(
                "an outbox row numbered below 1 is not sent",
                seq=oldest_seq,
                hint="Insert it again, and leave seq to SQLite.",
            )

    def _report_vanished(self, rows: list[Anchor]) -> None:
        after = max(self.cursor.seq or rows[0].seq - 1, self._gaps_explained_to)
        if rows[0].seq <= after:
            rows = [row for row in rows if row.seq > after]
        if rows and (missing := rows[-1].seq - after - len(rows)):
            self._stats.vanished_rows += missing
            log.error(
                "outbox rows were deleted before they were read",
                count=missing,
                after_seq=after,
                before_seq=rows[-1].seq,
                hint="Delete only up to the seq that /healthz reports.",
            )

    def _require_disk_space(self) -> None:
        try:
            free = shutil.disk_usage(self._config.state.directory).free
        except OSError as error:
            raise Unavailable(f"cannot reach state.directory: {error.strerror}") from None
        self._short_of_disk = free < self._config.limits.free_disk_bytes
        if self._short_of_disk:
            raise Unavailable(
                "the disk is nearly full, so new events wait in the outbox",
                code="disk_full",
                hint="Free some space, or lower state.retention or limits.free_disk_bytes.",
            )
