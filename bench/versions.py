"""What a burst gains when the CRDs need not list `v1alpha1`."""

import asyncio
from dataclasses import replace

from bench import baseline
from bench.claims import burst, restart_controller
from bench.rig import IN_FLIGHT, Run
from bench.rows import Row
from sandkeeper.api_resources import CLAIMS, POOLS, SANDBOXES, TEMPLATES
from sandkeeper.dev.cluster import Settings, temporary_cluster
from sandkeeper.kube.client import Client
from sandkeeper.policies.objects import Obj
from sandkeeper.takeover.old_version import UNSERVED


async def one_version(run: Run) -> list[Row]:
    two, one = await _burst_with(run, [UNSERVED]), await _burst_with(run, [])
    subject = f"{one.name}, against CRDs that also list v1alpha1"
    return [Row(subject, one.unit, None, one.values, two.values)]


async def _burst_with(run: Run, added: list[Obj]) -> Row:
    # A cluster for each side, since bursts are slower on one that has been used.
    with temporary_cluster(Settings(audit=False)) as cluster:
        async with (
            Client(str(cluster.kubeconfig), max_in_flight=IN_FLIGHT) as client,
            baseline.installed(client),
        ):
            for kind in (SANDBOXES, CLAIMS, POOLS, TEMPLATES):
                path = baseline.CRDS.path("", f"{kind.plural}.{kind.api_version.partition('/')[0]}")
                versions = (await client.request("GET", path))["spec"]["versions"]
                await client.request("PATCH", path, {"spec": {"versions": versions + added}})
            await asyncio.sleep(6)  # the API server keeps the old caches for 5 s
            own = replace(run, client=client, cluster=cluster)
            await restart_controller(own)
            return (await burst(own))[0]
