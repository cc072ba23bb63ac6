"""What a claim costs before any controller computes: the baseline, against our requests alone.

The controller is stopped. The benchmark watches as any controller must, and sends prepared
writes, to the product's CRDs and under the controller's ServiceAccount.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from bench.baseline import BASELINE_CLAIMS, BASELINE_SANDBOXES, Baseline, content
from bench.claims import Claim, at_once, restart_controller, spaced, with_pool
from bench.product import fresh_name
from bench.rig import Rig, Run, rig
from bench.rows import Row
from sandkeeper.api_resources import CLAIMS, SANDBOXES
from sandkeeper.kube.client import Client
from sandkeeper.policies import keys
from sandkeeper.policies.objects import Obj, name
from sandkeeper.policies.times import format_precise

_IN_FLIGHT, _WORKERS = 32, 50  # the controller's defaults


class _Case(NamedTuple):
    name: str
    send: Callable[[Claim, list[str]], Awaitable[list[float]]]
    size: int
    percent: int
    fields: Obj
    stamps: bool


class _Replay:
    def __init__(self, as_controller: Rig, baseline: Baseline, tasks: asyncio.TaskGroup) -> None:
        self._rig, self._baseline, self._tasks = as_controller, baseline, tasks
        self._workers = asyncio.Semaphore(_WORKERS)
        self.stamps = True

    async def stock(self, count: int) -> list[str]:
        member, names = self._baseline.member, [fresh_name("member") for _ in range(count)]
        body = content(member)
        body["metadata"]["ownerReferences"] = member["metadata"]["ownerReferences"]

        async def add(member_name: str) -> None:
            await self._rig.create(SANDBOXES, member_name, body)
            await self._rig.patch(SANDBOXES, member_name, {"status": member["status"]}, "/status")

        await asyncio.gather(*map(add, names))
        return names

    def claim_changed(self, old: Obj | None, new: Obj | None) -> None:
        if new and old is None:
            self._tasks.create_task(self._serve_in_turn(new))

    async def _serve_in_turn(self, claim: Obj) -> None:
        async with self._workers:
            await self._serve(claim)

    async def _serve(self, claim: Obj) -> None:
        """Each claim has the name of the member that it gets."""
        patch, called = self._rig.patch, name(claim)
        writes = [patch(SANDBOXES, called, self._baseline.adoption_by(claim))]
        if self.stamps:
            at = format_precise(time.time())
            stamps = {keys.FIRST_OBSERVED_AT: at, keys.SANDBOX_NAME: called}
            writes.append(patch(CLAIMS, called, {"metadata": {"annotations": stamps}}))
        await asyncio.gather(*writes)
        await patch(CLAIMS, called, {"status": self._baseline.claim_status}, "/status", first=True)


async def replay(run: Run) -> list[Row]:
    few, many, ttl = run.count(25), run.count(300), {"ttl": {"seconds": 3600}}
    single = _Case("one at a time, p50", spaced, few, 50, fields={}, stamps=True)
    burst = _Case(f"{many} at once, p90", at_once, many, 90, fields={}, stamps=True)
    cases = [
        single,
        single._replace(name="one at a time, no observability annotations, p50", stamps=False),
        burst,
        burst._replace(name=f"{many} at once, with a ttl and so our webhook, p90", fields=ttl),
        burst._replace(name=f"{many} at once, no observability annotations, p90", stamps=False),
    ]
    rows = [Row(f"requests alone: {case.name}", "ms", None) for case in cases]
    kubeconfig = str(run.local.operator.kubeconfig("controller"))
    async with rig(run) as place, Client(kubeconfig, max_in_flight=_IN_FLIGHT) as client:
        product, baseline = await with_pool(place, 1)
        await place.quiet()
        await asyncio.to_thread(run.local.processes.stop, "controller")
        as_controller = Rig(replace(run, client=client, cluster=None), place.namespace)
        async with asyncio.TaskGroup() as tasks:
            bare = _Replay(as_controller, baseline, tasks)
            await place.watch(SANDBOXES)
            (await place.watch(CLAIMS)).listeners.append(bare.claim_changed)
            for _ in range(run.rounds):
                for row, case in zip(rows, cases, strict=True):
                    theirs, ours = await baseline.stock(case.size), await bare.stock(case.size)
                    bare.stamps = case.stamps
                    await as_controller.quiet()
                    unaided = await case.send(partial(baseline.claim, **case.fields), theirs)
                    await as_controller.quiet()
                    claim = partial(product.claim, pool="bench", **case.fields)
                    row.add_latencies(case.percent, await case.send(claim, ours), unaided)
                    row.samples.clear()
                    for kind in (BASELINE_SANDBOXES, BASELINE_CLAIMS, SANDBOXES, CLAIMS):
                        await place.delete(kind, ours if kind in (SANDBOXES, CLAIMS) else theirs)
        await restart_controller(run)
    return rows
