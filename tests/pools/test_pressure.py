"""Pools beside users who wait for quota, and pools with members that cannot serve."""

import pytest

from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies.kinds import Sandbox
from sandkeeper.policies.objects import dig, name, uid
from sandkeeper.policies.times import parse_time
from tests.core.steps import edit, wait_message
from tests.support.builders import claim, pod_template, pool, sandbox, steer, template, volume
from tests.support.objects import condition, created
from tests.support.pools import members, wait_members
from tests.support.together import together


def limit(api, hard):
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "limit"}}
    api.create(quota | {"spec": {"hard": hard}})
    api.wait(
        "ResourceQuota",
        "limit",
        lambda q: dig(q, "status", "used", default={}).keys() == hard.keys(),
    )


def wait_degraded(api, reason, of="pool"):
    return condition(api.wait_reason("SandboxWarmPool", of, reason, "Degraded"), "Degraded")


def wanting(**limits):
    return pod_template(container={"resources": {"limits": limits}})


@together
def test_room_that_comes_free_goes_to_the_claim_that_waits(api):
    limit(api, {"pods": "2"})
    api.warm_pool(1)
    api.claim("a")
    wait_members(api, 1)
    api.claim("b")
    api.create(claim("c"))
    wait_message(api, "SandboxClaim", "c", "exceeded quota")
    waiting = api.sandbox_of("c")
    wait_members(api, 0)
    assert (
        "a sandbox waits for pods"
        in api.wait("SandboxWarmPool", "pool", lambda found: "replicas" not in found["status"])[
            "status"
        ]["conditions"][0]["message"]
    )

    with api.record("Pod") as seen:
        api.delete("SandboxClaim", "a")
        api.wait_ready("SandboxClaim", "c")

    assert seen.names("ADDED") == ["c"]
    assert uid(api.sandbox_of("c")) == uid(waiting)
    api.delete("SandboxClaim", "b")
    wait_members(api, 1)


@together
def test_one_member_gives_way_to_a_resume(api):
    limit(api, {"pods": "3"})
    # While the member's pod terminates it still counts, and no second member may go meanwhile.
    api.warm_pool(3, podTemplate=pod_template(annotations=steer(stop_seconds=3)))
    mine = name(api.claim())
    edit(api, "Sandbox", mine, operatingMode="Suspended")
    idle = wait_members(api, 3)

    with api.record("Pod") as seen:
        edit(api, "Sandbox", mine, operatingMode="Running")
        api.wait_ready("Sandbox", mine)
        wait_members(api, 3, each=bool)

    assert seen.names("ADDED") == [mine]
    [gone] = seen.names("DELETED")
    assert gone in map(name, idle)
    assert gone in api.wait_event("pool", "MemberGaveWay")["message"]


@together
def test_only_members_that_hold_the_resource_give_way_and_only_as_many_as_it_takes(api):
    api.warm_pool(2)
    api.create(template("gpu", podTemplate=wanting(**{"example.com/gpu": 1})))
    limit(api, {"requests.example.com/gpu": "3"})
    api.create(pool("gpu", template="gpu", replicas=3))
    api.wait_list("Pod", lambda found: len(found) == 5)

    with api.record("Pod") as seen:
        api.create(sandbox("too-large", podTemplate=wanting(**{"example.com/gpu": 4})))
        api.create(sandbox(podTemplate=wanting(**{"example.com/gpu": 2})))
        api.wait("Pod", "sandbox")
        wait_members(api, 3, pool="gpu", each=bool)

    assert [gone.split("-")[0] for gone in seen.names("DELETED")] == ["gpu", "gpu"]


@together
def test_a_member_gives_way_to_a_claim_that_the_count_of_sandboxes_refuses(api):
    limit(api, {"count/sandboxes.agents.x-k8s.io": "2"})
    api.warm_pool(2, envVarsInjectionPolicy="Allowed")

    assert name(api.claim(env=[{"name": "A", "value": "1"}])) == "claim"
    assert len(members(api)) == 1


@together
def test_a_crash_loop_is_named_and_that_member_comes_last(api):
    api.create(template(podTemplate=pod_template(annotations=steer("NotReady"))))
    api.create(pool(replicas=2))
    found = wait_members(api, 2, each=lambda member: dig(member, "status", "podIPs"))
    crashing, slow = map(name, sorted(found, key=lambda m: (created(m), name(m))))

    [container] = api.get("Pod", crashing)["status"]["containerStatuses"]
    container |= {
        "restartCount": 4,
        "state": {"waiting": {"reason": "CrashLoopBackOff"}},
        "lastState": {"terminated": {"reason": "OOMKilled", "exitCode": 137}},
    }
    api.set_status("Pod", crashing, {"containerStatuses": [container]})

    assert wait_degraded(api, "CrashLoopBackOff")["message"] == (
        'container "main" is in CrashLoopBackOff (last exit: OOMKilled), exit code 137'
    )
    api.create(claim())
    assert name(api.sandbox_of("claim")) == slow


