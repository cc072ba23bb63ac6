"""Members that are not Ready: which are kept, which replaced, and what the pool says."""

import time

import pytest

from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies.objects import dig, name, uid
from tests.support.builders import pod_template, policy, pool, steer, template
from tests.support.objects import condition, created
from tests.support.pools import members, resize, wait_members, wait_ready_replicas

IMPATIENT = "--sandbox-warm-pool-readiness-grace-period=1s"


def wait_degraded(api, reason):
    return condition(api.wait_reason("SandboxWarmPool", "pool", reason, "Degraded"), "Degraded")


@pytest.mark.parametrize(
    ("placement", "reason"),
    [
        pytest.param({"nodeSelector": {"no": "node"}}, "Unschedulable", id="unschedulable"),
        pytest.param({"schedulingGates": [{"name": "a.io/b"}]}, "SchedulingGated", id="gated"),
    ],
)
def test_members_that_wait_for_a_node_are_kept_and_go_first(
    api, controller, settle, placement, reason
):
    api.warm_pool(1)
    (ready,) = members(api)
    api.patch("SandboxTemplate", "template", {"spec": {"podTemplate": pod_template(**placement)}})
    settle()
    resize(api, 3)
    wait_degraded(api, reason)
    before = wait_members(api, 3, each=bool)
    wait_for(lambda: time.time() > max(map(created, before)) + 3, "the grace period to pass")

    controller.restart(IMPATIENT)
    settle()
    assert list(map(uid, members(api))) == list(map(uid, before))

    resize(api, 1)
    assert uid(wait_members(api, 1)[0]) == uid(ready)
    api.wait("SandboxWarmPool", "pool", lambda found: "conditions" not in found["status"])
    if reason == "Unschedulable":
        assert api.wait_event("pool", "WarmPoolNotProgressing")["type"] == "Warning"
        assert api.wait_event("pool", "WarmPoolProgressing")["type"] == "Normal"


def test_the_stuck_clock_runs_from_becoming_unready(api, controller):
    api.warm_pool(1)
    (member,) = members(api)
    controller.restart("--sandbox-warm-pool-readiness-grace-period=3s")
    wait_for(lambda: time.time() > created(member) + 4, "the member to be older than the period")

    with api.record("Sandbox") as seen:
        unready_from = int(time.time())
        api.play_pod(name(member), "NotReady")
        replacement = wait_members(api, 1, without=[member], each=bool)[0]

    assert name(member) in seen.names("DELETED")
    assert created(replacement) >= unready_from + 3


def test_a_wrong_image_is_named(api):
    api.create(template(podTemplate=pod_template(annotations=steer("ImagePullFailure"))))
    api.create(pool())

    assert "Back-off pulling image" in wait_degraded(api, "ImagePullFailed")["message"]


@pytest.mark.parametrize("counted", ["pods", "count/sandboxes.agents.x-k8s.io"])
def test_a_full_quota_is_named_and_the_pool_fills_when_it_is_raised(api, counted):
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "limit"}}
    api.create(quota | {"spec": {"hard": {counted: "1"}}})
    api.wait("ResourceQuota", "limit", lambda found: dig(found, "status", "used", counted))
    api.create(template())
    api.create(pool(replicas=2))

    message = wait_degraded(api, "QuotaExceeded")["message"]
    assert "exceeded quota: limit" in message
    if counted != "pods":  # a member's random name in it would mean a new write at each try
        assert '"pool-*"' in message

    api.delete("ResourceQuota", "limit")
    assert "conditions" not in wait_ready_replicas(api, 2)["status"]


def test_members_older_than_a_policys_maximum_are_replaced(api):
    api.warm_pool(1)
    old = members(api)

    api.create(policy(only=api.namespace, ttl={"maxSeconds": 3}))

    (new,) = wait_members(api, 1, without=old, each=bool)
    assert created(new) >= created(old[0]) + 3
