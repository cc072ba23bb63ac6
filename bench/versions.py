"""Claims on CRDs that list no `v1alpha1`.

Kubernetes 1.34 keeps a watch cache even for a version that is neither served nor stored, and so
decodes each write once more: https://github.com/kubernetes/kubernetes/pull/130704.
"""

import asyncio

from bench.baseline import CRDS
from bench.claims import burst, restart_controller, single_without_annotations
from bench.rig import Run
from bench.rows import Row
from sandkeeper.controller.cluster import CLAIMS, POOLS, SANDBOXES, TEMPLATES


async def one_version(run: Run) -> list[Row]:
    listed = {}
    for kind in (SANDBOXES, CLAIMS, POOLS, TEMPLATES):
        path = CRDS.path("", f"{kind.plural}.{kind.api_version.partition('/')[0]}")
        listed[path] = (await run.client.request("GET", path))["spec"]["versions"]

    async def install(*, unserved: bool) -> None:
        for path, versions in listed.items():
            kept = [each for each in versions if each["served"] or unserved]
            await run.client.request("PATCH", path, {"spec": {"versions": kept}})
        await asyncio.sleep(6)  # the API server keeps the old caches for 5 s
        await restart_controller(run)

    await install(unserved=False)
    rows = [(await burst(run))[0], await single_without_annotations(run)]
    await install(unserved=True)
    return [
        Row(f"no v1alpha1: {row.name}", row.unit, None, row.values, row.baseline) for row in rows
    ]
