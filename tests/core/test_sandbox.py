"""A Sandbox's Pod, and the conditions that follow it."""

import json

import pytest

from sandkeeper.policies.keys import name_hash
from sandkeeper.policies.objects import annotations, dig, labels, uid
from tests.core.steps import (
    A,
    all_said,
    core,
    edit,
    make_unready,
    reference,
    said,
    suspend_and_resume,
    wait_message,
    wait_replacements,
)
from tests.support.audit import CONTROLLER
from tests.support.builders import claim, pod, pod_template, sandbox, steer, volume
from tests.support.objects import condition, is_true, owns

RUNNING = ("False", "NotSuspended", "Sandbox is not suspended")
SCHEDULED = ("True", "PodScheduled", "")


def test_a_plain_sandbox_has_one_pod_and_exactly_this_status(api):
    with api.record("Sandbox") as seen:
        made = api.create(sandbox("my-sandbox"))
        ready = api.wait_ready("Sandbox", "my-sandbox")

    [its_pod] = api.list("Pod")
    assert its_pod["metadata"]["name"] == "my-sandbox"
    assert its_pod["metadata"]["ownerReferences"] == [reference(made)]
    assert labels(its_pod)[A + "sandbox-name-hash"] == "374de8f5"
    assert annotations(its_pod) == {"karpenter.sh/do-not-disrupt": "true"}
    assert "automountServiceAccountToken" not in its_pod["spec"]
    assert all_said(ready) == {
        "Ready": ("True", "DependenciesReady", "Pod is Ready"),
        "Suspended": RUNNING,
        "PodScheduled": SCHEDULED,
    }
    assert {each["observedGeneration"] for each in ready["status"].pop("conditions")} == {1}
    assert ready["status"].pop("firstReadyTime")
    assert ready["status"] == {
        "selector": A + "sandbox-name-hash=374de8f5",
        "podIPs": [its_pod["status"]["podIP"]],
        "nodeName": its_pod["spec"]["nodeName"],
        "podUID": uid(its_pod),
    }
    first_ready = next(state for state in seen.states() if is_true(state, "Ready"))
    assert annotations(first_ready)[A + "pod-name"] == "my-sandbox"
    assert "finalizers" not in ready["metadata"]
    assert api.list("Service") == []


def test_ready_says_how_far_the_pod_has_come(api):
    api.create(sandbox(podTemplate=pod_template(annotations=steer("Manual"))))
    pending = wait_message(api, "Sandbox", "sandbox", "Pod exists with phase: Pending")

    api.play_pod("sandbox", "NotReady")
    running = wait_message(api, "Sandbox", "sandbox", "Pod is Running but not Ready")
    no_ip = {"podIP": None, "podIPs": None, "conditions": [{"type": "Ready", "status": "True"}]}
    api.set_status("Pod", "sandbox", no_ip)
    addressless = wait_message(api, "Sandbox", "sandbox", "Pod is Ready but has no podIPs yet")

    states = pending, running, addressless
    assert {said(state)[:2] for state in states} == {("False", "DependenciesNotReady")}
    assert len({condition(state, "Ready")["lastTransitionTime"] for state in states}) == 1


def test_an_unschedulable_pod_has_its_condition_copied(api):
    api.create(sandbox(podTemplate=pod_template(nodeSelector={"no": "such"})))

    stuck = api.wait_reason("Sandbox", "sandbox", "Unschedulable", "PodScheduled")

    assert "didn't match Pod's node affinity/selector" in said(stuck, "PodScheduled")[2]
    assert "nodeName" not in stuck["status"]


@pytest.mark.parametrize(
    ("phase", "message"), [("Succeeded", "Pod completed successfully"), ("Failed", "Pod failed")]
)
def test_a_pod_that_ends_stays_and_is_reported_as_finished(api, settle, phase, message):
    api.warm_pool(replicas=0)
    api.claim()
    before = api.get("Pod", "claim")

    api.play_pod("claim", phase)
    finished = api.wait_reason("SandboxClaim", "claim", f"Pod{phase}")
    settle()

    for obj in (finished, api.get("Sandbox", "claim")):
        assert said(obj) == ("False", f"Pod{phase}", message)
        assert said(obj, "Finished") == ("True", f"Pod{phase}", message)
    assert uid(api.get("Pod", "claim")) == uid(before)


