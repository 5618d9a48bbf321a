"""What the operator does about the outbox: trimming it, and going on after a restore."""

from typing import Literal

import structlog

from dispatcher.engine.cursor import MISMATCH, anchor_of
from dispatcher.engine.engine import Engine
from dispatcher.errors import Conflict, Invalid, Unavailable
from dispatcher.manage import requests, views
from dispatcher.manage.access import Caller
from dispatcher.model import BEFORE_ANY_ROW, Anchor
from dispatcher.outbox import reads
from dispatcher.outbox.trim import trim
from dispatcher.store import facts, sessions
from dispatcher.store.sql import Db

log = structlog.get_logger()


class Outbox:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._intake = engine, engine.intake

    async def trim(self, caller: Caller) -> views.Trimmed:
        caller.require_operator("trim the outbox")
        problem = self._engine.problems().get("outbox")
        if problem is not None and problem.code != "disk_full":
            raise problem
        if problem is None:  # a full disk is a reason to trim, and may not take a write
            await self._intake.sync()
        anchor = self._intake.synced
        deleted = await trim(self._engine.config.outbox.database, anchor)
        return views.Trimmed(deleted=deleted, anchor_seq=anchor.seq)

    async def resume(self, caller: Caller, request: requests.Resumption) -> views.Resumed:
        caller.require_operator("resume the outbox")
        engine, intake = self._engine, self._intake
        async with engine.directory.changing:
            if intake.halt is None and not intake.mismatched:
                raise Conflict("intake is not waiting to be resumed", code="not_waiting")
            if request.after is not None:
                row = await self._row_to_follow(request.after)
                # Endpoints start at numbers that another outbox may have yet to give out.
                same_outbox = await self._row_at_or_before(intake.cursor.seq) == intake.cursor
                await intake.move_cursor(row, lower_starts=not same_outbox, pause_from=None)
            elif intake.mismatched:
                raise _position_required()
            await engine.store.write_synced(_lift_hold)
            engine.hold(None)
            engine.health.outbox_checked.clear()
            after_seq = intake.cursor.seq
        log.info("outbox resumed", after_seq=after_seq)
        await self._check_outbox()
        return views.Resumed(after_seq=after_seq)

    async def _row_to_follow(self, after: int | Literal["newest"]) -> Anchor:
        newest = await self._engine.tail.query(reads.last_number_given)
        if after != "newest" and after > newest:
            raise Invalid(
                f"the outbox has no seq {after}; it ends at {newest}",
                field="after",
                hint="To skip every row that is there now, use --from-now.",
            )
        return await self._row_at_or_before(newest if after == "newest" else after)

    async def _row_at_or_before(self, seq: int) -> Anchor:
        rows = await self._engine.tail.rows_down_from(seq, 1)
        return anchor_of(rows[0]) if rows else BEFORE_ANY_ROW

    async def _check_outbox(self) -> None:
        """A held state was never compared with the outbox, and the operator is here to be told."""
        try:
            await self._intake.run_once()
        except Unavailable as fault:
            self._engine.health.report("outbox", fault)
            if fault.code == MISMATCH:
                raise _position_required() from None
        else:
            self._engine.health.clear("outbox")


def _position_required() -> Conflict:
    return Conflict(
        "the outbox does not match what was read, so say where to go on",
        code="position_required",
        hint="Give --after SEQ, --from-start to send all its rows, or --from-now.",
    )


def _lift_hold(db: Db) -> None:
    facts.set_restored(db, False)
    sessions.revoke_all(db)  # they were made for the files as they were before the restore
