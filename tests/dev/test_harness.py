"""The fixtures that steer and observe the operator."""

import pytest

from sandkeeper.dev.api import ApiError
from sandkeeper.policies.objects import name
from tests.support import namespaces
from tests.support.builders import claim, sandbox


def test_the_controller_works_under_its_service_account_and_through_the_proxy(
    api, proxy, audit, settle
):
    api.warm_pool()
    api.claim()
    settle()

    written = {"resource": "sandboxclaims/status", "namespace": api.namespace}
    assert audit.writes(**written)
    assert proxy.requests(verb="patch", **written)
    audit.mark()
    assert audit.writes(**written) == []


def test_the_controller_has_the_gauge_that_the_barrier_reads(cluster, controller):
    assert "sandkeeper_work_pending" in {sample.name for sample in cluster.metrics()}


def test_a_standby_takes_over_and_the_controller_is_restored(api, controller):
    standby = controller.add_replica()
    assert not standby.leads

    controller.stop()
    standby.wait_leading()
    controller.restore()

    assert controller.leads
    assert not standby.running


def test_the_webhook_admits_again_after_a_stop(api, webhook):
    with webhook.stopped():
        assert not webhook.running

    assert name(api.create(claim(ttl={"seconds": 60}))) == "claim"


def test_an_unchecked_write_skips_the_webhook(api):
    useless = claim(annotations={"agents.x-k8s.io/extend-by": "soon"})

    with pytest.raises(ApiError, match="extend-by"):
        api.create(useless)
    assert name(api.unchecked.create(useless)) == "claim"


def test_emptying_a_namespace_leaves_no_sandbox_or_pod(api):
    api.warm_pool(replicas=2)
    api.claim()
    stuck = sandbox()
    stuck["metadata"]["finalizers"] = ["example.com/hold"]
    api.create(stuck)

    namespaces.empty(api)

    assert api.list("Sandbox") + api.list("Pod") == []
