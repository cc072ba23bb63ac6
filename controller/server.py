"""The controller's two ports: metrics and health."""

from collections.abc import Callable
from contextlib import AsyncExitStack

import structlog
from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from sandkeeper.controller.settings import Settings
from sandkeeper.kube import request_metrics

log = structlog.get_logger()


async def serve(servers: AsyncExitStack, settings: Settings, is_ready: Callable[[], bool]) -> None:
    """Listen on the event loop that does the work, so a blocked loop fails the liveness probe."""

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(
            body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
        )

    async def health(request: web.Request) -> web.Response:
        if request.path == "/readyz" and not is_ready():
            return web.Response(status=503, text="it cannot reach or follow the API server")
        return web.Response(text="ok")

    tls = None
    if settings.metrics_address and settings.metrics_tls:
        # Imported only here, since it loads the cryptography package.
        from sandkeeper.controller.metrics.tls import server_context

        tls = server_context(settings.metrics_tls)
    if settings.metrics_address and settings.request_metrics:
        request_metrics.enable()
    probes = [web.get("/healthz", health), web.get("/readyz", health)]

    for flag, address, routes, context in (
        ("--metrics-bind-address", settings.metrics_address, [web.get("/metrics", metrics)], tls),
        ("--health-probe-bind-address", settings.health_address, probes, None),
    ):
        if address is None:
            continue
        app = web.Application()
        app.add_routes(routes)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        servers.push_async_callback(runner.cleanup)
        try:
            await web.TCPSite(runner, *address, ssl_context=context).start()
        except OSError as error:
            # A second replica on one machine finds the port taken, and can work without it. In a
            # pod, the missing health port fails the probes.
            log.error("not listening; choose another address", flag=flag, error=str(error))
