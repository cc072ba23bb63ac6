"""On a bursty trace: an autoscaled pool against a fixed one that uses as many pod-seconds."""

import asyncio
import math
import random
import time

from bench.product import Product, fresh_name
from bench.rig import Run, rig
from bench.rows import Row
from sandkeeper.dev.simulator.pods import START_SECONDS
from sandkeeper.policies.objects import Obj

# (seconds, claims a second), with a pod that takes 4 s to start.
_TRACE = ((4, 0.03), (16, 3), (100, 0.03))
_AUTOSCALING = {"maxReplicas": 100, "scaleDownDelaySeconds": 5}


async def autoscaling(run: Run) -> list[Row]:
    warm = Row("bursty trace: warm starts, autoscaled against fixed", "%", 1, at_least=True)
    cost = Row("the same, pod-seconds spent waiting in the pool", "pod-s", 1)
    # Nothing here is timed finely, so the rounds, each with its own seed, run side by side.
    for scaled, fixed in await asyncio.gather(*(_round(run, seed) for seed in range(run.rounds))):
        for row, figure in ((warm, 0), (cost, 1)):
            row.values.append(scaled[figure])
            row.baseline.append(fixed[figure])
    return [warm, cost]


async def _round(run: Run, seed: int) -> tuple[tuple[float, float], tuple[float, float]]:
    await asyncio.sleep(seed * _TRACE[1][0] * run.scale)  # so that no two bursts meet
    dice, arrivals, length = random.Random(seed), [], 0.0
    for seconds, rate in _TRACE:
        seconds_here = seconds * run.scale
        count = math.ceil(seconds_here * rate)
        arrivals += [length + dice.uniform(0, seconds_here) for _ in range(count)]
        length += seconds_here
    scaled = await _play(run, arrivals, length, 1, autoscaling=_AUTOSCALING)
    # Rounded up, so that any difference in cost favours the fixed pool.
    return scaled, await _play(run, arrivals, length, math.ceil(scaled[1] / length))


async def _play(
    run: Run, arrivals: list[float], length: float, replicas: int, **fields: object
) -> tuple[float, float]:
    """The percentage of claims that found a running pod, and the pool's pod-seconds."""
    async with rig(run) as place:
        product = await Product.start(place, {START_SECONDS: "4"})
        await product.add_pool(replicas, "bench", **fields)
        await product.wait_full(replicas)

        async def arrive(at: float) -> bool:
            await asyncio.sleep(at)
            claim = fresh_name("claim")
            await product.claim(claim)
            bound: Obj = product.claims.get((place.namespace, claim)) or {}
            return bool(bound["status"]["sandbox"]["name"] != claim)  # a cold one has its name

        claims = asyncio.gather(*map(arrive, arrivals))
        sizes, end = [], time.monotonic() + length
        while time.monotonic() < end:
            sizes.append(product.pool_status("replicas"))
            await asyncio.sleep(0.1)
        return 100 * sum(await claims) / len(arrivals), sum(sizes) / len(sizes) * length
