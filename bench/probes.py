"""Whether probes, a tenth of which hang, slow claims down."""

import asyncio
import resource

from bench.bulk import ready_sandboxes
from bench.claims import SMALL_POOL, claim_names, spaced, with_pool
from bench.rig import Run, metric, rig
from bench.rows import Row
from sandkeeper.api_resources import POLICIES, SANDBOXES

_PORT = 17070
_REPLY = b'HTTP/1.1 200 OK\r\nContent-Length: 21\r\n\r\n{"has_activity":true}'
_POLICY = {
    "apiVersion": POLICIES.api_version,
    "kind": POLICIES.kind,
    "metadata": {"name": "bench-probes"},
    "spec": {
        "match": {"matchPodConfig": {"selector": {"matchLabels": {"probed": "true"}}}},
        "activityProbe": {"probeIntervalSeconds": 60, "http": {"port": _PORT}},
    },
}


async def probes(run: Run) -> list[Row]:
    count = run.count(1000)
    row = Row(f"claim p50 while {count} are probed each minute, against none", "ms", 1.2)
    rate = Row("the same, probes made meanwhile", "a minute", 0.8 * count, at_least=True)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    async with rig(run) as place:
        product, _ = await with_pool(place, SMALL_POOL)
        seen = await place.watch(SANDBOXES, "probed")
        await ready_sandboxes(place, seen, count, "probed")
        addresses = [each["status"]["podIPs"][0] for each in seen.all()]
        place.tasks.pop().cancel()  # or reading each probe's status write would slow us, not it
        async with await _workloads(addresses, hanging=set(addresses[::10])):
            for _ in range(run.rounds):
                await place.quiet()
                unaided = await spaced(product.claim, claim_names(run.count(50)))

                await run.client.request("POST", POLICIES.path(), _POLICY)
                await asyncio.sleep(1)
                await place.quiet()  # each Sandbox's status has taken the policy in
                await asyncio.sleep(10)  # until as many hang as time out
                before = metric(run.local, "sandkeeper_probes_total")
                measured = await spaced(product.claim, claim_names(run.count(50)))
                made = metric(run.local, "sandkeeper_probes_total") - before
                await run.client.request("DELETE", POLICIES.path("", "bench-probes"))
                row.add_latencies(50, measured, unaided)
                rate.values.append(made * 60 / (0.2 * len(measured)))
    row.samples.clear()
    return [row, rate]


async def _workloads(addresses: list[str], hanging: set[str]) -> asyncio.Server:
    """Listen on each simulated pod's loopback address."""

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await reader.read(4096)
        if writer.get_extra_info("sockname")[0] in hanging:
            await reader.read()
        else:
            writer.write(_REPLY)
        writer.close()

    return await asyncio.start_server(answer, addresses, _PORT)
