"""What a burst gains when the CRDs need not list `v1alpha1`."""

import asyncio

from bench.baseline import CRDS
from bench.claims import burst, restart_controller
from bench.rig import Run
from bench.rows import Row
from sandkeeper.controller.cluster import CLAIMS, POOLS, SANDBOXES, TEMPLATES
from sandkeeper.takeover.old_version import UNSERVED


async def one_version(run: Run) -> list[Row]:
    listed = {}
    for kind in (SANDBOXES, CLAIMS, POOLS, TEMPLATES):
        path = CRDS.path("", f"{kind.plural}.{kind.api_version.partition('/')[0]}")
        listed[path] = (await run.client.request("GET", path))["spec"]["versions"]

    async def burst_with(added: list[object]) -> Row:
        for path, versions in listed.items():
            await run.client.request("PATCH", path, {"spec": {"versions": versions + added}})
        await asyncio.sleep(6)  # the API server keeps the old caches for 5 s
        await restart_controller(run)
        return (await burst(run))[0]

    two, one = await burst_with([UNSERVED]), await burst_with([])
    subject = f"{one.name}, against CRDs that also list v1alpha1"
    return [Row(subject, one.unit, None, one.values, two.values)]
