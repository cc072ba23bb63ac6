"""The controller's two ports: metrics and health."""

from collections.abc import Callable
from contextlib import AsyncExitStack

import structlog

from sandkeeper import serving
from sandkeeper.controller.settings import Settings
from sandkeeper.kube import request_metrics

log = structlog.get_logger()


async def serve(servers: AsyncExitStack, settings: Settings, is_ready: Callable[[], bool]) -> None:
    tls = None
    if settings.metrics_address and settings.metrics_tls:
        # Imported only here, since it loads the cryptography package.
        from sandkeeper.controller.metrics.tls import server_context

        tls = server_context(settings.metrics_tls)
    if settings.metrics_address and settings.request_metrics:
        request_metrics.enable()
    health = serving.health_pages(is_ready, "it cannot reach or follow the API server")

    for flag, address, pages, context in (
        ("--metrics-bind-address", settings.metrics_address, serving.metrics_page(), tls),
        ("--health-probe-bind-address", settings.health_address, health, None),
    ):
        try:
            if address:
                await serving.serve(servers, pages, *address, context)
        except OSError as error:
            # A second replica on one machine finds the port taken, and can work without it. In a
            # pod, the missing health port fails the probes.
            log.error("not listening; choose another address", flag=flag, error=str(error))
