"""The buttons that steer sending. Each goes back to the page it was on, with what happened."""

from collections.abc import Awaitable, Callable

from aiohttp import web

from dispatcher.clock import format_time
from dispatcher.errors import Conflict, DispatcherError, RateLimited, Unavailable
from dispatcher.manage import requests
from dispatcher.web.api import status_of
from dispatcher.web.portal import wording
from dispatcher.web.portal.endpoint_pages import endpoint_page
from dispatcher.web.portal.forms import problems
from dispatcher.web.portal.notes import Note
from dispatcher.web.portal.visit import Page, Visit

Action = Callable[[Visit], Awaitable[Note]]

_TABS = ("deliveries", "signing", "edit")
_DAY = 86_400_000


def _button(section: str) -> Callable[[Action], Page]:
    def as_page(action: Action) -> Page:
        async def page(visit: Visit) -> web.Response:
            try:
                note = await action(visit)
            except (Conflict, RateLimited, Unavailable) as error:
                note = Note(problems(error)["form"], "bad")
            tab = f"/{visit.field('tab')}" if visit.field("tab") in _TABS else ""
            return visit.redirect(note, f"{section}/{visit.id}{tab}")

        return page

    return as_page


@_button("endpoints")
async def test(visit: Visit) -> Note:
    return Note(test=await visit.manager.controls.test(visit.caller, visit.id))


@_button("endpoints")
async def pause(visit: Visit) -> Note:
    paused = requests.EndpointChanges(status="paused")
    await visit.manager.endpoints.update(visit.caller, visit.id, paused)
    return Note("Endpoint paused.", "info")


@_button("endpoints")
async def resume(visit: Visit) -> Note:
    held = (await visit.manager.endpoints.get(visit.caller, visit.id)).held
    await visit.manager.endpoints.resume(visit.caller, visit.id)
    released = wording.count(held, "held delivery is", "held deliveries are")
    return Note(f"Endpoint resumed. {released} back in the queue." if held else "Endpoint resumed.")


@_button("endpoints")
async def retry(visit: Visit) -> Note:
    await visit.manager.controls.retry(visit.caller, visit.id)
    return Note("Deliveries that were waiting for a retry are due now.")


@_button("endpoints")
async def cancel_replay(visit: Visit) -> Note:
    await visit.manager.controls.cancel_replay(visit.caller, visit.id)
    return Note("Replay cancelled. Deliveries that were already tried keep their retries.", "info")


@_button("deliveries")
async def resend(visit: Visit) -> Note:
    delivery = await visit.manager.controls.resend(visit.caller, visit.id)
    if delivery.resend_pending or not delivery.attempt_log:
        return Note("The resend is queued, and goes as soon as the endpoint can take it.", "info")
    attempt = delivery.attempt_log[-1]
    if attempt.error is not None:
        return Note(f"The resend failed. {wording.sentence(attempt.error)}", "bad")
    return Note(f"Resent. The endpoint answered {wording.response(attempt.response_code)}.")


async def ask_to_replay(visit: Visit) -> web.Response:
    since = format_time(visit.portal.clock.wall() - _DAY)[: len("2000-01-01T00:00")]
    form = {"since": since, "until": "", "only": "failed"}
    return await endpoint_page(visit, "replay", form=form, problems={})


async def replay(visit: Visit) -> web.Response:
    form = {name: visit.field(name) for name in ("since", "until", "only")}
    try:
        given = {name: value for name, value in form.items() if value or name == "since"}
        wanted = requests.from_text_values(given, requests.NewReplay)
        await visit.manager.controls.replay(visit.caller, visit.id, wanted)
    except DispatcherError as error:
        status = status_of(error)
        return await endpoint_page(visit, "replay", status, form=form, problems=problems(error))
    return visit.redirect(Note("Replay started."), f"endpoints/{visit.id}/deliveries")
