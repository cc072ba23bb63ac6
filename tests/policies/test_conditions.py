"""The conditions' rows that a cluster shows rarely or only for a moment."""

import pytest

from sandkeeper.controller.trim import trim_pod
from sandkeeper.policies import conditions
from sandkeeper.policies.claims.status import claim_ready, observed_ready, recorded_key
from sandkeeper.policies.conditions import Refusal, not_ready
from sandkeeper.policies.kinds import Pod, Sandbox, View, view
from sandkeeper.policies.objects import owner_reference
from sandkeeper.policies.sandboxes.status import Children, sandbox_conditions
from tests.admission.judging import stored
from tests.support.builders import claim, sandbox

UP = {"phase": "Running", "podIPs": [{"ip": "10.0.0.1"}]}
UP["conditions"] = [{"type": "Ready", "status": "True"}]
OOM = {"terminated": {"reason": "OOMKilled", "exitCode": 137}}
SUSPENDED = {"operatingMode": "Suspended"}


def pod(*, going=False, **status):
    metadata = {"uid": "pod"} | ({"deletionTimestamp": "x"} if going else {})
    return Pod({"metadata": metadata, "status": UP | status})


def scheduled(status, **more):
    return pod(conditions=[{"type": "PodScheduled", "status": status, **more}])


def containers(key="containerStatuses", **status):
    return pod(conditions=[], **{key: [{"name": "main", **status}]})


def disrupted(reason, phase):
    target = {"type": "DisruptionTarget", "status": "True", "reason": reason, "message": "Why."}
    return pod(phase=phase, conditions=[target])


def row(type, spec, **children):
    found = sandbox_conditions(view(sandbox(**spec)), Children(**children))
    return next((" | ".join(each[1:]) for each in found if each and each.type == type), None)


@pytest.mark.parametrize(
    ("spec", "children", "expected"),
    [
        ({}, {}, "False | DependenciesNotReady | Pod does not exist"),
        (
            {"service": True},
            {"pod": pod()},
            "False | DependenciesNotReady | Pod is Ready; Service does not exist",
        ),
        (
            {},
            {"service": {"a": 1}},
            "False | DependenciesNotReady | Pod does not exist; Service Exists",
        ),
        (
            {},
            {"pod": pod(going=True)},
            "False | PodTerminating | Pod is terminating",
        ),
        ({}, {"pod": pod(phase="Failed"), "service": {"a": 1}}, "False | PodFailed | Pod failed"),
        ({}, {"error": Refusal.invalid("x")}, "False | InvalidConfiguration | x"),
        (
            {},
            {"pod": pod(phase="Failed", going=True)},
            "False | PodTerminating | Pod is terminating",
        ),
        (
            {},
            {"pod": disrupted("DeletionByPodGC", "Failed")},
            "False | PodTerminating | Pod is terminating",
        ),
        (
            {},
            {"pod": disrupted("TerminationByKubelet", "Succeeded")},
            "False | PodFailed | Pod failed: TerminationByKubelet: Why.",
        ),
        (
            {},
            {"pod": pod(phase="Failed", containerStatuses=[{"name": "main", "state": OOM}])},
            'False | PodFailed | Pod failed: OOMKilled: container "main" ran out of memory',
        ),
        (
            {"failedPodPolicy": "Recreate"},
            {"pod": pod(phase="Failed")},
            "False | DependenciesNotReady | Pod does not exist",
        ),
        (SUSPENDED, {"error": Refusal.error("x")}, "False | ReconcilerError | Error seen: x"),
        (
            SUSPENDED,
            {"pod": pod(phase="Failed")},
            "False | SandboxSuspended | Sandbox is suspending",
        ),
    ],
)
def test_ready(spec, children, expected):
    assert row("Ready", spec, **children) == expected


@pytest.mark.parametrize(
    ("its_pod", "added"),
    [
        (containers(state={"waiting": {"reason": "ContainerCreating"}}), ""),
        (containers(state={"running": {}}, restartCount=3, lastState=OOM), ""),
        (
            containers(state={"waiting": {"reason": "ErrImagePull"}}),
            '; container "main" is waiting: ErrImagePull',
        ),
        (
            containers(
                "initContainerStatuses", state={"waiting": {"reason": "CreateContainerConfigError"}}
            ),
            '; init container "main" is waiting: CreateContainerConfigError',
        ),
        (
            containers(state={"waiting": {"reason": "CrashLoopBackOff"}}, lastState=OOM),
            '; container "main" is in CrashLoopBackOff (last exit: OOMKilled)',
        ),
        (
            containers(state=OOM, restartCount=1),
            '; container "main" is in CrashLoopBackOff (last exit: OOMKilled)',
        ),
    ],
)
def test_a_containers_trouble_comes_between_the_pod_and_the_service(its_pod, added):
    assert row("Ready", {}, pod=its_pod, service={"a": 1}) == (
        f"False | DependenciesNotReady | Pod is Running but not Ready{added}; Service Exists"
    )


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({"restartPolicy": "Always"}, "PodFailed"),
        ({"restartPolicy": "Always", "containers": [{"restartPolicy": "Never"}]}, "PodSucceeded"),
        ({"restartPolicy": "OnFailure"}, "PodSucceeded"),
        ({"restartPolicy": "Never"}, "PodSucceeded"),
    ],
)
def test_a_completed_pod_that_always_restarts_was_stopped_by_its_kubelet(spec, reason):
    completed = [{"type": "Ready", "status": "False", "reason": "PodCompleted"}]
    reported = pod(phase="Succeeded", conditions=completed) | {"spec": {"containers": [{}]} | spec}

    assert reason in row("Finished", {}, pod=Pod(trim_pod(dict(reported))))


