"""The controller's CPU for a claim and its refill, against that of version 0.1.0."""

import asyncio
import subprocess
import tempfile
from pathlib import Path

from bench.churn import POOL, ProductSide, churn_for
from bench.claims import restart_controller
from bench.product import Product
from bench.rig import Run, metric, rig
from bench.rows import Row
from sandkeeper.controller.cluster import PODS
from sandkeeper.policies import keys

_EARLIER = "895ce6a"
_SECONDS = 20


def _check_out(folder: str) -> None:
    git = ["git", "-C", str(Path(__file__).parents[1]), "archive", _EARLIER]
    archive = subprocess.run(git, stdout=subprocess.PIPE, check=True).stdout
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)


async def cost(run: Run) -> list[Row]:
    size = run.count(POOL)
    row = Row(f"controller CPU for a claim and its refill, against {_EARLIER}", "ms", 0.5)
    with tempfile.TemporaryDirectory() as earlier:
        await asyncio.to_thread(_check_out, earlier)
        async with rig(run) as place:
            side = ProductSide(await Product.start(place), size)
            await side.product.add_pool(size)
            for _ in range(run.rounds):
                for figures, env in ((row.baseline, {"PYTHONPATH": earlier}), (row.values, {})):
                    await restart_controller(run, env=env)
                    await side.refilled()
                    await place.quiet()
                    before = metric(run.local, "process_cpu_seconds_total")
                    outcome = await churn_for(side, max(1, _SECONDS * run.scale))
                    await place.wait_none(PODS, f"!{keys.POOL}")
                    await place.quiet()
                    spent = metric(run.local, "process_cpu_seconds_total") - before
                    figures.append(spent * 1000 / len(outcome.latencies))
    return [row]
