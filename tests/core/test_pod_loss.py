"""Pods that are drained, fail, succeed or crash, and what the Sandbox and its claim then say."""

from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies import keys
from sandkeeper.policies.objects import annotations, dig, name, uid
from tests.core.steps import (
    all_said,
    edit,
    evict,
    members,
    said,
    suspend_and_resume,
    wait_message,
    wait_replacements,
)
from tests.support import clocks
from tests.support.builders import pod_template, sandbox, steer, volume
from tests.support.objects import condition, is_deleting
from tests.support.together import outcomes, together  # noqa: F401 (a fixture)

SUCCEEDED = ("True", "PodSucceeded", "Pod completed successfully")
EVICTED = {"phase": "Failed", "reason": "Evicted", "message": "The node was low on memory. "}


def pod_requests(audit, api, verb):
    writes = audit.writes(namespace=api.namespace, resource="pods", code=(200, 201))
    return [write for write in writes if write.verb == verb]


@together
def test_a_drain_is_counted_and_announced_and_a_pause_is_not(api):
    api.warm_pool(podTemplate=pod_template(annotations=steer(stop_seconds=3600)))
    bound = name(api.claim(lifecycle={"ttlSecondsAfterFinished": 0, "shutdownPolicy": "Delete"}))

    with api.record("Sandbox") as seen:
        evict(api, bound)
        terminating = api.wait_reason("SandboxClaim", "claim", "PodTerminating")
        api.play_pod(bound, "Failed")  # as its containers are killed
        api.delete("Pod", bound, gracePeriodSeconds="0")
        counted = wait_replacements(api, "SandboxClaim", "claim", 1)

    assert said(terminating) == ("False", "PodTerminating", "Pod is terminating")
    assert not any(condition(state, "Finished") for state in seen.states())
    assert counted["lastReason"] == "EvictionByEvictionAPI"
    assert counted["lastTime"] >= api.get("Pod", bound)["metadata"]["creationTimestamp"]
    for told in (bound, "claim"):
        event = api.wait_event(told, "PodReplaced")
        assert (event["type"], "as by a drain" in event["message"]) == ("Warning", True)

    edit(api, "Sandbox", bound, operatingMode="Suspended")
    api.wait("Pod", bound, is_deleting)
    edit(api, "Sandbox", bound, operatingMode="Running")
    api.delete("Pod", bound, gracePeriodSeconds="0")
    assert api.wait_ready("Sandbox", bound)["status"]["podReplacements"] == counted


@together
def test_a_pod_that_a_member_lost_is_not_counted_against_its_claim(api):
    api.warm_pool()
    [member] = members(api)
    first = api.get("Pod", member)

    api.delete("Pod", member)
    api.wait("Sandbox", member, lambda s: s["status"].get("podUID") not in (None, uid(first)))

    assert name(api.claim()) == member
    claimed = api.wait("Sandbox", member, lambda s: "claimedTime" in s["status"])
    assert "podReplacements" not in claimed["status"]


@together
def test_a_job_that_succeeded_runs_again_only_after_a_suspension(api, audit):
    api.create(sandbox(podTemplate=pod_template(restartPolicy="Never")))
    api.wait_ready("Sandbox", "sandbox")
    api.play_pod("sandbox", "Succeeded")
    finished = api.wait_reason("Sandbox", "sandbox", "PodSucceeded")

    api.delete("Pod", "sandbox")
    podless = api.wait("Sandbox", "sandbox", lambda s: "nodeName" not in s["status"])

    assert said(podless) == ("False", *SUCCEEDED[1:])
    assert condition(podless, "Finished") == condition(finished, "Finished")
    assert api.list("Pod") == []
    resumed = suspend_and_resume(api, "sandbox")
    assert "podReplacements" not in resumed["status"]
    assert said(resumed, "Finished") is None
    assert len(pod_requests(audit, api, "create")) == 2


@together
def test_the_time_after_finishing_runs_on_when_the_pod_is_deleted(api):
    api.warm_pool(replicas=0)
    api.claim(lifecycle={"ttlSecondsAfterFinished": 4})

    api.play_pod("claim", "Succeeded")
    api.delete("Pod", "claim")

    assert said(api.wait_reason("SandboxClaim", "claim", "ClaimExpired"), "Finished") == SUCCEEDED


