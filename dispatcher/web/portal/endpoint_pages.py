"""The pages that list, create, edit, rotate and delete endpoints."""

from aiohttp import web

from dispatcher.errors import DispatcherError
from dispatcher.manage import requests, views
from dispatcher.web.api import status_of
from dispatcher.web.portal.forms import EndpointForm, problems
from dispatcher.web.portal.notes import Note
from dispatcher.web.portal.visit import Visit
from dispatcher.wire.snippets import verification_code

_CHARTED_ATTEMPTS = 24


async def endpoint_page(
    visit: Visit, name: str, status: int = 200, **context: object
) -> web.Response:
    """A page about the endpoint in the path."""
    endpoint = await visit.manager.endpoints.get(visit.caller, visit.id)
    profile = visit.manager.engine.profiles[endpoint.profile]
    return visit.page(name, status, endpoint=endpoint, profile=profile, **context)


async def listing(visit: Visit) -> web.Response:
    endpoints, query = visit.manager.endpoints, visit.query(requests.EndpointQuery)
    found = await endpoints.find(visit.caller, query)
    ids = [endpoint.id for endpoint in found.items]
    results = await endpoints.recent_results(visit.caller, ids, _CHARTED_ATTEMPTS)
    return visit.page(
        "list",
        found=found,
        query=query,
        results=results,
        chart_width=_CHARTED_ATTEMPTS,
        quota=await _quota(visit),
    )


async def new(visit: Visit) -> web.Response:
    return visit.page("new", form=EndpointForm(), problems={}, quota=await _quota(visit))


async def create(visit: Visit) -> web.Response:
    form = EndpointForm.sent(visit)

    async def act() -> str:
        request = form.request(requests.NewEndpoint)
        saved = await visit.manager.endpoints.create(visit.caller, request)
        return _show_secret(visit, saved, "Endpoint added. It gets events from now on.")

    try:
        return await visit.once(act)
    except DispatcherError as error:
        quota = await _quota(visit)
        return visit.page("new", status_of(error), form=form, problems=problems(error), quota=quota)


async def edit(visit: Visit) -> web.Response:
    form = EndpointForm.showing(await visit.manager.endpoints.get(visit.caller, visit.id))
    return await endpoint_page(visit, "edit", form=form, problems={})


async def update(visit: Visit) -> web.Response:
    form = EndpointForm.sent(visit)
    try:
        changes = form.request(requests.EndpointChanges)
        saved = await visit.manager.endpoints.update(visit.caller, visit.id, changes)
    except DispatcherError as error:
        status = status_of(error)
        return await endpoint_page(visit, "edit", status, form=form, problems=problems(error))
    return visit.redirect(Note("Changes saved.", warnings=saved.warnings), f"endpoints/{saved.id}")


async def signing(visit: Visit) -> web.Response:
    return await endpoint_page(visit, "signing", verification_code=verification_code)


async def ask_to_rotate(visit: Visit) -> web.Response:
    return await endpoint_page(visit, "rotate")


async def rotate(visit: Visit) -> web.Response:
    async def act() -> str:
        rotation = requests.Rotation(grace_seconds=0 if visit.field("old") == "stop" else None)
        saved = await visit.manager.endpoints.rotate(visit.caller, visit.id, rotation)
        thing = "key" if saved.public_key else "secret"
        old_one = "" if saved.old_secret_expires_at else " The old one has stopped signing."
        return _show_secret(visit, saved, f"The {thing} was rotated.{old_one}")

    return await visit.once(act)


async def ask_to_delete(visit: Visit) -> web.Response:
    return await endpoint_page(visit, "delete")


async def delete(visit: Visit) -> web.Response:
    async def act() -> str:
        await visit.manager.endpoints.delete(visit.caller, visit.id)
        return visit.leave(Note("Endpoint deleted."), "")

    return await visit.once(act)


async def _quota(visit: Visit) -> views.Workspace:
    return await visit.manager.workspaces.get(visit.caller, visit.workspace_id)


def _show_secret(visit: Visit, saved: views.SavedEndpoint, text: str) -> str:
    note = Note(text, warnings=saved.warnings, secret=saved.secret or None)
    return visit.leave(note, f"endpoints/{saved.id}/signing")