@together
def test_a_member_whose_volume_keeps_it_off_every_node_is_replaced(api):
    api.warm_pool(1, volumeClaimTemplates=[volume()])
    [member] = members(api)
    bound = api.get("PersistentVolumeClaim", f"data-{name(member)}")["spec"]["volumeName"]
    on_a_lost_node = {"key": "kubernetes.io/hostname", "operator": "In", "values": ["drained"]}
    affinity = {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_a_lost_node]}]}}
    api.patch("PersistentVolume", bound, {"spec": {"nodeAffinity": affinity}})

    api.delete("Pod", name(member))

    wait_members(api, 1, without=[member])


@together
def test_a_finished_member_is_replaced_at_once_but_not_without_pause(api):
    api.warm_pool(1)
    [first] = members(api)
    api.patch(
        "SandboxTemplate",
        "template",
        {"spec": {"podTemplate": pod_template(annotations=steer("Succeeded"))}},
    )

    with api.record("Sandbox") as seen:
        api.play_pod(name(first), "Failed")
        assert "Pod completed successfully" in wait_degraded(api, "PodFinished")["message"]
        wait_for(lambda: len(seen.names("ADDED")) >= 2, "a second replacement")

    third = seen.states(seen.names("ADDED")[1])[0]
    finished_at = condition(seen.states(name(first))[-1], "Finished")["lastTransitionTime"]
    assert name(first) in seen.names("DELETED")
    assert created(third) >= parse_time(finished_at) + 5


@together
def test_members_that_an_earlier_template_held_up_are_replaced(api):
    api.create(template(podTemplate=pod_template(nodeSelector={"mis": "typed"})))
    api.create(pool())
    wait_degraded(api, "Unschedulable")

    api.patch(
        "SandboxTemplate", "template", {"spec": {"podTemplate": {"spec": {"nodeSelector": None}}}}
    )

    wait_members(api, 1)


@together
def test_a_pools_own_grace_period_replaces_the_flags(api):
    api.create(template(podTemplate=pod_template(annotations=steer("NotReady"))))
    api.create(pool(readinessGracePeriodSeconds=30))
    [first] = wait_members(api, 1, each=bool)

    [second] = wait_members(api, 1, without=[first], each=bool)

    assert created(first) + 30 <= created(second) < created(first) + 300


@together
def test_members_and_cold_starts_copy_the_policy_for_failed_pods(api):
    api.warm_pool(1, failedPodPolicy="Recreate", envVarsInjectionPolicy="Allowed")

    pair = api.claim("warm"), api.claim("cold", env=[{"name": "A", "value": "1"}])

    assert [each["spec"]["failedPodPolicy"] for each in pair] == ["Recreate"] * 2


def ephemeral():
    made = {"volumeClaimTemplate": {"spec": volume()["spec"]}}
    return pod_template(volumes=[{"name": "scratch", "ephemeral": made}])


def with_overhead(api):
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "kata"}
    runtime |= {"metadata": {"name": api.namespace}, "overhead": {"podFixed": {"memory": "1Gi"}}}
    api.create(runtime)
    return pod_template(
        runtimeClassName=api.namespace, container={"resources": {"requests": {"memory": "1Mi"}}}
    )


def with_devices(api):
    """No node has such a device, so these pods stay Pending, and hold their claims all the same."""
    wanted = {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu", "count": 2}}]}
    claims = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaimTemplate"}
    api.create(claims | {"metadata": {"name": "gpus"}, "spec": {"spec": {"devices": wanted}}})
    return pod_template(resourceClaims=[{"name": "gpus", "resourceClaimTemplateName": "gpus"}])


@pytest.mark.parametrize(
    ("resource", "most", "holder"),
    [
        pytest.param("requests.memory", "2050Mi", with_overhead, id="overhead"),
        pytest.param("requests.storage", "2Gi", lambda api: ephemeral(), id="ephemeral"),
        pytest.param("gpu.deviceclass.resource.k8s.io/devices", "4", with_devices, id="devices"),
    ],
)
@together
def test_a_member_gives_way_whatever_it_holds_the_resource_through(api, resource, most, holder):
    def is_full(quota):
        return quota["status"]["used"] == quota["status"]["hard"]

    def is_member_over_quota(found):
        return Sandbox(found).is_member and "exceeded quota" in Sandbox(found).ready_message

    limit(api, {resource: most})
    pod = holder(api)
    api.create(template(podTemplate=pod))
    api.create(pool(replicas=2))
    api.wait("ResourceQuota", "limit", is_full)

    api.create(sandbox(podTemplate=pod))

    api.wait_event("pool", "MemberGaveWay")
    if holder is with_devices:
        api.wait("Pod", "sandbox", lambda found: dig(found, "status", "resourceClaimStatuses"))
        # `Degraded` tells of the older member, which has no node. The new one has no devices.
        api.wait_list("Sandbox", lambda found: any(map(is_member_over_quota, found)))
    else:
        api.wait_ready("Sandbox", "sandbox")
        wait_degraded(api, "QuotaExceeded")
    assert len(api.events("pool", "MemberGaveWay")) == 1
