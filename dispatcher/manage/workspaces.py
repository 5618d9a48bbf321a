"""A workspace's quotas, and its erasure."""

import msgspec
import structlog
from msgspec import UNSET

from dispatcher.engine.engine import Engine
from dispatcher.manage import requests, views
from dispatcher.manage.access import Caller, valid_workspace_id
from dispatcher.manage.endpoints import Endpoints
from dispatcher.outbox import reads
from dispatcher.outbox.rules import without_float_suffix
from dispatcher.store import endpoints, workspaces
from dispatcher.store.sql import Db
from dispatcher.store.workspaces import Quotas, Tombstone

log = structlog.get_logger()

_ERASURE_NOTE = (
    "The daemon holds nothing more of this workspace. Its rows are still in the app's outbox, "
    "where the app can delete them with outboxSql, and in any earlier backup."
)
_TOO_LARGE = (
    "state.db is too large to rewrite now, so its unused space may hold stray copies "
    "of a few rows; to wipe those, stop the daemon and run `sqlite3 state.db VACUUM`."
)
_STILL_READ = (
    "A long reader of state.db, such as a backup, keeps old pages on disk. The daemon clears them "
    "once the reader has gone; if it is stopped before then, erase the workspace again."
)


class Workspaces:
    def __init__(self, engine: Engine, endpoints: Endpoints) -> None:
        self._engine, self._directory, self._endpoints = engine, engine.directory, endpoints

    async def get(self, caller: Caller, id: str) -> views.Workspace:
        caller.scope(id)
        directory, tombstone = self._directory, self._directory.tombstone(valid_workspace_id(id))
        return views.Workspace(
            id=id,
            endpoints=len(directory.own_lanes(id)),
            endpoint_limit=directory.endpoint_limit(id),
            deliveries_per_minute=directory.deliveries_per_minute(id),
            erased_at=views.time_or_none(
                tombstone.erased_at if tombstone and not tombstone.reopened else None
            ),
        )

    async def set_quotas(
        self, caller: Caller, id: str, changes: requests.QuotaChanges
    ) -> views.Workspace:
        """A null puts a quota back to the config's default."""
        caller.scope(id)
        caller.require_operator("set quotas")
        directory = self._directory
        given = {k: v for k, v in msgspec.structs.asdict(changes).items() if v is not UNSET}
        async with directory.changing:
            before = directory.quotas.get(id) or Quotas(valid_workspace_id(id))
            quotas = msgspec.structs.replace(before, **given)
            await self._engine.store.write_synced(workspaces.save_quotas, quotas)
            directory.quotas[id] = quotas
            directory.apply_quotas(id)
            if workspace := directory.workspaces.get(id):
                self._engine.scheduler.serve_workspace(workspace)
        return await self.get(caller, id)

    async def erase(self, caller: Caller, id: str) -> views.Erasure:
        """Returns once all is gone. After a restart the deleting goes on by itself."""
        caller.scope(id)
        caller.require_operator("erase a workspace")
        engine, directory = self._engine, self._directory
        digest = workspaces.digest(valid_workspace_id(id))
        async with directory.changing:
            newest = await engine.tail.query(reads.last_number_given)
            tombstone = Tombstone(digest, engine.clock.wall(), newest, purging=id)
            lanes = list(directory.lanes_of(id))

            def write(db: Db) -> None:
                for lane in lanes:
                    endpoints.remove(db, lane.endpoint.key)
                workspaces.erase(db, tombstone)

            await engine.store.write_synced(write)
            directory.tombstones[digest] = tombstone
            directory.quotas.pop(id, None)
            for lane in lanes:
                self._endpoints.drop(lane)
        await engine.chores["purge"].run_to_rest()
        compacted = await engine.store.read_latest(workspaces.compact)
        notes = [_ERASURE_NOTE] if compacted else [_ERASURE_NOTE, _TOO_LARGE]
        if not await engine.store.empty_wal():
            compacted = False
            notes.append(_STILL_READ)
            engine.chores["purge"].wake()  # which tries again until the reader has gone
        log.info("workspace erased", workspace=id, endpoints=len(lanes), compacted=compacted)
        return views.Erasure(
            id=id,
            endpoints_removed=len(lanes),
            compacted=compacted,
            outbox_sql=_deleting_rows(id),
            note=" ".join(notes),
        )


def _deleting_rows(id: str) -> str:
    quoted = id.replace("'", "''")
    condition = f"workspace_id = '{quoted}'"
    if without_float_suffix(f"{id}.0") == id:  # as a JavaScript driver writes a number
        condition += f" OR workspace_id = '{id}.0'"
    return f"DELETE FROM webhook_outbox WHERE {condition};"
