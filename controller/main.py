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

from sandkeeper.controller.manager import lead
from sandkeeper.controller.server import serve
from sandkeeper.controller.settings import Settings
from sandkeeper.controller.sync import SyncState
from sandkeeper.kube.lease import Lease
from sandkeeper.policies.keys import LEASE

log = structlog.get_logger()


def run(settings: Settings, log_level: str) -> None:
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(log_level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    # Collect garbage seldom. The cache is large and has no cycles, and with the default settings a
    # claim would often wait while the collector scans it.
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
    sync = SyncState(lease)

    async with AsyncExitStack() as servers:
        await serve(
            servers,
            settings,
            is_ready=lambda: (lease is None or lease.reachable) and sync.is_ready(),
        )
        # If the lease's thread dies, the group ends, and the process with it.
        async with asyncio.TaskGroup() as tasks:
            if lease:
                tasks.create_task(asyncio.to_thread(lease.run, stopped.is_set))
            leading = tasks.create_task(
                _lead_in_terms(settings, sync, lambda: lease.term if lease else 1)
            )
            try:
                await stopping.wait()
                leading.cancel()
                await asyncio.wait([leading])
            finally:
                stopped.set()  # the Lease may pass on only once we have stopped writing


async def _lead_in_terms(
    settings: Settings, sync: SyncState, current_term: Callable[[], int | None]
) -> None:
    while True:
        if term := current_term():
            await _lead_once(settings, sync, lambda term=term: current_term() == term)  # type: ignore[misc]
        else:
            sync.following(())
        await asyncio.sleep(0.1)


async def _lead_once(
    settings: Settings, sync: SyncState, still_leading: Callable[[], bool]
) -> None:
    sync.starting()
    task = asyncio.create_task(lead(settings, sync, still_leading))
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
