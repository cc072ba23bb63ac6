"""Which namespaces have too many requests open, and would leave no connections for the others."""

import asyncio
from collections import Counter

from sandkeeper.gateway import connections
from sandkeeper.gateway.cluster import CachedCluster

_COUNT_SECONDS = 1


class Crowding:
    def __init__(self, cluster: CachedCluster, max_open: int) -> None:
        self._cluster, self._max_open = cluster, max_open
        self.namespaces: set[str] = set()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_COUNT_SECONDS)
            counts: Counter[str] = Counter()
            if connections.socket_count() >= self._max_open:
                for (ip, _), count in (await asyncio.to_thread(connections.open_addresses)).items():
                    counts[self._cluster.namespace_at(ip)] += count
            self.namespaces = {name for name, count in counts.items() if count >= self._max_open}
