"""The ops port."""

from aiohttp import web

from dispatcher.manage import Manager


def ops_application(manager: Manager) -> web.Application:
    async def healthz(request: web.Request) -> web.Response:
        problems = manager.engine.problems()
        reasons = [problem.message for problem in problems.values()]
        body = {"status": "unhealthy" if problems else "ok", "reasons": reasons}
        return web.json_response(body, status=503 if problems else 200)

    app = web.Application()
    app.router.add_get("/healthz", healthz)
    return app
