"""For the scenarios that start real nodes of their own."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from dataclasses import replace

from bench.rig import IN_FLIGHT, Run
from bench.rows import Row
from sandkeeper.dev import real
from sandkeeper.dev.cluster import Cluster, Settings, temporary_cluster
from sandkeeper.dev.progress import say
from sandkeeper.kube.client import Client


async def on_real_nodes(
    run: Run, scenario: str, measure: Callable[[Run, Cluster], Awaitable[list[Row]]]
) -> list[Row]:
    if reason := real.unavailable():
        say(f"Skipping the scenario {scenario}, since real nodes cannot run here: {reason}")
        return []
    with ExitStack() as stack:
        nodes = temporary_cluster(Settings(nodes=2, real=True))
        cluster = await asyncio.to_thread(stack.enter_context, nodes)
        async with Client(str(cluster.kubeconfig), max_in_flight=IN_FLIGHT) as client:
            return await measure(replace(run, client=client, cluster=None), cluster)
