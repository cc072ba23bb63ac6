"""Which statuses may wait for a pod to start."""

import pytest

from sandkeeper.policies.conditions import Refusal
from sandkeeper.policies.kinds import Pod, Sandbox
from sandkeeper.policies.sandboxes.status import Children, quiet_until
from sandkeeper.policies.times import format_time
from tests.support.stories import running_pod

NOW = 1_800_000_000
UNSCHEDULABLE = {"conditions": [{"type": "PodScheduled", "status": "False"}]}


def owned_by(kind):
    owner = {"apiVersion": "extensions.agents.x-k8s.io/v1beta1", "kind": kind, "controller": True}
    return {"metadata": {"ownerReferences": [owner]}, "spec": {}}


def pod(age=1, **status):
    return Pod({"metadata": {"creationTimestamp": format_time(NOW - age)}, "status": status})


MEMBER = owned_by("SandboxWarmPool")
CASES = {
    "a-starting-member": (MEMBER, Children(pod()), NOW + 2),
    "a-slow-start": (MEMBER, Children(pod(age=3)), None),
    "our-clock-is-behind": (MEMBER, Children(pod(age=-60)), None),
    "ready": (MEMBER, Children(pod(**running_pod()["status"])), None),
    "adoptable": (MEMBER, Children(pod(**running_pod(ready=False)["status"])), None),
    "finished": (MEMBER, Children(pod(phase="Failed")), None),
    "no-node-fits": (MEMBER, Children(pod(**UNSCHEDULABLE)), None),
    "no-pod": (MEMBER, Children(), None),
    "an-error": (MEMBER, Children(pod(), error=Refusal.error("exceeded quota")), None),
    "a-replaced-pod": (MEMBER | {"status": {"conditions": []}}, Children(pod()), None),
    "claimed": (owned_by("SandboxClaim"), Children(pod()), None),
    "on-its-own": ({"metadata": {}, "spec": {}}, Children(pod()), None),
}


@pytest.mark.parametrize(("sandbox", "found", "until"), CASES.values(), ids=CASES)
def test_only_a_new_member_with_nothing_to_report_is_quiet(sandbox, found, until):
    assert quiet_until(Sandbox(sandbox), found, NOW) == until
