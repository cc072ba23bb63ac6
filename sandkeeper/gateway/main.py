"""The gateway's process: its parts, its probes, and the order in which it starts and stops."""

import asyncio
import gc
import logging
import resource
import signal
import sys
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path

import structlog
import uvloop
from aiohttp import web
from aiohttp.http import HttpProcessingError
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from sandkeeper.gateway import config, connections
from sandkeeper.gateway.activity import Activity
from sandkeeper.gateway.cluster import CachedCluster
from sandkeeper.gateway.crowding import Crowding
from sandkeeper.gateway.decisions import Decisions
from sandkeeper.gateway.holding import Holding
from sandkeeper.gateway.linking import Linking
from sandkeeper.gateway.nginx import Nginx
from sandkeeper.gateway.peers import Peers
from sandkeeper.gateway.relays import Relays
from sandkeeper.gateway.reviews import Reviews
from sandkeeper.gateway.routes import Routes
from sandkeeper.gateway.settings import Settings
from sandkeeper.kube.client import Client

log = structlog.get_logger()
_MAX_IN_FLIGHT = 32
_LONGEST_HEADER = 65536  # more than nginx lets through


def run(settings: Settings) -> int:
    """Return the exit code."""
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer(),
        ],
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    logging.getLogger("aiohttp.server").addFilter(_quotes_no_request)
    # Each held request is an open file, here and in nginx.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    gc.freeze()
    gc.set_threshold(20_000, 20, 100)  # a request would often wait while the cache is scanned
    settings.work_dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=settings.work_dir.resolve()) as folder:
        Path(folder, "routes").mkdir()
        Path(folder, "nowhere").touch()
        return uvloop.run(_run(settings, Path(folder)))


def _quotes_no_request(record: logging.LogRecord) -> bool:
    """The error of a request that cannot be parsed has the header's value, which may be a token."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


async def _run(settings: Settings, folder: Path) -> int:
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    async with AsyncExitStack() as stack:
        client = Client(settings.kubeconfig, max_in_flight=_MAX_IN_FLIGHT)
        cluster = CachedCluster(await stack.enter_async_context(client), settings)
        activity, routes = Activity(cluster), Routes(cluster, folder / "routes")
        crowding = Crowding(cluster, settings.max_open)
        holding = Holding(cluster, routes, activity, crowding, settings.max_held)
        nginx = Nginx(settings, folder, activity.used)
        peers, reviews = Peers(client, settings.peers), Reviews(client)
        cluster.watches += peers.watches
        decisions = Decisions(settings, cluster, peers, reviews, holding, activity, Relays(folder))
        linking = Linking(settings, cluster, reviews)

        def answer(asked: web.BaseRequest) -> Awaitable[web.Response]:
            return (linking if asked.path == "/links" else decisions).answer(asked)

        def is_ready() -> bool:
            return cluster.is_current() and nginx.is_listening and not stopping.is_set()

        await _serve_probes(stack, settings, is_ready)
        await _serve_nginx(stack, answer, folder)
        # If any of these tasks fails, the group ends, and the process with it.
        async with asyncio.TaskGroup() as tasks:
            loops = [tasks.create_task(watch.run()) for watch in cluster.watches]
            loops += [tasks.create_task(activity.run()), tasks.create_task(crowding.run())]
            code = await _proxy(settings, cluster, nginx, stopping)
            for task in loops:
                task.cancel()
    return code


async def _proxy(
    settings: Settings, cluster: CachedCluster, nginx: Nginx, stopping: asyncio.Event
) -> int:
    """Run nginx from when the caches are filled until it has drained."""
    stop = asyncio.create_task(stopping.wait())
    synced = asyncio.create_task(cluster.synced())
    await asyncio.wait([stop, synced], return_when=asyncio.FIRST_COMPLETED)
    if stop.done():
        return 0
    running = asyncio.create_task(nginx.run())
    log.info("serving")
    await asyncio.wait([stop, running], return_when=asyncio.FIRST_COMPLETED)
    if running.done():
        log.error("nginx exited", code=running.result())
        return 1
    log.info("stopping")
    # Nodes and load balancers learn late that the pod is going, and send it requests until then.
    await asyncio.wait([running], timeout=settings.shutdown_delay)
    nginx.drain()
    await running
    return 0


async def _serve_nginx(
    stack: AsyncExitStack,
    answer: Callable[[web.BaseRequest], Awaitable[web.Response]],
    folder: Path,
) -> None:
    server = web.Server(
        answer, handler_cancellation=True, access_log=None, max_field_size=_LONGEST_HEADER
    )
    runner = web.ServerRunner(server, shutdown_timeout=1)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.SockSite(runner, connections.listen(folder / config.SOCKET), backlog=4096).start()


async def _serve_probes(
    stack: AsyncExitStack, settings: Settings, is_ready: Callable[[], bool]
) -> None:
    async def answer(request: web.BaseRequest) -> web.Response:
        if request.path == "/metrics":
            headers = {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
            return web.Response(body=generate_latest(), headers=headers)
        if request.path == "/readyz" and not is_ready():
            return web.Response(status=503, text="starting, stopping, or without the API server")
        if request.path in ("/healthz", "/readyz"):
            return web.Response(text="ok")
        return web.Response(status=404)

    runner = web.ServerRunner(web.Server(answer, access_log=None), shutdown_timeout=1)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    for host, port in (settings.health_address, settings.metrics_address):
        await web.TCPSite(runner, None if host == "::" else host, port).start()
