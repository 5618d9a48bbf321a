"""Round every answer: the headers that protect it, and a page in place of any error."""

import structlog
from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError
from aiohttp.typedefs import Handler, Middleware

from dispatcher.errors import DispatcherError, NotFound, Unauthorized
from dispatcher.web.api import status_of
from dispatcher.web.portal.forms import problems
from dispatcher.web.portal.portal import Portal

log = structlog.get_logger()

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_HEADINGS = {404: "Not found", 500: "Something went wrong", 503: "Unavailable for now"}
_GONE = "This page does not exist, or what it showed has been deleted."


def guard(portal: Portal) -> Middleware:
    @web.middleware
    async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
        response = await _answer(portal, request, handler)
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    return guarded


async def _answer(portal: Portal, request: web.Request, handler: Handler) -> web.StreamResponse:
    place = request.match_info.get("place")
    try:
        return await handler(request)
    except Unauthorized as error:
        link = "has expired" if error.code == "session_expired" else "is no longer valid"
        heading = "Your session has ended" if place else f"This link {link}"
        return portal.page(
            "signed_out", 401, heading=heading, needs_cookie=error.code == "no_cookie"
        )
    except (NotFound, web.HTTPNotFound):
        status, text = 404, _GONE
    except DispatcherError as error:
        status, (text,) = status_of(error), problems(error).values()
    except web.HTTPMethodNotAllowed:
        status, text = 405, "This address cannot be opened that way. Go back and use its button."
    except web.HTTPRequestEntityTooLarge:
        status, text = 413, "That form was too large. Go back and shorten it."
    except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
        status, text = 400, "That form could not be read. Go back and send it again."
    except Exception:
        log.exception("a portal page failed", method=request.method)
        status, text = 500, "The fault is on our side. Try again in a moment."
    heading = _HEADINGS.get(status, "That did not work")
    home = place and f"{portal.root}/{place}/"
    return portal.page("error", status, heading=heading, text=text, home=home)
