"""Moving existing endpoints in. Running an import again changes nothing."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from msgspec import UNSET

from dispatcher.engine.engine import Engine
from dispatcher.engine.matching import Filter
from dispatcher.errors import DispatcherError
from dispatcher.manage import requests, settings, views
from dispatcher.manage.access import Caller
from dispatcher.manage.endpoints import Endpoints, shared_secret
from dispatcher.model import Endpoint

Line = tuple[requests.NewEndpoint, Endpoint]
Plan = defaultdict[str, list[Endpoint]]  # what a dry run would have made so far, by workspace

_DRY_RUNS_AT_ONCE = 4


class Importer:
    def __init__(self, engine: Engine, endpoints: Endpoints) -> None:
        self._engine, self._endpoints = engine, endpoints
        self._plan_of_run = lru_cache(_DRY_RUNS_AT_ONCE)(lambda run: Plan(list))
        self._applying = asyncio.Lock()  # or two runs of one file would each find no twin

    async def run(self, caller: Caller, request: requests.Import) -> views.ImportResults:
        """Even a fault only refuses its line, since the answer holds the earlier ones' secrets."""
        caller.require_operator("import endpoints")
        plan = None
        if request.dry_run:
            plan = Plan(list) if request.run is None else self._plan_of_run(request.run)
        checks = [asyncio.ensure_future(self._check(caller, line)) for line in request.lines]
        await asyncio.gather(*checks, return_exceptions=True)
        async with self._applying:
            return views.ImportResults(items=[await self._result(x, plan) for x in checks])

    async def _result(self, check: asyncio.Future[Line], plan: Plan | None) -> views.ImportResult:
        try:
            return await self._apply(*check.result(), plan)
        except DispatcherError as error:
            return views.ImportResult(
                result="refused", error=error.message, code=error.code, hint=error.hint
            )

    async def _check(self, caller: Caller, line: str) -> Line:
        request = requests.from_json(line, requests.NewEndpoint, strict=False)
        draft = self._endpoints.draft(caller, request)
        if _twin(draft, self._existing(draft)) is None:
            await self._endpoints.check_url(caller, draft)
        return request, draft

    async def _apply(
        self, request: requests.NewEndpoint, draft: Endpoint, plan: Plan | None
    ) -> views.ImportResult:
        if twin := _twin(draft, self._existing(draft)):
            return views.ImportResult(
                result="exists", id=twin.id, warnings=_unapplied(request, twin)
            )
        warnings = settings.typo_warnings(draft, self._engine.config.catalogue)
        if plan is None:
            lane = await self._endpoints.add(draft, request)
            made = shared_secret(lane) if request.secret is UNSET else UNSET
            return views.ImportResult(result="created", id=draft.id, secret=made, warnings=warnings)
        planned = plan[draft.workspace_id]
        if _twin(draft, planned):
            return views.ImportResult(result="exists")
        self._endpoints.require_room(draft, len(planned))
        planned.append(draft)
        return views.ImportResult(result="would_create", warnings=warnings)

    def _existing(self, draft: Endpoint) -> Iterable[Endpoint]:
        return (lane.endpoint for lane in self._engine.directory.own_lanes(draft.workspace_id))


def _twin(draft: Endpoint, others: Iterable[Endpoint]) -> Endpoint | None:
    """The same endpoint by ``externalId``, or without one by what it gets and where."""

    def is_same(other: Endpoint) -> bool:
        if draft.external_id is not None:
            return other.external_id == draft.external_id
        same_events = set(other.events) == set(draft.events)
        return other.url == draft.url and same_events and Filter(other) == Filter(draft)

    return next(filter(is_same, others), None)


def _unapplied(request: requests.NewEndpoint, twin: Endpoint) -> list[str]:
    """A customer may have moved or rotated under the old sender since the first import."""
    differs = {
        "url": request.url.strip() != twin.url,
        "secret": request.secret not in (UNSET, twin.secret),
    }
    return [f"The endpoint has another {name}, and keeps it." for name in differs if differs[name]]
