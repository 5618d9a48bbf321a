"""Creating, showing, changing and deleting endpoints."""

import secrets
from collections.abc import Sequence
from itertools import islice

import msgspec
import structlog
from msgspec import UNSET, UnsetType

from dispatcher.clock import format_time
from dispatcher.egress import parse_url
from dispatcher.engine.engine import Engine
from dispatcher.engine.lane import FIRST_WIDTH, Lane
from dispatcher.engine.matching import Filter
from dispatcher.errors import Conflict, Invalid, UrlRefused
from dispatcher.manage import requests, settings, views
from dispatcher.manage.access import Access, Caller, valid_workspace_id
from dispatcher.model import REPLAYING, SCHEDULED, Endpoint, EndpointStatus, Standing
from dispatcher.outbox import reads
from dispatcher.store import endpoints, history, queue, replays, workspaces
from dispatcher.store.sql import Db

log = structlog.get_logger()

_DISABLED_ON_REQUEST = "It was disabled on request."
_PRIVATE_HINT = (
    "The daemon's log names the address. If that receiver is yours, add it to network.allow "
    "(or network.allow_for, for one workspace), and see that network.deny does not cover it."
)


class Endpoints:
    def __init__(self, engine: Engine, access: Access) -> None:
        self._engine, self._directory, self._access = engine, engine.directory, access

    async def find(
        self, caller: Caller, query: requests.EndpointQuery
    ) -> views.Page[views.Webhook]:
        workspace_id, position = caller.scope(query.workspace_id), query.position(1)
        directory = self._directory
        lanes = directory.lanes_of(workspace_id) if workspace_id else directory.lanes.values()
        older = (x for x in reversed(lanes) if position is None or x.endpoint.key < position[0])
        page = list(islice(filter(caller.sees_lane, older), query.limit + 1))
        following = str(page[-2].endpoint.key) if len(page) > query.limit else None
        return views.Page(items=await self.describe(page[: query.limit]), next=following)

    async def get(self, caller: Caller, id: str) -> views.Webhook:
        return (await self.describe([self._access.lane(caller, id)]))[0]

    async def recent_results(
        self, caller: Caller, ids: Sequence[str], count: int
    ) -> dict[str, list[bool]]:
        keys = [self._access.lane(caller, id).endpoint.key for id in ids]
        results = await self._engine.store.read(history.recent_results, keys, count)
        return {id: results[key] for id, key in zip(ids, keys, strict=True)}

    async def create(self, caller: Caller, request: requests.NewEndpoint) -> views.SavedEndpoint:
        draft = self.draft(caller, request)
        self.require_room(draft)
        erased_before = self._directory.tombstone(draft.workspace_id)
        await self.check_url(caller, draft)
        if self._directory.tombstone(draft.workspace_id) is not erased_before:
            raise Conflict("this workspace has just been erased", code="workspace_erasing")
        return await self.saved(await self.add(draft, request), show_secret=True)

    def draft(self, caller: Caller, request: requests.NewEndpoint) -> Endpoint:
        asked = None if request.workspace_id is None else valid_workspace_id(request.workspace_id)
        if (workspace_id := caller.scope(asked)) is None:
            raise Invalid("workspaceId is required", field="workspaceId")
        blank = Endpoint(
            id=f"wh_{secrets.token_hex(10)}",
            workspace_id=workspace_id,
            url="",
            profile=self._engine.config.delivery.profile,
            secret="",
            created_at=0,
        )
        return settings.changed(blank, request, caller, self._engine.profiles)

    async def check_url(self, caller: Caller, endpoint: Endpoint) -> None:
        self._access.spend(caller)
        try:
            await self._engine.egress.check(parse_url(endpoint.url), endpoint.workspace_id)
        except UrlRefused as refusal:
            ids = {"workspace": endpoint.workspace_id, "code": refusal.code}
            log.warning("url refused", hint=refusal.hint, **ids)
            if refusal.code == "url_private_address":
                refusal.hint = _PRIVATE_HINT  # an app may pass the whole answer on to a customer
            raise

    def require_room(self, draft: Endpoint, planned: int = 0) -> None:
        self._require_unique(draft)
        tombstone = self._directory.tombstone(draft.workspace_id)
        if tombstone is not None and tombstone.purging is not None:
            raise Conflict("this workspace is being erased", code="workspace_erasing")
        limit = self._directory.endpoint_limit(draft.workspace_id)
        if len(self._directory.own_lanes(draft.workspace_id)) + planned >= limit:
            raise Conflict(
                f"this workspace has reached its limit of {limit} endpoints",
                code="endpoint_limit",
                hint="Raise it with `dispatcher workspace set`, or limits.endpoints_per_workspace.",
            )

    async def add(self, draft: Endpoint, request: requests.NewEndpoint) -> Lane:
        engine, status = self._engine, request.status or "active"
        standing = Standing(0, status, _DISABLED_ON_REQUEST if status == "disabled" else None)
        async with self._directory.changing:
            self.require_room(draft)
            after_seq = await engine.tail.query(reads.last_number_given)
            now = engine.clock.wall()
            draft = msgspec.structs.replace(draft, after_seq=after_seq, created_at=now)
            tombstone = self._directory.tombstone(draft.workspace_id)

            def write(db: Db) -> Endpoint:
                if tombstone is not None:
                    workspaces.reopen(db, tombstone.digest)
                return endpoints.add(db, draft, standing)

            lane = self._directory.add(await engine.store.write_synced(write), standing)
            if tombstone is not None:
                tombstone.reopened = True
        _log("endpoint created", lane)
        return lane

    async def update(
        self, caller: Caller, id: str, changes: requests.EndpointChanges
    ) -> views.SavedEndpoint:
        lane, profiles = self._access.lane(caller, id), self._engine.profiles
        preview = settings.changed(lane.endpoint, changes, caller, profiles)
        if preview.url != lane.endpoint.url:
            await self.check_url(caller, preview)
        async with self._directory.changing:
            lane = self._access.lane(caller, id)
            wanted = settings.changed(lane.endpoint, changes, caller, profiles)
            made_secret = changes.secret is UNSET and wanted.secret != lane.endpoint.secret
            await self._replace(lane, wanted)
        if changes.status is not UNSET and changes.status != lane.standing.status:
            await self._set_status(lane, changes.status)
        return await self.saved(lane, show_secret=made_secret)

    async def rotate(
        self, caller: Caller, id: str, request: requests.Rotation
    ) -> views.SavedEndpoint:
        async with self._directory.changing:
            lane = self._access.lane(caller, id)
            grace: int = lane.profile.rotation_grace
            if request.grace_seconds is not None:
                grace = min(grace, request.grace_seconds * 1000)
            rotated = msgspec.structs.replace(
                lane.endpoint,
                secret=lane.profile.new_secret(),
                old_secret=lane.endpoint.secret if grace else None,
                old_secret_until=self._engine.timeline.now() + grace if grace else None,
            )
            await self._replace(lane, rotated)
        return await self.saved(lane, show_secret=True)

    async def resume(self, caller: Caller, id: str) -> views.Webhook:
        lane = self._access.lane(caller, id)
        await self._set_status(lane, "active")
        return (await self.describe([lane]))[0]

    async def delete(self, caller: Caller, id: str) -> None:
        async with self._directory.changing:
            lane = self._access.lane(caller, id)
            await self._engine.store.write_synced(endpoints.remove, lane.endpoint.key)
            self.drop(lane)

    def drop(self, lane: Lane) -> None:
        """Forget an endpoint that the store no longer has."""
        self._directory.remove(lane)
        self._engine.scheduler.forget(lane)
        self._engine.chores["purge"].wake()
        _log("endpoint deleted", lane)

    async def describe(self, lanes: Sequence[Lane]) -> list[views.Webhook]:
        keys = [lane.endpoint.key for lane in lanes]
        counts, latest = await self._engine.store.read(
            lambda db: (queue.backlog(db, keys), replays.of(db, keys))
        )
        return [
            self._view(lane, counts.get(key, [0, 0, 0, 0]), latest.get(key))
            for key, lane in zip(keys, lanes, strict=True)
        ]

    async def saved(self, lane: Lane, *, show_secret: bool) -> views.SavedEndpoint:
        endpoint, secret = lane.endpoint, shared_secret(lane) if show_secret else UNSET
        (view,) = await self.describe([lane])
        return views.SavedEndpoint(
            **msgspec.structs.asdict(view),
            secret=secret,
            warnings=settings.typo_warnings(endpoint, self._engine.config.catalogue),
        )

    def _require_unique(self, endpoint: Endpoint) -> None:
        if endpoint.external_id is not None and any(
            lane.endpoint.external_id == endpoint.external_id and lane.endpoint.id != endpoint.id
            for lane in self._directory.own_lanes(endpoint.workspace_id)
        ):
            message = "externalId is already used by another endpoint of this workspace"
            raise Conflict(message, code="external_id_taken")

    async def _replace(self, lane: Lane, endpoint: Endpoint) -> None:
        if endpoint == lane.endpoint and Filter(endpoint) == Filter(lane.endpoint):  # 1 == True
            return
        if not lane.standing.quarantined:
            self._require_unique(endpoint)
        await self._engine.store.write_synced(endpoints.update, endpoint)
        if endpoint.url != lane.endpoint.url:
            lane.width, lane.standing.quiet_until = FIRST_WIDTH, 0
            self._engine.recorder.touch(lane)
        self._directory.configure(lane, endpoint)
        self._engine.scheduler.reload(lane)
        _log("endpoint changed", lane)

    async def _set_status(self, lane: Lane, status: EndpointStatus) -> None:
        standing = lane.standing
        if status == "active":
            self._require_unique(lane.endpoint)  # its externalId was free during a quarantine
            standing.quarantined = False
            standing.failures, standing.failing_since, standing.quiet_until = 0, None, 0
        standing.status = status
        if not standing.quarantined:
            standing.reason = _DISABLED_ON_REQUEST if status == "disabled" else None
        self._engine.recorder.touch(lane)
        self._engine.scheduler.reload(lane)
        await self._engine.recorder.flush_synced()
        _log(f"endpoint {'resumed' if status == 'active' else status}", lane)

    def _view(self, lane: Lane, counts: list[int], replay: replays.Replay | None) -> views.Webhook:
        endpoint, standing, timeline = lane.endpoint, lane.standing, self._engine.timeline
        overlap_end = endpoint.old_secret_until or 0
        return views.Webhook(
            id=endpoint.id,
            workspace_id=endpoint.workspace_id,
            url=endpoint.url,
            description=endpoint.description,
            events=list(endpoint.events),
            filter=endpoint.filter,
            header_names=list(endpoint.headers),
            ordered=endpoint.ordered,
            rate_per_minute=endpoint.rate_per_minute,
            concurrency=endpoint.concurrency,
            profile=endpoint.profile,
            public_key=lane.profile.public_key(endpoint.secret),
            old_secret_expires_at=(
                format_time(timeline.as_wall(overlap_end)) if overlap_end > timeline.now() else None
            ),
            api_key_id=endpoint.api_key_id,
            external_id=endpoint.external_id,
            created_at=format_time(endpoint.created_at),
            status=standing.status,
            disabled_reason=standing.reason,
            quarantined=standing.quarantined,
            consecutive_failures=standing.failures,
            last_result=_last_result(standing),
            pending=sum(counts),
            held=held(standing, counts),
            replay=_progress(replay, counts[REPLAYING]) if replay else None,
        )


