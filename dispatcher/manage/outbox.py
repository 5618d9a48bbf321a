"""What the operator does about the outbox: trimming it, and going on after a restore."""

import structlog

from dispatcher.engine.cursor import anchor_of
from dispatcher.engine.engine import Engine
from dispatcher.errors import Conflict
from dispatcher.manage import requests, views
from dispatcher.manage.access import Caller
from dispatcher.model import BEFORE_ANY_ROW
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
                seq = 2**63 - 1 if request.after == "newest" else request.after
                rows = await engine.tail.rows_down_from(seq, 1)
                row = anchor_of(rows[0]) if rows else BEFORE_ANY_ROW
                await intake.move_cursor(row, lower_starts=intake.mismatched, pause_from=None)
            elif intake.mismatched:
                raise Conflict(
                    "the outbox does not match what was read, so say where to go on",
                    code="position_required",
                    hint="Give --after SEQ, --from-start to send all its rows, or --from-now.",
                )
            await engine.store.write_synced(_lift_hold)
            engine.hold(None)
        log.info("outbox resumed", after_seq=intake.cursor.seq)
        return views.Resumed(after_seq=intake.cursor.seq)


def _lift_hold(db: Db) -> None:
    facts.set_restored(db, False)
    sessions.revoke_all(db)  # they were made for the files as they were before the restore
