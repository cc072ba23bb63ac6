"""The controller's process: logs, health and metrics, and leading whenever it holds the Lease."""

import asyncio
import gc
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import AsyncExitStack

import structlog
import uvloop
from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from sandkeeper.controller.manager import lead
from sandkeeper.controller.settings import Settings
from sandkeeper.kube.lease import Lease
from sandkeeper.policies.keys import LEASE

log = structlog.get_logger()


def run(settings: Settings, log_level: str) -> None:
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(log_level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    # The cache is large and has no cycles. By default, a claim would often wait for a scan of it.
    gc.freeze()
    gc.set_threshold(20_000, 20, 100)
    uvloop.run(_run(settings))


async def _run(settings: Settings) -> None:
    stopping, stopped = asyncio.Event(), threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    lease = None
    if settings.lease_namespace:
        lease = Lease(settings.kubeconfig, (settings.lease_namespace, LEASE))

    async with AsyncExitStack() as servers:
        await _serve(servers, settings, is_ready=lambda: lease is None or lease.reachable)
        # If the lease's thread dies, the group ends, and the process with it.
        async with asyncio.TaskGroup() as tasks:
            if lease:
                tasks.create_task(asyncio.to_thread(lease.run, stopped.is_set))
            leading = tasks.create_task(
                _lead_in_terms(settings, lambda: lease.term if lease else 1)
            )
            try:
                await stopping.wait()
                leading.cancel()
                await asyncio.wait([leading])
            finally:
                stopped.set()  # only now may the lease pass on


async def _lead_in_terms(settings: Settings, current_term: Callable[[], int | None]) -> None:
    while True:
        if term := current_term():
            await _lead_once(settings, lambda term=term: current_term() == term)  # type: ignore[misc]
        await asyncio.sleep(0.1)


async def _lead_once(settings: Settings, still_leading: Callable[[], bool]) -> None:
    task = asyncio.create_task(lead(settings, still_leading))
    try:
        while still_leading() and not task.done():
            await asyncio.wait([task], timeout=0.5)
    finally:
        task.cancel()
        await asyncio.wait([task])
    if task.cancelled():
        log.warning("lost the lease; standing by")
    else:
        log.error("starting over", exc_info=task.exception())
        await asyncio.sleep(1)
    gc.collect()  # the old caches


async def _serve(servers: AsyncExitStack, settings: Settings, is_ready: Callable[[], bool]) -> None:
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
