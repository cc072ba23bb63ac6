"""The controller's process: logs, health and metrics, and leading whenever it holds the Lease."""

import asyncio
import gc
import threading
from contextlib import AsyncExitStack

import structlog

from sandkeeper import logs, serving
from sandkeeper.controller.handover import Behind
from sandkeeper.controller.lease import Election, Lease
from sandkeeper.controller.manager import Manager
from sandkeeper.controller.server import serve
from sandkeeper.controller.settings import Settings
from sandkeeper.controller.sync import SyncState
from sandkeeper.policies import instances

log = structlog.get_logger()


def run(settings: Settings, log_level: str) -> None:
    logs.configure(log_level)
    serving.run(lambda stopping: _run(settings, stopping))


async def _run(settings: Settings, stopping: asyncio.Event) -> None:
    election, stopped = Election(), threading.Event()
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
