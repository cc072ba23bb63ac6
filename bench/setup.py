"""What a claim's setup costs, on real nodes, against a plain warm claim plus one bare exec."""

import asyncio
import time
from collections import defaultdict
from functools import partial

from bench.claims import Claim, at_once, claim_names
from bench.product import Product, pod_template
from bench.real_nodes import on_real_nodes
from bench.rig import Rig, Run, rig
from bench.rows import Row, percentile
from sandkeeper.api_resources import CLAIMS, PODS, POOLS, SECRETS, TEMPLATES
from sandkeeper.controller import shell
from sandkeeper.policies import keys
from sandkeeper.policies.objects import Obj, dig

_TARGET = 1.3
_IMAGE = "busybox:1.36"
_SETTLE_SECONDS = 1.5
_TOKEN = "x" * 40
_POOLS: dict[str, Obj] = {
    "plain": {"envVarsInjectionPolicy": "Allowed"},
    "setup": {"envVarsInjectionPolicy": "Allowed", "claimSetup": {}},
}
_FROM_SECRET = {"path": "token", "secretKeyRef": {"name": "session", "key": "token"}}
_CLAIMS: dict[str, Obj] = {
    "plain": {"pool": "plain"},
    "setup": {"pool": "setup", "files": [_FROM_SECRET]},
    "cold": {"pool": "plain", "env": [{"name": "TOKEN", "value": _TOKEN}]},
}


async def setup(run: Run) -> list[Row]:
    return await on_real_nodes(run, "setup", lambda there, _: measure(there))


async def measure(run: Run) -> list[Row]:
    async with rig(run, clear=False) as place:
        product = await _prepare(place)
        many = run.count(20)
        return [
            *await _compare(product, "one at a time", 50, size=1, batches=run.count(5)),
            *await _compare(product, f"{many} at once", 90, size=many, batches=1),
        ]


async def _prepare(place: Rig) -> Product:
    """Two empty pools that differ only in `claimSetup`."""
    pod = pod_template(_IMAGE)
    pod["spec"]["containers"][0]["command"] = ["sleep", "86400"]
    product = Product(place, await place.watch(CLAIMS), await place.watch(POOLS))
    for pool, fields in _POOLS.items():
        await place.create(TEMPLATES, pool, {"spec": {"podTemplate": pod} | fields})
        await product.add_pool(0, pool, sandboxTemplateRef={"name": pool})
    offer = {"annotations": {keys.FOR_POOL: "setup"}}
    await place.create(SECRETS, "session", {"metadata": offer, "stringData": {"token": _TOKEN}})
    return product


async def _compare(
    product: Product, pace: str, percent: int, *, size: int, batches: int
) -> list[Row]:
    place = product.rig
    warm = Row(f"warm claim with a Secret, {pace}, p{percent}", "ms", _TARGET)
    parts = {
        "plain": Row(f"its baseline's plain warm claim, p{percent}", "ms", None),
        "exec": Row(f"its baseline's bare exec, p{percent}", "ms", None),
        "cold": Row(f"a cold start with env instead, p{percent}", "ms", None),
    }
    for pool in _POOLS:
        await place.patch(POOLS, pool, {"spec": {"replicas": size}})
    for _ in range(place.run.rounds):
        seconds: dict[str, list[float]] = defaultdict(list)
        for _ in range(batches):
            for kind, took in (await _batch(product, size)).items():
                seconds[kind] += took
        for kind, row in parts.items():
            row.values.append(percentile(seconds[kind], percent) * 1000)
        warm.values.append(percentile(seconds["setup"], percent) * 1000)
        warm.baseline.append(parts["plain"].values[-1] + parts["exec"].values[-1])
    return [warm, *parts.values()]


async def _batch(product: Product, size: int) -> dict[str, list[float]]:
    """Each measurement starts with full pools on idle nodes, and the pools refill during it."""
    place, seconds = product.rig, {}

    async def timed(action: Claim, names: list[str]) -> list[float]:
        await asyncio.sleep(_SETTLE_SECONDS)  # until the pools show what was taken from them
        for pool in _POOLS:
            await product.wait_full(size, pool)
        await asyncio.sleep(_SETTLE_SECONDS)
        return await at_once(action, names)

    async def bare_exec(claim: str) -> float:
        pod = dig(product.claims.get((place.namespace, claim)), "status", "sandbox", "name")
        sent = time.perf_counter()
        async with shell.start(
            place.run.client, (place.namespace, pod), "main", ["true"], 1
        ) as process:
            _, status = await process.finish()
        assert status["status"] == "Success", status
        return time.perf_counter() - sent

    for kind, fields in _CLAIMS.items():
        names = claim_names(size)
        seconds[kind] = await timed(partial(product.claim, **fields), names)
        if kind == "plain":
            seconds["exec"] = await timed(bare_exec, names)
        await place.delete(CLAIMS, names)
        await place.wait_none(PODS, f"!{keys.POOL}")
    return seconds
