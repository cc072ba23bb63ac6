"""The baseline: no controller, and the fewest writes that could do each job, on CRDs of our own.

Its objects are copies of the product's, so they have the same size.
"""

import asyncio
import copy
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Self

from bench.product import Product, fresh_name
from bench.rig import IN_FLIGHT, Rig, Seen
from sandkeeper.api_resources import CLAIMS, PODS, SANDBOXES
from sandkeeper.kube.client import Client
from sandkeeper.kube.errors import Conflict
from sandkeeper.kube.resource import Resource, merge_patch
from sandkeeper.policies import keys
from sandkeeper.policies.kinds import View
from sandkeeper.policies.objects import Obj, name, owner_reference

_GROUP = "bench.sandkeeper.io"
CRDS = Resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")
BASELINE_SANDBOXES = Resource(f"{_GROUP}/v1", "FloorSandbox", "floorsandboxes")
BASELINE_CLAIMS = Resource(f"{_GROUP}/v1", "FloorClaim", "floorclaims")
BASELINE_POD = f"{_GROUP}/floor"
_OPEN = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
_ATOMIC = _OPEN | {"x-kubernetes-map-type": "atomic"}


def _crd(resource: Resource) -> Obj:
    pod = _OPEN | {"properties": {"spec": _ATOMIC}}
    fields = {"spec": _OPEN | {"properties": {"podTemplate": pod}}, "status": _ATOMIC}
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": {"type": "object", "properties": fields}},
    }
    return {
        "metadata": {"name": f"{resource.plural}.{_GROUP}"},
        "spec": {
            "group": _GROUP,
            "scope": "Namespaced",
            "names": {"kind": resource.kind, "plural": resource.plural},
            "versions": [version],
        },
    }


@asynccontextmanager
async def installed(client: Client) -> AsyncIterator[None]:
    crds = [_crd(BASELINE_SANDBOXES), _crd(BASELINE_CLAIMS)]
    try:
        for crd in crds:
            with suppress(Conflict):  # left by a run that was killed
                await client.request("POST", CRDS.path(), crd)
            while not View(await client.request("GET", CRDS.path("", name(crd)))).is_true(
                "Established"
            ):
                await asyncio.sleep(0.1)
        yield
    finally:
        for crd in crds:
            await client.request("DELETE", CRDS.path("", name(crd)))


def content(obj: Obj) -> Obj:
    metadata = {part: obj["metadata"].get(part, {}) for part in ("labels", "annotations")}
    return {"metadata": metadata, "spec": obj["spec"]}


@dataclass
class Baseline:
    rig: Rig
    claims: Seen
    member: Obj
    adoption: Obj
    claim_status: Obj
    _turns: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(IN_FLIGHT))

    @classmethod
    async def copying(cls, product: Product) -> Self:
        """Serve one real claim from the full pool, to learn what the objects look like."""
        rig, sample = product.rig, fresh_name("sample")
        member = await rig.first(SANDBOXES, keys.POOL)
        assert member
        await product.claim(sample)
        status = (await rig.get(CLAIMS, sample))["status"]
        claimed = await rig.get(SANDBOXES, status["sandbox"]["name"])
        adoption = merge_patch(content(member), content(claimed))
        return cls(rig, await rig.watch(BASELINE_CLAIMS), member, adoption, status)

    async def stock(self, count: int) -> list[str]:
        """Members to claim. They need no pods."""
        names = [fresh_name("member") for _ in range(count)]

        async def add(member_name: str) -> None:
            await self.rig.create(BASELINE_SANDBOXES, member_name, content(self.member))
            await self._report_ready(member_name)

        await asyncio.gather(*map(add, names))
        return names

    async def claim(self, member_name: str, **fields: object) -> float:
        """Create the claim, patch a Sandbox, patch the claim's status."""
        rig, sent = self.rig, time.perf_counter()
        spec = {"warmPoolRef": {"name": "bench"}} | fields
        async with self._turns:  # or in a burst none would finish until nearly all had
            claim = await rig.create(BASELINE_CLAIMS, member_name, {"spec": spec})
            await rig.patch(BASELINE_SANDBOXES, member_name, self.adoption_by(claim))
            await rig.patch(BASELINE_CLAIMS, member_name, {"status": self.claim_status}, "/status")
        return await self.claims.ready(member_name) - sent

    def adoption_by(self, claim: Obj) -> Obj:
        metadata = self.adoption["metadata"] | {"ownerReferences": [owner_reference(claim)]}
        return self.adoption | {"metadata": metadata}

    async def fill(self, count: int, pods: Seen) -> list[str]:
        """For each member: create it, create its Pod, and once that is Ready patch its status."""
        names = [fresh_name("member") for _ in range(count)]
        pod = copy.deepcopy(self.member["spec"]["podTemplate"])
        pod["metadata"]["labels"] |= {BASELINE_POD: "true", keys.POOL: "floor"}
        for spread in pod["spec"].get("topologySpreadConstraints", ()):
            spread["labelSelector"] = {"matchLabels": {keys.POOL: "floor"}}

        async def add(member_name: str) -> None:
            member = await self.rig.create(BASELINE_SANDBOXES, member_name, content(self.member))
            metadata = pod["metadata"] | {"ownerReferences": [owner_reference(member)]}
            await self.rig.create(PODS, member_name, pod | {"metadata": metadata})
            await pods.ready(member_name)
            await self._report_ready(member_name)

        await asyncio.gather(*map(add, names))
        return names

    async def _report_ready(self, member_name: str) -> None:
        status = {"status": self.member["status"]}
        await self.rig.patch(BASELINE_SANDBOXES, member_name, status, "/status")
