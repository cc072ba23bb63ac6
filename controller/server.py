"""The controller's two ports: metrics and health."""

from collections.abc import Callable
from contextlib import AsyncExitStack

import structlog
from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from sandkeeper.controller.settings import Settings

log = structlog.get_logger()


async def serve(servers: AsyncExitStack, settings: Settings, is_ready: Callable[[], bool]) -> None:
    """Served by the loop that does the work, so that a blocked loop fails its liveness probe."""

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(
            body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
        )

    async def health(request: web.Request) -> web.Response:
        if request.path == "/readyz" and not is_ready():
            return web.Response(status=503, text="the Lease has not been reached")
        return web.Response(text="ok")

    for flag, address, routes in (
        ("--metrics-bind-address", settings.metrics_address, [web.get("/metrics", metrics)]),
        (
            "--health-probe-bind-address",
            settings.health_address,
            [web.get("/healthz", health), web.get("/readyz", health)],
        ),
    ):
        if address is None:
            continue
        app = web.Application()
        app.add_routes(routes)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        servers.push_async_callback(runner.cleanup)
        try:
            await web.TCPSite(runner, *address).start()
        except OSError as error:
            # As for a second replica on one machine. In a pod, the probes then fail.
            log.error("not listening; choose another address", flag=flag, error=str(error))
