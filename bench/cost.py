"""The controller's CPU for a claim and its refill, against that of another commit."""

from bench import earlier
from bench.churn import POOL, ProductSide, churn_for
from bench.claims import restart_controller
from bench.product import Product
from bench.rig import Run, metric, rig
from bench.rows import Row
from sandkeeper.api_resources import PODS
from sandkeeper.policies import keys

_SECONDS = 20


async def cost(run: Run) -> list[Row]:
    size = run.count(POOL)
    row = Row(f"controller CPU for a claim and its refill, against {run.against}", "ms", 0.5)
    with earlier.checked_out(run.against) as earlier_code:
        async with rig(run) as place:
            side = ProductSide(await Product.start(place), size)
            await side.product.add_pool(size)
            for _ in range(run.rounds):
                for figures, env in ((row.baseline, earlier_code), (row.values, {})):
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
