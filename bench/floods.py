"""While one namespace floods the controller, how long another waits for a claim and for a TTL."""

import asyncio
import itertools
import math
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress

from bench.bulk import ready_sandboxes
from bench.claims import SMALL_POOL, claim_names, with_pool
from bench.product import fresh_name, pod_template
from bench.rig import Rig, Run, rig, until
from bench.rows import Row
from sandkeeper.api_resources import CLAIMS, POOLS, SANDBOXES, TEMPLATES
from sandkeeper.kube.errors import ApiError
from sandkeeper.kube.resource import Resource
from sandkeeper.policies import keys
from sandkeeper.policies.objects import Obj, dig
from sandkeeper.policies.times import format_time

_QUOTAS = Resource("v1", "ResourceQuota", "resourcequotas")
_PORT = 17071
_GAP = 0.2
_ENDLESS = (
    (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n", b"1\r\n \r\n" * 10_000),
    (b"", b"HTTP/1.1 102 Processing\r\n\r\n" * 2_000),
)

# It starts the flood in this namespace, and keeps it up until the block ends.
Flood = Callable[[Rig], AbstractAsyncContextManager[None]]


async def add_pool(place: Rig, size: int) -> None:
    template = {"podTemplate": pod_template(place.run.image), "envVarsInjectionPolicy": "Allowed"}
    await place.create(TEMPLATES, "flood", {"spec": template})
    spec = {"sandboxTemplateRef": {"name": "flood"}, "replicas": size}
    await place.create(POOLS, "flood", {"spec": spec})


async def add_claim(place: Rig, name: str, **fields: object) -> None:
    await place.create(CLAIMS, name, {"spec": {"warmPoolRef": {"name": "flood"}} | fields})


def wide_fields(values: int) -> dict[str, Obj]:
    """Two ways to give a claim about this many values."""
    annotations = {f"k{number}": "v" for number in range(values)}
    env = [{"name": f"V{number}", "value": "v"} for number in range(values // 3)]
    return {
        "annotations": {"additionalPodMetadata": {"annotations": annotations}},
        "env": {"env": env},
    }


async def heartbeat(place: Rig, name: str) -> None:
    beat = {keys.LAST_ACTIVITY: fresh_name("beat")}
    await place.patch(CLAIMS, name, {"metadata": {"annotations": beat}})


@asynccontextmanager
async def _cold_claims(place: Rig) -> AsyncIterator[None]:
    await add_pool(place, 0)
    await asyncio.gather(*(add_claim(place, name) for name in claim_names(place.run.count(400))))
    yield


@asynccontextmanager
async def _refused_claims(place: Rig) -> AsyncIterator[None]:
    await place.create(_QUOTAS, "none", {"spec": {"hard": {"pods": "0"}}})
    quotas = await place.watch(_QUOTAS)
    await until(lambda: all(dig(quota, "status", "hard") for quota in quotas.all()))
    async with _cold_claims(place):
        yield


@asynccontextmanager
async def _huge_pool(place: Rig) -> AsyncIterator[None]:
    await add_pool(place, 100_000)
    await asyncio.sleep(2)
    yield
    await place.delete(POOLS, ["flood"])


@asynccontextmanager
async def _wide_claims(place: Rig) -> AsyncIterator[None]:
    """Claims just under the limit on size and far over it, which get heartbeats in turn."""
    await add_pool(place, 0)
    over = wide_fields(20_000)["annotations"], wide_fields(60_000)["env"]
    wide = dict(zip(claim_names(4), [*wide_fields(9_900).values(), *over], strict=True))
    for name, fields in wide.items():
        await add_claim(place, name, **fields)

    async def keep_beating() -> None:
        for name in itertools.cycle(wide):
            with suppress(ApiError):
                await heartbeat(place, name)
            await asyncio.sleep(_GAP)

    place.tasks.append(beating := asyncio.create_task(keep_beating()))
    yield
    beating.cancel()


@asynccontextmanager
async def _hostile_probes(place: Rig) -> AsyncIterator[None]:
    """Eight pods answer each probe without end, in 1-byte chunks or with `102` replies."""
    seen, replies = await place.watch(SANDBOXES, "probed"), itertools.cycle(_ENDLESS)
    names = await ready_sandboxes(place, seen, 8, "probed")

    async def answer(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        head, block = next(replies)
        with suppress(OSError, RuntimeError):
            writer.write(head)
            for _number in range(1000):
                writer.write(block)
                await writer.drain()
        writer.close()

    addresses = [each["status"]["podIPs"][0] for each in seen.all()]
    server = await asyncio.start_server(answer, addresses, _PORT)
    probe = {"probeIntervalSeconds": 1, "minProbeIntervalSeconds": 1, "http": {"port": _PORT}}
    for name in names:
        await place.patch(SANDBOXES, name, {"spec": {"activityProbe": probe}})
    await asyncio.sleep(2)
    yield
    server.close()


def _beside(what: str, flood: Flood) -> Callable[[Run], Coroutine[None, None, list[Row]]]:
    async def measure(run: Run) -> list[Row]:
        claim = Row(f"a warm claim beside {what}, p50", "ms", 3)
        late = Row("the same, a TTL is late by", "s", 2, every_round=True)
        async with rig(run) as place:
            product, baseline = await with_pool(place, SMALL_POOL)
            timed = await place.watch(SANDBOXES, "expires")
            for _ in range(run.rounds):
                members = await baseline.stock(SMALL_POOL)
                [doomed] = await ready_sandboxes(place, timed, 1, "expires")
                await product.wait_full(SMALL_POOL)
                await place.quiet()
                async with rig(run) as other, flood(other):
                    deadline = math.ceil(time.time() + 1)
                    ttl = {"shutdownAt": format_time(deadline)}
                    await place.patch(SANDBOXES, doomed, {"spec": {"ttl": ttl}})
                    measured, unaided = [], []
                    # In turns, so that both meet the same load.
                    for member in members:
                        unaided.append(await baseline.claim(member))
                        await asyncio.sleep(_GAP / 2)
                        measured.append(await product.claim(fresh_name("claim")))
                        await asyncio.sleep(_GAP / 2)
                    await until(lambda: not timed.all())
                claim.add_latencies(50, measured, unaided)
                late.values.append(timed.gone_at[doomed] - deadline)
        claim.samples.clear()
        return [claim, late]

    return measure


ANY_CLUSTER = {
    "flood-cold": _beside("400 cold claims", _cold_claims),
    "flood-quota": _beside("400 claims that a quota refuses", _refused_claims),
    "flood-wide": _beside("wide claims", _wide_claims),
}
# The pool would start pods without bound, and the probes' server listens at the pods' addresses.
LOCAL_ONLY = {
    "flood-pool": _beside("a pool of 100,000 that fills", _huge_pool),
    "flood-probes": _beside("hostile probe replies", _hostile_probes),
}
