"""docs/migration.md, step by step: from agent-sandbox to Sandkeeper, and back."""

import sys

import pytest

from sandkeeper.dev.real import release
from sandkeeper.policies import keys
from sandkeeper.policies.objects import annotations, dig, labels, name, uid
from tests.real import old_world
from tests.real.site import footprint
from tests.support import builders
from tests.support.objects import is_deleting, is_true
from tests.support.tools import Tool
from tests.takeover import old_crds, stand_in

pytestmark = pytest.mark.real

KEPT_KINDS = (*old_crds.KINDS, "Service", "PersistentVolumeClaim", "NetworkPolicy")


class Inventory:
    """What was there at the start. More may come, but none of this may go or restart."""

    def __init__(self, api):
        self._api = api
        self._objects = self._objects_now()
        self._pods = {name(pod): footprint(api, name(pod)) for pod in api.list("Pod")}

    def assert_untouched(self):
        assert self._objects <= self._objects_now()
        assert {pod: footprint(self._api, pod) for pod in self._pods} == self._pods

    def _objects_now(self):
        found = [obj for kind in KEPT_KINDS for obj in self._api.list(kind)]
        return {(obj["kind"], name(obj), uid(obj)) for obj in found if not is_deleting(obj)}


def stop_old_controller(old):
    old.patch("Deployment", old_world.CONTROLLER, {"spec": {"replicas": 0}})
    old.wait_list("Pod", lambda pods: not pods)
    old.patch("Lease", stand_in.LEASE, {"spec": {"leaseDurationSeconds": 1}})


def assert_sandkeeper_stands_by(site, old, api):
    """Its pods are Ready, so they reach the Lease; and they let renewal after renewal pass."""
    renewals = set()

    def renewed_thrice(lease):
        assert old_world.holder(lease) == stand_in.HOLDER
        renewals.add(lease["spec"]["renewTime"])
        return len(renewals) > 3

    old.wait("Lease", stand_in.LEASE, renewed_thrice)
    assert "status" not in api.get("SandboxClaim", "in-the-gap")
    logs = [site.log(pod) for pod in site.operator_pods("controller")]
    assert ['"leading"' in log for log in logs] == [False, False]


def assert_served(api):
    api.wait_ready("SandboxClaim", "in-the-gap")
    adopted = api.sandbox_of("in-the-gap")
    assert name(adopted) in ("pool-first", "pool-other")
    api.wait("Pod", name(adopted), lambda pod: keys.SAFE_TO_EVICT not in annotations(pod))
    api.wait("SandboxWarmPool", "pool", lambda pool: dig(pool, "status", "readyReplicas") == 2)
    api.wait_gone("Sandbox", "overdue")
    veteran = api.wait_ready("Sandbox", "veteran")
    assert veteran["status"]["podIPs"] == [api.get("Pod", "named-otherwise")["status"]["podIP"]]
    assert veteran["status"]["service"] == "veteran"
    api.wait_reason("Sandbox", "paused", "SandboxSuspended")
    assert (api.find("Pod", "veteran"), api.find("Pod", "paused")) == (None, None)
    assert name(api.sandbox_of("bound")) == "pool-taken"
    assert is_true(api.get("SandboxClaim", "bound"), "Ready")
    assert_still_selected(api, "pool-taken")


def assert_still_selected(api, sandbox):
    pod = labels(api.get("Pod", sandbox)).items()
    policy = api.get("NetworkPolicy", "template-network-policy")
    assert api.get("Service", sandbox)["spec"]["selector"].items() <= pod
    assert policy["spec"]["podSelector"]["matchLabels"].items() <= pod


def test_the_move_and_the_way_back_restart_no_pod(site, tmp_path):
    site.wipe()
    api, old = site.agents, site.api.within(stand_in.NAMESPACE)
    crds = Tool(sys.executable, "-m", "sandkeeper", "crds", env=site.cluster.env())
    webhook = old_world.start_controller(site, tmp_path)
    old_world.populate(api, webhook)
    site.exec(api, "pool-taken", "sh", "-c", "echo thesis >/data/work")
    inventory = Inventory(api)

    report = crds("--check").stdout
    assert "v1alpha1 records may remain" in report
    assert f"the controller {stand_in.HOLDER} holds it" in report
    crds("--storage-only")
    api.create(builders.claim("in-the-gap"))
    overdue = {"shutdownTime": "2020-01-01T00:00:00Z", "shutdownPolicy": "Delete"}
    api.create(builders.sandbox("overdue", **overdue))
    shared_lease = f"--set=controller.leaderElectionNamespace={stand_in.NAMESPACE}"
    site.helm(4, "install", "--wait", "--skip-crds", shared_lease)
    release.wait_admitting(api)
    assert_sandkeeper_stands_by(site, old, api)
    stop_old_controller(old)

    assert_served(api)
    inventory.assert_untouched()

    api.patch("SandboxClaim", "bound", {"spec": {"ttl": {"seconds": 3600}}})
    site.helm(4, "uninstall", "--wait")
    for kind in old_crds.KINDS:
        site.kubectl("replace", "-f", "-", stdin=old_crds.crd(kind, "v1beta1", webhook))
    old.patch("Deployment", old_world.CONTROLLER, {"spec": {"replicas": 1}})
    old_world.wait_controller(old)

    paused = old_crds.wait_readable(api, old_crds.old_path(api, "Sandbox", "paused"))
    assert paused["spec"]["replicas"] == 0
    bound = api.wait("SandboxClaim", "bound", lambda claim: "ttl" not in claim["spec"])
    assert bound["spec"]["lifecycle"]["shutdownTime"] == "2999-01-01T00:00:00Z"
    inventory.assert_untouched()
    assert site.exec(api, "pool-taken", "cat", "/data/work") == "thesis\n"
    stop_old_controller(old)
