"""Two replicas and their Lease."""

import asyncio
import threading

import pytest

from sandkeeper.controller.lease import Lease
from sandkeeper.dev.operator import NAMESPACE
from sandkeeper.dev.waiting import wait_for
from sandkeeper.kube.client import Client
from sandkeeper.kube.errors import ApiError
from sandkeeper.policies.objects import name
from tests.core.steps import owned_by
from tests.support.builders import claim
from tests.support.operator import LEASE


def holder(api):
    return api.within(NAMESPACE).get("Lease", LEASE)["spec"].get("holderIdentity")


def test_sigterm_hands_the_lease_on(api, controller):
    api.warm_pool()
    standby, first = controller.add_replica(), holder(api)
    assert not standby.leads

    with api.within(NAMESPACE).record("Lease") as seen:
        controller.stop()
        standby.wait_leading()

    assert "" in [lease["spec"].get("holderIdentity", "") for lease in seen.states(LEASE)]
    assert holder(api) not in (first, "")
    assert name(api.claim()).startswith("pool-")


def test_a_leader_that_stalled_past_its_lease_writes_nothing_when_it_wakes(api, controller):
    api.warm_pool(replicas=2)
    standby = controller.add_replica()
    wait_for(lambda: controller.metric("sandkeeper_work_pending") == 0, "the leader to rest")

    def writes():
        return controller.metric("rest_client_requests_total", method="PATCH")

    before = writes()
    with controller.frozen():
        made = api.create(claim())
        api.wait_ready("SandboxClaim", "claim")
    wait_for(lambda: controller.logged("lost the lease; standing by"), "it to step down")

    assert writes() == before
    assert len(owned_by(api, made)) == 1
    assert (controller.metric("sandkeeper_leader"), standby.metric("sandkeeper_leader")) == (0, 1)


def test_the_lease_is_renewed_while_the_working_loop_is_blocked(api, cluster):
    lease, stopped = Lease(str(cluster.kubeconfig), (api.namespace, "own")), threading.Event()

    async def block_the_loop():
        renewing = asyncio.create_task(asyncio.to_thread(lease.run, stopped.is_set))
        await asyncio.sleep(0)
        try:
            first = api.wait("Lease", "own")["spec"]
            return first, api.wait("Lease", "own", lambda found: found["spec"] != first)["spec"]
        finally:
            stopped.set()
            await renewing

    first, renewed = asyncio.run(block_the_loop())

    assert renewed["holderIdentity"] == first["holderIdentity"]
    assert renewed["renewTime"] > first["renewTime"]


def test_a_client_that_may_not_write_still_reads(api, cluster):
    path = api.path("Namespace", api.namespace)

    async def attempt():
        client = Client(str(cluster.kubeconfig), max_in_flight=1, may_write=lambda: False)
        async with client:
            with pytest.raises(ApiError, match="no longer the leader"):
                await client.request("PATCH", path, {"metadata": {"labels": {"late": "write"}}})
            return await client.request("GET", path)

    assert "late" not in asyncio.run(attempt())["metadata"]["labels"]
