"""Pods end on time while Kubernetes' garbage collector is behind, as any tenant can make it."""

from sandkeeper.policies.objects import name
from tests.support import roles
from tests.support.builders import claim, pod, sandbox
from tests.support.clocks import HOUR, add_policy
from tests.support.objects import is_deleting
from tests.support.operator import Process


def test_no_pod_outlives_its_claim_or_its_maximum_for_want_of_the_collector(api, cluster):
    api.warm_pool(replicas=0)
    tenant = roles.tenant(api)
    add_policy(api, ttl={"maxSeconds": HOUR}, graceSeconds=0)
    for each in ("released", "expires", "shared"):
        tenant.create(claim(each))
        api.wait_ready("SandboxClaim", each)
    keeper = api.create(pod("keeper"))
    owners = api.get("Sandbox", "shared")["metadata"]["ownerReferences"]
    owners.append(
        {"apiVersion": "v1", "kind": "Pod", "name": "keeper", "uid": keeper["metadata"]["uid"]}
    )
    api.patch("Sandbox", "shared", {"metadata": {"ownerReferences": owners}})

    with Process(cluster, "controller-manager").frozen():
        for each in ("shared", "released"):
            tenant.delete("SandboxClaim", each)
        api.wait_gone("Pod", "released")
        api.patch("SandboxPolicy", api.namespace, {"spec": {"ttl": {"maxSeconds": 1}}})
        api.wait_gone("Pod", "expires")

        # As for the collector, another owner keeps it.
        assert [name(each) for each in api.list("Sandbox") if not is_deleting(each)] == ["shared"]


def test_a_404_that_is_not_about_the_owner_deletes_no_pod(api, proxy, cluster):
    api.create(sandbox())
    api.wait_ready("Sandbox", "sandbox")

    with Process(cluster, "controller-manager").frozen():
        with proxy.fail(404, verb="get", resource="sandboxes") as unserved:
            api.delete("Sandbox", "sandbox")
            unserved.wait_hit(3)
            assert not proxy.requests(verb="delete", resource="pods")
        api.wait_gone("Pod", "sandbox")
