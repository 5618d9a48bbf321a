"""Moving existing endpoints in. Running an import again changes nothing."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable

from msgspec import UNSET

from dispatcher.engine.engine import Engine
from dispatcher.errors import DispatcherError, Unavailable
from dispatcher.manage import requests, views
from dispatcher.manage.access import Caller
from dispatcher.manage.endpoints import Endpoints
from dispatcher.model import Endpoint

Line = tuple[requests.NewEndpoint, Endpoint]


class Importer:
    def __init__(self, engine: Engine, endpoints: Endpoints) -> None:
        self._engine, self._endpoints = engine, endpoints
        # What the latest dry run would have made so far, by workspace, since it comes in parts.
        self._rehearsed_run: str | None = None
        self._rehearsed: defaultdict[str, list[Endpoint]] = defaultdict(list)

    async def run(self, caller: Caller, request: requests.Import) -> views.ImportResults:
        caller.require_operator("import endpoints")
        if not request.dry_run or request.run is None or request.run != self._rehearsed_run:
            self._rehearsed_run, self._rehearsed = request.run, defaultdict(list)
        rehearsed = self._rehearsed if request.dry_run else None
        checks = [asyncio.ensure_future(self._check(caller, line)) for line in request.lines]
        await asyncio.gather(*checks, return_exceptions=True)
        results = []
        for check in checks:
            try:
                results.append(await self._apply(*check.result(), rehearsed))
            except Unavailable:
                raise
            except DispatcherError as error:
                refusal = {"error": error.message, "code": error.code, "hint": error.hint}
                results.append(views.ImportResult(result="refused", **refusal))  # type: ignore[arg-type]
        return views.ImportResults(items=results)

    async def _check(self, caller: Caller, line: str) -> Line:
        request = requests.from_json(line, requests.NewEndpoint)
        draft = self._endpoints.draft(caller, request)
        if _twin(draft, self._existing(draft)) is None:
            await self._endpoints.check_url(caller, draft)
        return request, draft

    async def _apply(
        self,
        request: requests.NewEndpoint,
        draft: Endpoint,
        rehearsed: defaultdict[str, list[Endpoint]] | None,
    ) -> views.ImportResult:
        if twin := _twin(draft, self._existing(draft)):
            return views.ImportResult(result="exists", id=twin.id)
        if rehearsed is None:
            lane = await self._endpoints.add(draft, request)
            saved = await self._endpoints.saved(lane, show_secret=request.secret is UNSET)
            return views.ImportResult(result="created", id=saved.id, secret=saved.secret)
        planned = rehearsed[draft.workspace_id]
        if _twin(draft, planned):
            return views.ImportResult(result="exists")
        self._endpoints.require_room(draft, len(planned))
        planned.append(draft)
        return views.ImportResult(result="would_create")

    def _existing(self, draft: Endpoint) -> Iterable[Endpoint]:
        return (lane.endpoint for lane in self._engine.directory.lanes_of(draft.workspace_id))


def _twin(draft: Endpoint, others: Iterable[Endpoint]) -> Endpoint | None:
    """The same endpoint by ``externalId``, or without one by what it gets and where."""

    def is_same(other: Endpoint) -> bool:
        if draft.external_id is not None:
            return other.external_id == draft.external_id
        same_events = set(other.events) == set(draft.events) and other.filter == draft.filter
        return other.url == draft.url and same_events

    return next(filter(is_same, others), None)
