"""The ops port. It asks for no token, so it shows no URL, secret, payload or customer's name."""

import msgspec
from aiohttp import web

from dispatcher.manage import Manager
from dispatcher.manage.access import OPERATOR
from dispatcher.web.metrics import CONTENT_TYPE, Metrics


def ops_application(manager: Manager) -> web.Application:
    monitor, metrics = manager.monitor, Metrics(manager.engine.stats)

    async def serve_health(request: web.Request) -> web.Response:
        faults = monitor.faults()
        body = {
            "status": "unhealthy" if faults else "ok",
            "reasons": [each.message for each in faults],
            "problems": faults,
            "trim": monitor.trim_point(),
        }
        return _uncached(msgspec.json.encode(body), "application/json", 503 if faults else 200)

    async def serve_metrics(request: web.Request) -> web.Response:
        return _uncached(metrics.render(await monitor.status(OPERATOR)), CONTENT_TYPE)

    app = web.Application()
    app.router.add_get("/healthz", serve_health)
    app.router.add_get("/metrics", serve_metrics)
    return app


def _uncached(body: bytes, content_type: str, status: int = 200) -> web.Response:
    headers = {"Content-Type": content_type, "Cache-Control": "no-store"}
    return web.Response(body=body, status=status, headers=headers)