@together
def test_a_job_that_is_evicted_and_exits_with_0_has_failed(api):
    """An eviction for storage leaves the status of a pod that succeeded, and an Event."""
    api.warm_pool(replicas=0, podTemplate=pod_template(restartPolicy="Never"))
    api.claim()
    about = {"kind": "Pod", "name": "claim", "namespace": api.namespace}
    event = {"apiVersion": "v1", "kind": "Event", "metadata": {"name": "evicted"}}
    about["uid"] = uid(api.get("Pod", "claim"))
    api.create(event | {"reason": "Evicted", "involvedObject": about})

    api.play_pod("claim", "Succeeded")
    failed = api.wait("SandboxClaim", "claim", lambda found: condition(found, "Finished"))

    assert said(failed)[1] == "PodFailed"
    assert said(failed)[2].startswith("Pod failed: Evicted: ")
    api.delete("Event", "evicted")
    edited = api.patch("Sandbox", "claim", {"spec": {"service": False}})["metadata"]["generation"]
    later = api.wait(
        "Sandbox", "claim", lambda s: condition(s, "Ready")["observedGeneration"] == edited
    )
    assert said(later) == said(failed)


@together
def test_an_evicted_pod_stays_with_its_cause_until_it_is_deleted(api):
    api.warm_pool(replicas=0)
    api.claim()

    api.set_status("Pod", "claim", EVICTED)
    failed = api.wait_reason("SandboxClaim", "claim", "PodFailed")

    assert said(failed)[2] == "Pod failed: Evicted: The node was low on memory."
    assert said(failed, "Finished") == ("True", "PodFailed", "Pod failed")
    assert api.wait_event("claim", "PodFailed")["message"] == said(failed)[2]
    api.delete("Pod", "claim")
    assert wait_replacements(api, "SandboxClaim", "claim", 1)["lastReason"] == "Evicted"


@together
def test_recreate_replaces_a_failed_pod_ever_more_slowly_and_never_shows_it(api, audit):
    api.create(sandbox(failedPodPolicy="Recreate", service=True, volumeClaimTemplates=[volume()]))
    ready = api.wait_ready("Sandbox", "sandbox")
    kept = [uid(found) for kind in ("Service", "PersistentVolumeClaim") for found in api.list(kind)]

    with api.record("Sandbox") as seen:
        for count in (1, 2):
            api.set_status("Pod", "sandbox", EVICTED)
            assert wait_replacements(api, "Sandbox", "sandbox", count)["lastReason"] == "Evicted"

    assert {said(state)[1] for state in seen.states()} == {
        "DependenciesReady",
        "DependenciesNotReady",
    }
    assert not any(condition(state, "Finished") for state in seen.states())
    assert all_said(seen.states()[-1]) == all_said(ready)
    assert seen.states()[-1]["metadata"]["generation"] == 1
    assert [uid(o) for kind in ("Service", "PersistentVolumeClaim") for o in api.list(kind)] == kept
    deletes, creates = (pod_requests(audit, api, verb) for verb in ("delete", "create"))
    for deleted, created, delay in zip(deletes, creates[1:], (5, 10), strict=True):
        assert created.start - deleted.start >= delay
    wait_for(lambda: len(api.events("sandbox", "PodRecreating")) == 2, "an Event for each delay")

    api.play_pod("sandbox", "Succeeded")
    assert said(api.wait_reason("Sandbox", "sandbox", "PodSucceeded"), "Finished") == SUCCEEDED


@together
def test_a_pod_that_has_already_failed_is_replaced_once_the_policy_is_recreate(api):
    api.create(sandbox())
    api.wait_ready("Sandbox", "sandbox")
    api.play_pod("sandbox", "Failed")
    api.wait_reason("Sandbox", "sandbox", "PodFailed")

    edit(api, "Sandbox", "sandbox", failedPodPolicy="Recreate")

    assert wait_replacements(api, "Sandbox", "sandbox", 1)["lastReason"] == "Failed"


@together
def test_a_container_killed_for_memory_shows_while_it_crashes_and_after_it_recovers(api):
    api.warm_pool(replicas=0, service=True)
    api.claim()
    [running] = api.get("Pod", "claim")["status"]["containerStatuses"]
    killed = {"reason": "OOMKilled", "exitCode": 137, "finishedAt": "2026-01-01T00:00:00Z"}
    restarted = running | {"restartCount": 2, "lastState": {"terminated": killed}}
    crashing = restarted | {"state": {"waiting": {"reason": "CrashLoopBackOff"}}}

    def report(ready, container):
        conditions = [{"type": "Ready", "status": str(ready)}]
        api.set_status("Pod", "claim", {"conditions": conditions, "containerStatuses": [container]})

    report(False, crashing)
    assert said(wait_message(api, "SandboxClaim", "claim", "CrashLoopBackOff"))[1:] == (
        "DependenciesNotReady",
        'Pod is Running but not Ready; container "main" is in CrashLoopBackOff '
        "(last exit: OOMKilled); Service Exists",
    )

    report(True, restarted)
    recovered = api.wait_ready("SandboxClaim", "claim")
    assert said(recovered)[2] == "Pod is Ready; Service Exists"
    assert recovered["status"]["containerRestarts"] == {
        "count": 2,
        "container": "main",
        "lastReason": "OOMKilled",
        "lastTime": killed["finishedAt"],
    }
    assert dig(recovered, "status", "sandbox", "serviceFQDN") == (
        f"claim.{api.namespace}.svc.cluster.local"
    )
    api.delete("Sandbox", "claim")
    api.wait_reason("SandboxClaim", "claim", "SandboxMissing")
    api.wait("SandboxClaim", "claim", lambda c: "serviceFQDN" not in c["status"]["sandbox"])


