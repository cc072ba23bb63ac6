"""What the controller asks of the API server for one warm claim, from an audit log."""

import asyncio
import json
from dataclasses import replace

from bench import earlier
from bench.claims import at_once, claim_names, restart_controller
from bench.product import Product, fresh_name
from bench.rig import Run, rig
from bench.rows import Row
from sandkeeper.api_resources import POOLS
from sandkeeper.dev.cluster import Settings, temporary_cluster
from sandkeeper.kube.client import Client
from sandkeeper.policies.objects import Obj, dig

_READS = ("get", "list", "watch")


async def requests(run: Run) -> list[Row]:
    steps = Row("one warm claim: steps before Ready", "steps", 2, every_round=True)
    total = Row("the same, in all, refill and pool status aside", "requests", 7, every_round=True)
    reads = Row("the same, reads", "requests", 0, every_round=True)
    # A cluster of its own, since auditing would slow the other scenarios.
    with temporary_cluster(Settings(audit=True)) as cluster:
        cluster.processes.restart("controller", "--sandbox-warm-pool-replenish-delay=1h")
        async with (
            Client(str(cluster.kubeconfig), max_in_flight=4) as client,
            rig(replace(run, client=client, cluster=cluster), clear=False) as place,
        ):
            product = await Product.start(place)
            await product.add_pool(run.rounds)
            await product.wait_full(run.rounds)
            with cluster.layout.audit_log.open() as log:
                for _ in range(run.rounds):
                    await place.quiet()
                    log.readlines()
                    await product.claim(fresh_name("claim"))
                    await asyncio.sleep(0.2)
                    await place.quiet()
                    made = [entry for entry in map(json.loads, log) if _counts(entry)]
                    steps.values.append(_steps_to_ready(made))
                    total.values.append(len(made))
                    reads.values.append(sum(entry["verb"] in ("get", "list") for entry in made))
            writes = await _writes(product)
    return [steps, total, reads, *writes]


async def _writes(product: Product) -> list[Row]:
    run, many = product.rig.run, product.rig.run.count(50)
    subject = "writes by anyone for a claim and its refill, Sandbox Events off"
    lone = Row(f"{subject}, against {run.against}", "requests", 1)
    together = Row(f"the same, for each of {many} at once", "requests", 15)
    await product.rig.patch(POOLS, "bench", {"spec": {"replicas": many}})
    with earlier.checked_out(run) as earlier_code:
        await restart_controller(run, env=earlier_code)
        lone.baseline = await _writes_for_each(product, 1, many)
    await restart_controller(run, "--disable-sandbox-events")
    lone.values = await _writes_for_each(product, 1, many)
    together.values = await _writes_for_each(product, many, many)
    return [lone, together]


async def _writes_for_each(product: Product, claims: int, pool_size: int) -> list[float]:
    """The user's, the controller's, the scheduler's and the kubelet's, with the pool's status."""
    run, place, rounds = product.rig.run, product.rig, []
    await product.wait_full(pool_size)
    with run.local.layout.audit_log.open() as log:
        for _ in range(run.rounds):
            await place.quiet()
            log.readlines()
            await at_once(product.claim, claim_names(claims))
            await asyncio.sleep(0.2)
            await product.wait_full(pool_size)
            await place.quiet()
            entries = (each for each in map(json.loads, log) if each["verb"] not in _READS)
            where = (dig(each, "objectRef", "namespace") for each in entries)
            rounds.append(sum(each == place.namespace for each in where) / claims)
    return rounds


def _counts(entry: Obj) -> bool:
    ours = entry["user"]["username"].endswith(":sandkeeper-controller")
    target = tuple(dig(entry, "objectRef", part) for part in ("resource", "subresource"))
    aside = target in (("leases", None), ("sandboxwarmpools", "status"))
    return ours and not aside and entry["verb"] != "watch"


def _steps_to_ready(made: list[Obj]) -> int:
    """The longest chain of requests, each sent after the last was answered, up to the status."""
    chains: list[tuple[str, int]] = []
    for entry in sorted(made, key=lambda entry: entry["requestReceivedTimestamp"]):
        sent = entry["requestReceivedTimestamp"]
        length = 1 + max((steps for answered, steps in chains if answered <= sent), default=0)
        target = entry["objectRef"]
        if (target["resource"], target.get("subresource")) == ("sandboxclaims", "status"):
            return length
        chains.append((entry["stageTimestamp"], length))
    raise LookupError("the audit log has no write to the claim's status")
