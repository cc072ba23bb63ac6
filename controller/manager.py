"""The leader fills new caches from a consistent LIST, then starts the reconcilers."""

import asyncio
from collections.abc import Callable

import structlog
from prometheus_client import REGISTRY

from sandkeeper.controller.cluster import CONFIG_MAPS, CachedCluster
from sandkeeper.controller.metrics import counters as metrics
from sandkeeper.controller.metrics.collector import MetricsCollector
from sandkeeper.controller.settings import Settings
from sandkeeper.controller.sync import SyncState
from sandkeeper.controller.triggers import Reconcilers
from sandkeeper.kube.client import Client
from sandkeeper.kube.errors import NotFound
from sandkeeper.policies.claims import inputs
from sandkeeper.policies.objects import dig

log = structlog.get_logger()


async def lead(settings: Settings, sync: SyncState, may_write: Callable[[], bool]) -> None:
    """Run until cancelled. If any part fails, all of it stops, so that none is silently missing."""
    async with Client(
        settings.kubeconfig,
        max_in_flight=settings.max_in_flight,
        qps=settings.qps,
        burst=settings.burst,
        may_write=may_write,
    ) as client:
        cluster = CachedCluster(client, settings)
        reconcilers = Reconcilers(cluster, await _label_domains(client, settings.namespace))
        collector = MetricsCollector(cluster)
        REGISTRY.register(collector)
        metrics.WORK_PENDING.set_function(lambda: sum(map(len, reconcilers.queues)))
        try:
            async with asyncio.TaskGroup() as tasks:
                for watch in cluster.watches:
                    tasks.create_task(watch.run())
                for watch in cluster.watches:
                    await watch.synced.wait()
                sync.following(cluster.watches)
                cluster.scheduler.start()
                tasks.create_task(collector.run(sync.last_led_at()))
                metrics.LEADER.set(1)
                log.info("leading", sandboxes=len(cluster.sandboxes.all()))
        finally:
            cluster.scheduler.stop()
            for queue in reconcilers.queues:
                queue.stop()
            metrics.LEADER.set(0)
            metrics.WORK_PENDING.set_function(lambda: 0)
            REGISTRY.unregister(collector)
            reconcilers.sandboxes.setups.close()
            await reconcilers.sandboxes.prober.close()


async def _label_domains(client: Client, namespace: str) -> tuple[str, ...]:
    try:
        found = await client.request("GET", CONFIG_MAPS.path(namespace, "agent-sandbox-config"))
    except NotFound:
        found = {}
    return inputs.label_domains(dig(found, "data", "allowed-label-domains", default=""))
