"""One spell as the leader: fresh caches from a consistent LIST, then the reconcilers."""

import asyncio
from collections.abc import Callable

import structlog
from prometheus_client import REGISTRY

from sandkeeper.controller.cluster import CONFIG_MAPS, World
from sandkeeper.controller.metrics import counters
from sandkeeper.controller.metrics.collector import Census
from sandkeeper.controller.settings import Settings
from sandkeeper.controller.triggers import Reconcilers
from sandkeeper.kube.client import Client, NotFound
from sandkeeper.policies.claims import inputs
from sandkeeper.policies.objects import dig

log = structlog.get_logger()


async def lead(settings: Settings, may_write: Callable[[], bool]) -> None:
    """Run until cancelled. If any part fails, all of it stops, so that none is silently missing."""
    async with Client(
        settings.kubeconfig,
        max_in_flight=settings.max_in_flight,
        qps=settings.qps,
        burst=settings.burst,
        may_write=may_write,
    ) as client:
        world = World(client, settings)
        reconcilers = Reconcilers(world, await _label_domains(client, settings.namespace))
        census = Census(world)
        REGISTRY.register(census)
        counters.WORK_PENDING.set_function(lambda: sum(map(len, reconcilers.queues)))
        try:
            async with asyncio.TaskGroup() as tasks:
                for watch in world.watches:
                    tasks.create_task(watch.run())
                for watch in world.watches:
                    await watch.synced.wait()
                for queue in reconcilers.queues:
                    tasks.create_task(queue.run())
                tasks.create_task(census.keep_sweeping())
                counters.LEADER.set(1)
                log.info("leading", sandboxes=len(world.sandboxes.all()))
        finally:
            counters.LEADER.set(0)
            counters.WORK_PENDING.set_function(lambda: 0)
            REGISTRY.unregister(census)
            await reconcilers.sandboxes.prober.close()


async def _label_domains(client: Client, namespace: str) -> tuple[str, ...]:
    try:
        found = await client.request("GET", CONFIG_MAPS.path(namespace, "agent-sandbox-config"))
    except NotFound:
        found = {}
    return inputs.label_domains(dig(found, "data", "allowed-label-domains", default=""))
