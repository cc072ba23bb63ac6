"""Whether a claim costs the controller time in proportion to its size."""

import asyncio

import psutil

from bench.floods import add_claim, add_pool, heartbeat, wide_fields
from bench.product import fresh_name
from bench.rig import Run, rig
from bench.rows import Row
from sandkeeper.api_resources import CLAIMS
from sandkeeper.policies.size import MAX_VALUES

_HEARTBEATS = 20


async def reconcile_sizes(run: Run) -> list[Row]:
    """Each heartbeat brings one reconcile of the claim and one of its Sandbox."""
    most = MAX_VALUES - 100
    controller = psutil.Process(run.local.processes.pid("controller"))
    rows = {
        part: Row(f"CPU for a reconcile, {part} at the limit against a tenth", "ms", 10)
        for part in wide_fields(0)
    }
    async with rig(run) as place:
        await add_pool(place, 0)
        claims = await place.watch(CLAIMS)
        for part, row in rows.items():
            for values, rounds in ((most, row.values), (most // 10, row.baseline)):
                await add_claim(place, name := fresh_name("claim"), **wide_fields(values)[part])
                await claims.ready(name)
                await place.quiet()
                for _ in range(run.rounds):
                    before = sum(controller.cpu_times()[:2])
                    for _ in range(_HEARTBEATS):
                        await heartbeat(place, name)
                        await asyncio.sleep(0.1)  # or one reconcile could serve two heartbeats
                    rounds.append((sum(controller.cpu_times()[:2]) - before) * 1000 / _HEARTBEATS)
    return list(rows.values())