@together
def test_a_sandbox_has_an_event_for_each_stage_of_its_life(api):
    api.create(sandbox())
    api.wait_ready("Sandbox", "sandbox")
    api.play_pod("sandbox", "Succeeded")
    api.wait_reason("Sandbox", "sandbox", "PodSucceeded")
    edit(api, "Sandbox", "sandbox", operatingMode="Suspended")
    api.wait_reason("Sandbox", "sandbox", "PodTerminated", "Suspended")

    edit(api, "Sandbox", "sandbox", shutdownTime="2020-01-01T00:00:00Z")
    api.wait_event("sandbox", "SandboxExpired")

    ours = [e for e in api.events("sandbox") if e["involvedObject"]["kind"] == "Sandbox"]
    assert [(event["type"], event["reason"]) for event in sorted(ours, key=name)] == [
        ("Normal", reason)
        for reason in (
            "SandboxPodCreated",
            "SandboxReady",
            "PodSucceeded",
            "SandboxSuspended",
            "SandboxExpired",
        )
    ]


@together
def test_a_job_that_loses_its_pod_fails_and_runs_again_only_after_a_suspension(api, audit):
    api.warm_pool(replicas=0, podTemplate=pod_template(restartPolicy="Never"))
    api.claim(lifecycle={"ttlSecondsAfterFinished": 0, "shutdownPolicy": "Delete"})

    evict(api, "claim")
    failed = api.wait_reason("SandboxClaim", "claim", "PodFailed")
    api.wait_gone("Pod", "claim")
    clocks.edit(api, "Sandbox", "claim", service=True)

    assert "`sandkeeper resume` runs it again" in said(failed)[2]
    assert said(api.get("Sandbox", "claim")) == said(failed)
    assert api.list("Pod") == []
    assert said(suspend_and_resume(api, "claim"), "Finished") is None
    assert len(pod_requests(audit, api, "create")) == 2


@together
def test_a_job_whose_pod_is_stripped_of_its_label_runs_on(api):
    api.create(sandbox(podTemplate=pod_template(restartPolicy="Never")))
    api.wait_ready("Sandbox", "sandbox")

    api.patch("Pod", "sandbox", {"metadata": {"labels": {keys.NAME_HASH: None}}})

    api.wait("Pod", "sandbox", lambda pod: keys.NAME_HASH in pod["metadata"]["labels"])
    assert said(clocks.edit(api, "Sandbox", "sandbox", service=False))[0] == "True"


@together
def test_a_job_that_has_failed_runs_again_when_somebody_deletes_its_pod(api):
    slow = steer(stop_seconds=1)
    api.create(sandbox(podTemplate=pod_template(restartPolicy="Never", annotations=slow)))
    api.wait_ready("Sandbox", "sandbox")
    api.play_pod("sandbox", "Failed")
    api.wait_reason("Sandbox", "sandbox", "PodFailed")

    api.delete("Pod", "sandbox")

    assert wait_replacements(api, "Sandbox", "sandbox", 1)["lastReason"] == "Failed"


@together
def test_a_heartbeat_brings_back_a_pod_that_its_node_stopped_but_not_a_job(api):
    api.warm_pool(replicas=0)
    api.claim()
    api.create(sandbox("job", podTemplate=pod_template(restartPolicy="Never")))
    api.wait_ready("Sandbox", "job")
    for called in ("claim", "job"):
        api.annotate("Sandbox", called, {keys.LAST_ACTIVITY: "before"})
        api.set_status("Pod", called, EVICTED)
        api.wait_reason("Sandbox", called, "PodFailed")
        assert said(clocks.edit(api, "Sandbox", called, service=True))[1] == "PodFailed"

        api.annotate("Sandbox", called, {keys.LAST_ACTIVITY: "after"})

    assert wait_replacements(api, "SandboxClaim", "claim", 1)["lastReason"] == "Evicted"
    assert said(clocks.edit(api, "Sandbox", "job", service=False))[1] == "PodFailed"


@together
def test_a_node_autoscaler_may_take_a_member_but_not_a_pod_in_use(api):
    key = "karpenter.sh/do-not-disrupt"
    api.warm_pool()
    [member] = members(api)
    assert key not in annotations(api.get("Pod", member))

    api.claim()
    willing = api.claim("willing", additionalPodMetadata={"annotations": {key: "false"}})
    api.create(sandbox())

    for called in (member, "sandbox"):
        api.wait("Pod", called, lambda pod: annotations(pod).get(key) == "true")
    assert annotations(api.get("Pod", name(willing)))[key] == "false"