def test_a_spec_edit_reaches_only_the_next_pod(api):
    api.create(sandbox())
    api.wait_ready("Sandbox", "sandbox")
    first = api.get("Pod", "sandbox")

    edit(api, "Sandbox", "sandbox", podTemplate=pod_template(image="busybox:new"))
    api.wait("Sandbox", "sandbox", lambda s: condition(s, "Ready")["observedGeneration"] == 2)
    assert api.get("Pod", "sandbox")["spec"] == first["spec"]

    api.delete("Pod", "sandbox")
    second = api.wait("Pod", "sandbox", lambda found: uid(found) != uid(first))
    assert second["spec"]["containers"][0]["image"] == "busybox:new"


def test_a_drained_pod_loses_its_ip_at_once_and_one_new_pod_takes_its_volume(api):
    slow = pod_template(annotations=steer(stop_seconds=3600))
    api.warm_pool(podTemplate=slow, volumeClaimTemplates=[volume()])
    adopted = api.claim()["metadata"]["name"]
    old, disk = api.get("Pod", adopted), api.get("PersistentVolumeClaim", f"data-{adopted}")

    with api.record("Pod") as pods:
        api.delete("Pod", adopted)
        unready = api.wait("SandboxClaim", "claim", lambda found: not is_true(found, "Ready"))
        assert unready["status"]["sandbox"] == {"name": adopted}
        assert "podIPs" not in api.get("Sandbox", adopted)["status"]

        api.delete("Pod", adopted, gracePeriodSeconds="0")
        ready = api.wait_ready("SandboxClaim", "claim")

    new = api.get("Pod", adopted)
    assert pods.names("ADDED").count(adopted) == 1
    assert uid(new) != uid(old)
    assert ready["status"]["sandbox"]["podIPs"] == [new["status"]["podIP"]]
    assert new["spec"]["volumes"][0]["persistentVolumeClaim"] == {"claimName": f"data-{adopted}"}
    assert uid(api.get("PersistentVolumeClaim", f"data-{adopted}")) == uid(disk)


def test_first_ready_time_outlasts_a_blip(api):
    api.create(sandbox())
    first = api.wait_ready("Sandbox", "sandbox")["status"]["firstReadyTime"]

    assert make_unready(api, "sandbox")["status"]["firstReadyTime"] == first


def test_two_owned_pods_are_reported_and_both_left_alone(api, settle):
    made = api.create(sandbox())
    api.wait_ready("Sandbox", "sandbox")
    extra = pod("extra", labels={A + "sandbox-name-hash": name_hash("sandbox")})
    extra["metadata"]["ownerReferences"] = [reference(made)]

    api.create(extra)
    confused = api.wait_reason("Sandbox", "sandbox", "MultiplePods")
    settle()

    assert said(confused)[2] == (
        "multiple Pods (2) are controlled by this Sandbox; refusing to choose or create a Pod"
    )
    assert [event["type"] for event in api.events("sandbox", "MultiplePods")] == ["Warning"]
    assert len(api.list("Pod")) == 2
    api.delete("Pod", "extra")
    api.wait_ready("Sandbox", "sandbox")


def test_the_pod_name_annotation_overrides_the_name_until_that_pod_is_gone(api):
    api.create(pod("elsewhere", labels={A + "adoptable": "true"}))
    made = api.create(sandbox(annotations={A + "pod-name": "elsewhere"}))
    api.wait_ready("Sandbox", "sandbox")
    [adopted] = api.list("Pod")
    assert owns(made, adopted)

    api.delete("Pod", "elsewhere")

    api.wait("Sandbox", "sandbox", lambda s: annotations(s).get(A + "pod-name") == "sandbox")
    assert owns(made, api.get("Pod", "sandbox"))


