"""The controller under test, driven only through agent-sandbox's v1beta1 API."""

import itertools
import time
from typing import Self

from bench.rig import Rig, Seen, until
from sandkeeper.api_resources import CLAIMS, POOLS, TEMPLATES
from sandkeeper.policies.objects import Obj, dig

_numbers = itertools.count()


def fresh_name(prefix: str) -> str:
    return f"{prefix}-{next(_numbers)}"


def pod_template(image: str, annotations: Obj | None = None) -> Obj:
    container = {
        "name": "main",
        "image": image,
        "ports": [{"name": "http", "containerPort": 8888}],
        "env": [{"name": "WORKSPACE", "value": "/workspace"}],
        "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}},
    }
    return {
        "metadata": {"labels": {"app": "bench"}, "annotations": annotations or {}},
        "spec": {"containers": [container], "terminationGracePeriodSeconds": 0},
    }


class Product:
    def __init__(self, rig: Rig, claims: Seen, pools: Seen) -> None:
        self.rig, self.claims, self.pools = rig, claims, pools

    @classmethod
    async def start(cls, rig: Rig, pod_annotations: Obj | None = None) -> Self:
        spec = {"podTemplate": pod_template(rig.run.image, pod_annotations)}
        await rig.create(TEMPLATES, "bench", {"spec": spec})
        return cls(rig, await rig.watch(CLAIMS), await rig.watch(POOLS))

    async def add_pool(self, size: int, name: str = "bench", **fields: object) -> None:
        spec = {"sandboxTemplateRef": {"name": "bench"}, "replicas": size} | fields
        await self.rig.create(POOLS, name, {"spec": spec})

    def pool_status(self, field: str, name: str = "bench") -> int:
        return int(dig(self.pools.get((self.rig.namespace, name)), "status", field, default=0))

    async def wait_full(self, size: int, name: str = "bench") -> None:
        await until(lambda: self.pool_status("readyReplicas", name) == size)

    async def claim(self, name: str, pool: str = "bench", **fields: object) -> float:
        """Seconds from sending the claim to seeing it Ready on the watch."""
        sent = time.perf_counter()
        await self.rig.create(CLAIMS, name, {"spec": {"warmPoolRef": {"name": pool}} | fields})
        return await self.claims.ready(name) - sent