def shared_secret(lane: Lane) -> str | UnsetType:
    """What the receiver needs. The private half of a key pair is nobody's to hold."""
    secret = lane.endpoint.secret
    return secret if lane.profile.public_key(secret) is None else UNSET


def held(standing: Standing, counts: list[int]) -> int:
    """The deliveries that a resume would let go, of a backlog counted by state."""
    return 0 if standing.status == "active" else sum(counts) - counts[SCHEDULED]


def _last_result(standing: Standing) -> views.LastResult | None:
    if standing.last_at is None:
        return None
    return views.LastResult(
        at=format_time(standing.last_at),
        result="success" if standing.last_error is None else "failure",
        response_code=standing.last_status,
        error=standing.last_error,
    )


def _progress(replay: replays.Replay, remaining: int) -> views.ReplayProgress:
    remaining = min(remaining, replay.queued)  # a cancelled one before it may have some left
    running = replay.searching or remaining
    return views.ReplayProgress(
        status="cancelled" if replay.cancelled else "running" if running else "finished",
        since=format_time(replay.since),
        until=views.time_or_none(replay.until),
        only="failed" if replay.only_failed else None,
        queued=replay.queued,
        remaining=remaining,
        dropped=replay.dropped,
    )


def _log(event: str, lane: Lane) -> None:
    log.info(event, workspace=lane.workspace.id, endpoint=lane.endpoint.id)
