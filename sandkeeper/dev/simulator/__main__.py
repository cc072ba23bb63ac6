import asyncio
import logging
import sys
from pathlib import Path

import uvloop

from sandkeeper.dev.api import Access
from sandkeeper.dev.simulator import nodes, volumes
from sandkeeper.dev.simulator.client import Client
from sandkeeper.dev.simulator.kubelet import Kubelets
from sandkeeper.dev.simulator.runtimes import Runtimes


async def main(kubeconfig: Path, count: int, runtimes: Runtimes | None) -> None:
    names = nodes.node_names(count)
    async with Client.connect(Access.read(kubeconfig)) as client, asyncio.TaskGroup() as tasks:
        tasks.create_task(volumes.provision(client))
        tasks.create_task(Kubelets(client, runtimes).run(names))
        for index, name in enumerate(names):
            tasks.create_task(nodes.keep_alive(client, name, index))


logging.basicConfig(format="%(asctime)s %(message)s")
runtimes = Runtimes(Path(sys.argv[3])) if sys.argv[3:] else None
uvloop.run(main(Path(sys.argv[1]), int(sys.argv[2]), runtimes))