def test_several_pods_come_before_an_error():
    assert "MultiplePods" in row("Ready", {}, pod_count=2, error=Refusal.error("x"))


def test_a_suspension_is_not_confirmed_while_the_pod_is_unknown():
    assert row("Suspended", SUSPENDED, pod_failed=True) == (
        "Unknown | PodStateUnknown | Pod state is unknown. Sandbox suspension cannot be confirmed"
    )


@pytest.mark.parametrize(
    ("its_pod", "expected"),
    [
        (None, None),
        (
            pod(),
            "Unknown | PodSchedulingUnknown | Pod has not reported a PodScheduled condition yet",
        ),
        (pod(going=True), "False | PodTerminating | Pod is terminating"),
        (scheduled("True"), "True | PodScheduled | "),
        (scheduled("False"), "False | PodSchedulingUnknown | "),
        (scheduled("False", reason="Gated", message="m"), "False | Gated | m"),
    ],
)
def test_pod_scheduled(its_pod, expected):
    assert row("PodScheduled", {}, pod=its_pod) == expected


@pytest.mark.parametrize(
    ("spec", "going", "finished"), [({}, False, True), ({}, True, False), (SUSPENDED, False, False)]
)
def test_only_a_pod_that_ended_by_itself_is_finished(spec, going, finished):
    assert bool(row("Finished", spec, pod=pod(phase="Failed", going=going))) is finished


def test_a_transition_time_moves_only_with_the_status():
    obj, times = {"metadata": {"generation": 3}}, []
    steps = not_ready("A", "a"), not_ready("B", "b"), not_ready("B", "b")._replace(status="True")

    for now, step in enumerate(steps):
        obj["status"] = {"conditions": conditions.stamped([step, None], View(obj), now)}
        [stored] = obj["status"]["conditions"]
        times.append(stored["lastTransitionTime"][-3:])

    assert times == ["00Z", "00Z", "02Z"]
    assert stored["observedGeneration"] == 3


@pytest.mark.parametrize(
    ("theirs", "its_pod", "expected"),
    [
        (None, None, not_ready("SandboxNotReady", "Sandbox is not ready")),
        (Refusal.error("quota").condition, None, not_ready("ReconcilerError", "Error seen: quota")),
        (not_ready("InvalidConfiguration", "x"), None, not_ready("InvalidConfiguration", "x")),
        (
            not_ready("DependenciesNotReady", "Pending"),
            scheduled("False", message="full"),
            not_ready("DependenciesNotReady", "Pending; waiting for a node: full"),
        ),
    ],
)
def test_a_claims_ready(theirs, its_pod, expected):
    bound = {"status": {"conditions": [theirs._asdict()] if theirs else []}}

    assert claim_ready(Sandbox(bound), its_pod) == expected


def test_a_restored_claim_says_that_its_sandbox_is_there_with_no_owner():
    restored = view(claim(annotations={"agents.x-k8s.io/sandbox-name": "pool-abcde"}))
    unowned = view(sandbox(recorded_key(restored)[1]))
    taken = sandbox("pool-abcde")
    taken["metadata"]["ownerReferences"] = [{"apiVersion": "v1", "kind": "X", "controller": True}]

    ready = observed_ready(restored, None, None, unowned)

    assert ready.reason == "SandboxMissing"
    assert ready.message.startswith('Sandbox "pool-abcde" exists but has no owner')
    assert observed_ready(restored, None, None, view(taken)).message == "Sandbox does not exist"


def bound_to(asking, status, **fields):
    bound = sandbox(**fields)
    bound["metadata"]["ownerReferences"] = [owner_reference(asking)]
    ready = {"type": "Ready", "status": "True", "reason": "DependenciesReady", "message": ""}
    return view(bound) | {"status": {"conditions": [ready], "podIPs": ["10.0.0.1"]} | status}


def stored_claim(**status):
    return view(stored(claim(), uid="c", generation=2, status=status))


CURRENT = {"podUID": "pod", "observedGeneration": 2}
OLDER = CURRENT | {"observedGeneration": 1}
IN_USE = {"firstReadyTime": "2026-01-01T00:00:00Z"}
STILL_READY = IN_USE | {"conditions": [{"type": "Ready", "status": "True"}]}


@pytest.mark.parametrize(("address", "expected"), [("10.0.0.1", "True"), ("10.0.0.2", "False")])
@pytest.mark.parametrize(
    ("status", "fields"),
    [
        pytest.param({}, {}, id="plain"),
        pytest.param(IN_USE, {}, id="ready-again"),
        pytest.param({}, {"claimSetup": {}}, id="set-up"),
    ],
)
def test_a_claim_is_ready_only_at_its_pods_address(status, fields, address, expected):
    asking = stored_claim(**status)
    adopted = bound_to(asking, {"podIPs": [address], "setup": CURRENT}, **fields)

    assert observed_ready(asking, adopted, pod()).status == expected


@pytest.mark.parametrize(
    ("status", "record", "expected"),
    [
        pytest.param({}, CURRENT, "True", id="set-up-for-the-edit"),
        pytest.param({}, OLDER, "False", id="update-under-way"),
        pytest.param({}, CURRENT | {"version": "old"}, "False", id="another-files-version"),
        pytest.param(IN_USE, OLDER, "False", id="ready-again-after-the-update"),
        pytest.param(IN_USE, OLDER | {"message": "no Secret"}, "True", id="keeps-earlier-files"),
        pytest.param(STILL_READY, OLDER, "True", id="an-update-leaves-ready-alone"),
    ],
)
def test_a_claim_turns_ready_with_the_files_of_its_last_edit(status, record, expected):
    asking = stored_claim(**status)
    bound = bound_to(asking, {"setup": record, "claimedTime": "x"}, claimSetup={})

    assert observed_ready(asking, bound, pod()).status == expected