def test_a_quota_shows_in_status_and_the_pod_starts_once_it_is_raised(api, audit):
    api.create(core("ResourceQuota", "none", {"hard": {"pods": "0"}}))
    api.wait("ResourceQuota", "none", lambda quota: dig(quota, "status", "used"))
    api.warm_pool(replicas=0)
    api.create(claim())
    edit(api, "SandboxWarmPool", "pool", replicas=1)

    refused = wait_message(api, "SandboxClaim", "claim", "exceeded quota: none")
    assert said(refused)[:2] == ("False", "ReconcilerError")
    assert said(api.sandbox_of("claim")) == said(refused)
    assert "exceeded quota" in api.wait_event("claim", "SandboxPodCreateFailed")["message"]
    waiting = {uid(found) for found in api.wait_list("Sandbox", lambda found: len(found) == 2)}

    def backed_off(_):
        starts = [e.start for e in audit.writes(resource="pods", name="claim", code=403)]
        return len(starts) > 1 and starts[-1] - starts[-2] > 1

    api.wait("Sandbox", "claim", backed_off)
    assert len(audit.writes(resource="pods", name="claim", code=403)) < 20

    edit(api, "ResourceQuota", "none", hard={"pods": "10"})
    api.wait_ready("SandboxClaim", "claim")
    assert {uid(found) for found in api.wait_all_ready("Sandbox", 2)} == waiting


def test_a_malformed_sandbox_says_so_and_stops_no_other(api, kubectl):
    broken = {"spec": {"containers": "none", "volumes": 3}}
    api.unchecked.create(sandbox("a", podTemplate=broken))
    api.unchecked.create(sandbox("b", podTemplate=broken, service=True))
    api.unchecked.create(sandbox("c", podTemplate=broken, volumeClaimTemplates=[volume()]))
    ports = [{"containerPort": 1, "protocol": 5}, {"containerPort": "x"}, {"containerPort": [1]}]
    odd = pod_template(container={"ports": ports})
    api.unchecked.create(sandbox("d", podTemplate=odd, service=True))
    # JSON this deep can be read by the controller's library, but not written.
    deep = json.dumps(sandbox("e", podTemplate=pod_template(volumes="DEEP")))
    deep = deep.replace('"DEEP"', '[{"a":' * 200 + "1" + "}]" * 200)
    kubectl(
        "create",
        "--validate=false",
        f"--as={CONTROLLER}",
        "--as-group=system:masters",
        "-f-",
        stdin=deep,
    )
    api.create(sandbox("sound"))

    api.wait_ready("Sandbox", "sound")
    for name in "abcde":
        reported = api.wait_reason("Sandbox", name, "InvalidConfiguration")
        assert not said(reported)[2].startswith("Error seen")


def test_what_befalls_pods_while_the_controller_is_down_is_handled_when_it_returns(
    api, controller, settle
):
    api.warm_pool(replicas=0)
    api.claim()
    api.create(sandbox("done", podTemplate=pod_template(annotations=steer("Succeeded"))))
    api.wait_reason("Sandbox", "done", "PodSucceeded")

    controller.stop()
    for pod_name in ("claim", "done"):
        api.delete("Pod", pod_name, gracePeriodSeconds="0")
    controller.start("--disable-sandbox-events", "--log-level=debug")

    assert wait_replacements(api, "SandboxClaim", "claim", 1)["lastReason"] == "Unknown"
    api.create(sandbox("quiet"))
    api.wait_ready("Sandbox", "quiet")
    suspend_and_resume(api, "quiet")
    settle()
    assert api.find("Pod", "done") is None
    assert said(api.get("Sandbox", "done"), "Finished")[1] == "PodSucceeded"
    # Lost work is announced even with the Sandbox Events off.
    assert len(api.events("claim", "PodReplaced")) == 2
    assert {event["involvedObject"]["kind"] for event in api.events("quiet")} <= {"Pod"}
    lines = [line for line in controller.logged("reconciled") if line["queue"] == "sandbox"]
    named = {line.get("claim") for line in lines if line["object"] == f"{api.namespace}/claim"}
    assert named == {f"{api.namespace}/claim"}
