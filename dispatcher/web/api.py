"""The JSON API. On the control socket every caller is the operator; elsewhere a token says who."""

from collections.abc import Awaitable, Callable, Mapping
from functools import cache, partial
from urllib.parse import unquote

import msgspec
import structlog
from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError
from aiohttp.typedefs import Handler
from msgspec import UNSET

from dispatcher import errors
from dispatcher.errors import DispatcherError
from dispatcher.manage import Manager, requests
from dispatcher.manage.access import OPERATOR, Caller
from dispatcher.manage.views import Problem
from dispatcher.web import openapi
from dispatcher.web.routes import Route, route_table

log = structlog.get_logger()

_LARGEST_BODY = 64 << 10
_STATUSES: dict[type[DispatcherError], int] = {
    errors.Invalid: 422,
    errors.Unauthorized: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.RateLimited: 429,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "60"}}


def status_of(error: DispatcherError) -> int:
    if error.code == "invalid_json":
        return 400
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 503)


def api_application(manager: Manager, *, trusted: bool) -> web.Application:
    routes = route_table(manager)
    describe_api = cache(partial(openapi.document, routes))

    async def identify(request: web.Request) -> Caller:
        if trusted:
            return OPERATOR
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        return await manager.access.caller(token.strip() if scheme.lower() == "bearer" else None)

    def handler(answer: Callable[[web.Request, Caller], Awaitable[web.Response]]) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            caller = None
            # The body comes first, or a client could hold it back until its session is revoked.
            await request.read()
            try:
                caller = await identify(request)
                return await answer(request, caller)
            except DispatcherError as error:
                return _refusal(error, caller)

        return handle

    async def serve_document(request: web.Request, caller: Caller) -> web.Response:
        return _json(describe_api())

    app = web.Application(client_max_size=_LARGEST_BODY, middlewares=[_errors_as_json])
    app.router.add_get("/api/openapi.json", handler(serve_document))
    for route in routes:
        path = route.path.replace("{id}", "{id:[^/]+}")  # a workspace's id may hold braces
        app.router.add_route(route.method, path, handler(partial(_call, route)))
    return app


async def _call(route: Route, request: web.Request, caller: Caller) -> web.Response:
    arguments: list[object] = list(request.match_info.values())
    # Checked on every route, since a rotate?graceSeconds=0 must not pass for a success.
    query = requests.from_text_values(_parameters(request), route.query or requests.Request)
    body = requests.from_json(await request.read() or b"{}", route.body or requests.Request)
    arguments += [value for value, kind in ((query, route.query), (body, route.body)) if kind]
    answer = await route.operation(caller, *arguments)
    return web.Response(status=route.status) if answer is None else _json(answer, route.status)


def _parameters(request: web.Request) -> Mapping[str, str]:
    try:
        unquote(request.raw_path, errors="strict").encode()
    except UnicodeError:
        raise errors.Invalid("the path and the query must be UTF-8") from None
    for name in request.query:
        if len(request.query.getall(name)) > 1:
            raise errors.Invalid(f"{name} is given more than once", field=name)
    return request.query


def _refusal(error: DispatcherError, caller: Caller | None) -> web.Response:
    status, to_operator = status_of(error), caller is not None and caller.is_operator
    problem = Problem(
        # The cause of a fault may name files on this machine.
        error=error.message
        if to_operator or status < 500
        else "the service is unavailable for now",
        code=error.code,
        field=getattr(error, "field", None) or UNSET,
        hint=(to_operator and error.hint) or UNSET,
    )
    return _json(problem, status)


@web.middleware
async def _errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    if not request.path.startswith("/api/"):
        return await handler(request)
    try:
        return await handler(request)
    except web.HTTPRequestEntityTooLarge:
        return _json(Problem(error="the body is over 64 KiB", code="body_too_large"), 413)
    except web.HTTPMethodNotAllowed as error:
        response = _json(Problem(error="this route has no such method", code="bad_method"), 405)
        response.headers["Allow"] = error.headers["Allow"]
        return response
    except web.HTTPNotFound:
        return _json(Problem(error="no such route", code="not_found"), 404)
    except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
        return _json(Problem(error="the body could not be read", code="bad_body"), 400)
    except Exception:
        log.exception("an API request failed", method=request.method)
        return _json(Problem(error="the daemon has a bug; see its log", code="internal"), 500)


def _json(value: object, status: int = 200) -> web.Response:
    headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    return web.Response(
        body=msgspec.json.encode(value),
        status=status,
        content_type="application/json",
        headers=headers | _HEADERS.get(status, {}),
    )
