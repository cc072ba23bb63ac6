"""The controller's process: logs, health and metrics, and leading whenever it holds the Lease."""

import asyncio
import gc
import signal
import sys
import threading
from contextlib import AsyncExitStack

import structlog
import uvloop

from sandkeeper.controller.handover import Behind
from sandkeeper.controller.manager import Manager
from sandkeeper.controller.server import serve
from sandkeeper.controller.settings import Settings
from sandkeeper.controller.sync import SyncState
from sandkeeper.kube.lease import Election, Lease
from sandkeeper.policies import instances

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
        cache_logger_on_first_use=True,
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
    election = Election()
    if settings.lease_namespace:
        key = settings.lease_namespace, instances.lease(settings.instance)
        election = Lease(settings.kubeconfig, key)
    sync = SyncState(election)

    async with AsyncExitStack() as servers:
        await serve(servers, settings, sync.is_ready)
        # If the lease's thread dies, the group ends, and the process with it.
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(asyncio.to_thread(election.run, stopped.is_set))
            managing = tasks.create_task(_manage(settings, election, sync))
            try:
                await stopping.wait()
                managing.cancel()
                await asyncio.wait([managing])
            finally:
                stopped.set()  # the Lease may pass on only once we have stopped writing


async def _manage(settings: Settings, election: Election, sync: SyncState) -> None:
    # Caches that are listed after the Lease is won need no catching up, so try for it first.
    while not election.reachable:
        await asyncio.sleep(0.02)
    while True:
        sync.starting()
        gc.collect()  # the old caches, which `sync` held until now
        await _run_manager(Manager(settings, election, sync))


async def _run_manager(manager: Manager) -> None:
    task = asyncio.create_task(manager.run())
    try:
        while not manager.has_lost and not task.done():
            await asyncio.wait([task], timeout=0.5)
    except asyncio.CancelledError:
        await manager.hand_over()
        raise
    finally:
        task.cancel()
        await asyncio.wait([task])
    if task.cancelled():
        log.warning("lost the lease; standing by")
    elif isinstance(error := task.exception(), ExceptionGroup) and error.subgroup(Behind):
        log.info("filling the caches anew", cause=str(error.exceptions[0]))
    else:
        log.error("starting over", exc_info=error)
        await asyncio.sleep(1)
