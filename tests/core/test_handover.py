"""A standby keeps caches, and leads with them only if they hold all that the last leader knew."""

import pytest

from sandkeeper.dev.operator import NAMESPACE
from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies.objects import name, uid
from tests.core.steps import owned_by
from tests.support.builders import claim
from tests.support.operator import LEASE

pytestmark = pytest.mark.xdist_group("core-proxy")


@pytest.fixture
def leader(controller, proxy):
    """Another replica leads, while `controller` stands by behind the proxy."""
    replica = controller.add_replica()
    controller.stop()
    replica.wait_leading()
    proxy.reset()  # or the watches of its last run would pass for new ones
    controller.start(wait=False)
    wait_for(lambda: len({each.resource for each in proxy.requests(verb="watch")}) > 1, "watches")
    wait_for(lambda: controller.metric("sandkeeper_unsynced_seconds") == 0, "its caches")
    proxy.reset()
    return replica


def test_a_standby_only_watches_and_then_leads_without_a_list(api, proxy, controller, leader):
    api.warm_pool()
    first = api.claim("first")
    api.delete("SandboxClaim", "first")
    wait_for(lambda: leader.logged("sandbox ended"), "the record of its ending")

    assert {each.verb for each in proxy.requests()} <= {"get", "watch"}
    assert controller.metric("sandkeeper_work_pending") == 0

    api.wait("SandboxWarmPool", "pool", lambda found: found["status"].get("readyReplicas"))
    leader.stop()
    second = api.claim("second")

    assert name(second).startswith("pool-")
    assert uid(second) != uid(first)
    assert proxy.requests(verb="list") == []
    assert controller.logged("sandbox ended") == []


def test_a_standby_that_lags_behind_the_leader_lists_before_it_acts(api, proxy, controller, leader):
    api.warm_pool(replicas=2)

    with proxy.lag("sandboxes"):
        made = api.create(claim())
        api.wait_ready("SandboxClaim", "claim")
        leader.stop()
        controller.wait_leading()
        api.claim("second")

    assert "lags" in controller.logged("filling the caches anew")[0]["cause"]
    assert len(owned_by(api, made)) == 1


def test_a_note_from_before_the_last_transition_is_not_believed(api, proxy, controller, leader):
    leases = api.within(NAMESPACE)
    with controller.frozen():
        leader.stop()
        left = leases.get("Lease", LEASE)
        assert "sandkeeper.io/handover" in left["metadata"]["annotations"]
        # This is how the Lease looks once an earlier version has held it and passed it on.
        later = {"leaseTransitions": left["spec"]["leaseTransitions"] + 1}
        leases.patch("Lease", LEASE, {"spec": later})
    controller.wait_leading()

    assert proxy.requests(verb="list", resource="sandboxes")
    assert "annotations" not in leases.get("Lease", LEASE)["metadata"]


def test_a_standby_lists_anew_after_an_outage(api, proxy, controller, leader):
    """If etcd was restored meanwhile, it would ignore an extension that has a lower version."""
    with proxy.fail(503, verb="watch", resource="sandboxclaims", times=1):
        proxy.close_watches("sandboxclaims")
        wait_for(lambda: proxy.requests(verb="list", resource="sandboxclaims"), "a list")
    leader.stop()
    controller.wait_leading()

    api.warm_pool()
    assert name(api.claim("claim")).startswith("pool-")
