"""What a claim and its Sandbox look like once bound, and that they stay bound."""

import pytest

from sandkeeper.policies.keys import name_hash
from sandkeeper.policies.objects import annotations, dig, labels, name, uid
from sandkeeper.policies.times import parse_time
from tests.core.steps import (
    SAFE_TO_EVICT,
    A,
    all_said,
    edit,
    launch_type,
    members,
    owned_by,
    reference,
    said,
    wait_message,
)
from tests.support.builders import claim, pod_template, pool, sandbox, steer, template, volume
from tests.support.objects import condition, created, is_true

TRACE = {"opentelemetry.io/trace-context": "00-abc-def-01"}
BY_SDK = {A + "created-by": "python-client"}
FIRST_READY = A + "claim-first-ready-at"
MISSING = ("False", "SandboxMissing", "Sandbox does not exist")


def wait_unpooled(api, pod):
    return api.wait("Pod", pod, lambda found: A + "warm-pool-sandbox" not in labels(found))


@pytest.mark.parametrize(
    ("replicas", "launch", "reason", "verb"),
    [
        (1, "warm", "SandboxAdopted", "Adopted warm pool"),
        (0, "cold", "SandboxProvisioned", "Created"),
    ],
)
def test_a_bound_claim_has_the_labels_status_and_event_that_clients_read(
    api, replicas, launch, reason, verb
):
    api.warm_pool(replicas, podTemplate=pod_template(labels={"app": "x"}))
    [expected] = members(api) or ["claim"]

    with api.record("SandboxClaim") as seen:
        made = api.create(claim(labels=BY_SDK, annotations=TRACE))
        api.wait("SandboxClaim", "claim", lambda c: A + "claim-first-ready-at" in annotations(c))

    bound = api.get("Sandbox", expected)
    marks = BY_SDK | {A + "claim-uid": uid(made)}
    marks[A + "sandbox-template-ref-hash"] = name_hash("template")
    assert bound["metadata"]["ownerReferences"] == [reference(made)]
    assert labels(bound) == marks | {A + "launch-type": launch}
    assert bound["spec"]["podTemplate"]["metadata"] == {"labels": marks | {"app": "x"}}
    stamps = TRACE | {A + "pod-name": expected, A + "sandbox-template-ref": "template"}
    assert stamps.items() <= annotations(bound).items()
    assert parse_time(annotations(bound)["sandkeeper.io/claimed-at"]) >= created(made)

    ready = next(state for state in seen.states() if is_true(state, "Ready"))
    assert all_said(ready) == {"Ready": ("True", "DependenciesReady", "Pod is Ready")}
    assert ready["status"]["sandbox"] == {"name": expected, "podIPs": bound["status"]["podIPs"]}
    assert parse_time(condition(ready, "Ready")["lastTransitionTime"]) >= created(made)
    observed = annotations(ready)[A + "controller-first-observed-at"]
    assert "." in observed
    assert parse_time(observed) >= created(made)
    assert annotations(ready).get(A + "sandbox-name") == (expected if replicas else None)
    event = api.wait_event("claim", reason)
    assert (event["type"], event["message"]) == ("Normal", f'{verb} Sandbox "{expected}"')


def test_warm_and_cold_come_out_equal(api):
    given = pod_template(labels={"app": "x"}, annotations={"note": "y"})
    claimed = {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}
    api.warm_pool(podTemplate=given, service=True, claimedPodMetadata=claimed)
    api.create(pool("empty", replicas=0))
    [member] = members(api)
    assert "karpenter.sh/do-not-disrupt" not in annotations(api.get("Pod", member))
    extra = {"labels": {"sandbox.users.io/team": "a"}}

    pair = [api.claim(each, pool=each, additionalPodMetadata=extra) for each in ("pool", "empty")]

    def seen_from_inside(bound):
        pod = api.get("Pod", name(bound))
        for own in ("nodeName", "topologySpreadConstraints"):
            pod["spec"].pop(own, None)
        for own in (A + "sandbox-name-hash", "sandkeeper.io/sandbox-uid", A + "claim-uid"):
            del labels(pod)[own]
        del annotations(pod)[A + "claim-name"]
        return pod["spec"], labels(pod), annotations(pod), "service" in bound["status"]

    assert list(map(launch_type, pair)) == ["warm", "cold"]
    assert seen_from_inside(pair[0]) == seen_from_inside(pair[1])
    assert claimed["annotations"].items() <= seen_from_inside(pair[0])[2].items()


@pytest.mark.parametrize("own", [None, "false"])
@pytest.mark.parametrize("template_is", ["there", "gone"])
def test_the_pools_marks_leave_the_live_pod(api, own, template_is):
    api.warm_pool(podTemplate=pod_template(annotations=own and {SAFE_TO_EVICT: own}))
    [pooled] = api.list("Pod")
    assert annotations(pooled)[SAFE_TO_EVICT] == (own or "true")
    if template_is == "gone":
        api.delete("SandboxTemplate", "template")
        api.wait_reason("SandboxWarmPool", "pool", "TemplateNotFound", "Degraded")

    adopted = wait_unpooled(api, name(api.claim()))

    assert uid(adopted) == uid(pooled)
    assert annotations(adopted).get(SAFE_TO_EVICT) == own


def test_a_member_with_an_empty_list_of_volumes_can_be_adopted(api):
    api.warm_pool(volumeClaimTemplates=[])

    assert launch_type(api.claim()) == "warm"


def test_a_claim_whose_sandbox_is_deleted_never_gets_another(api, settle):
    api.warm_pool(replicas=2)
    lost = api.claim()

    api.delete("Sandbox", name(lost))
    missing = api.wait_reason("SandboxClaim", "claim", "SandboxMissing")
    edit(api, "SandboxWarmPool", "pool", replicas=3)
    settle()

    assert said(missing) == said(api.get("SandboxClaim", "claim")) == MISSING
    assert "podIPs" not in missing["status"]["sandbox"]
    assert owned_by(api, missing) == []


def test_a_restored_claim_that_was_ready_gets_no_empty_sandbox(api):
    api.warm_pool()

    made = api.create(claim(annotations={A + "claim-first-ready-at": "2026-01-01T00:00:00.5Z"}))

    assert said(api.wait_reason("SandboxClaim", "claim", "SandboxMissing")) == MISSING
    assert owned_by(api, made) == []


@pytest.mark.parametrize("replicas", [1, 0], ids=["warm", "cold"])
def test_a_restored_claim_says_that_its_sandbox_has_no_owner_and_is_joined_only_by_hand(
    api, settle, replicas
):
    def restored(obj):
        kept = {key: obj["metadata"].get(key) for key in ("name", "labels", "annotations")}
        return {key: obj[key] for key in ("apiVersion", "kind", "spec")} | {"metadata": kept}

    api.warm_pool(replicas)
    old = api.claim()
    stored = api.wait("SandboxClaim", "claim", lambda c: FIRST_READY in annotations(c))
    api.delete("SandboxClaim", "claim")
    api.wait_gone("Pod", name(old))

    # The claim comes first, as it does when kinds are restored in alphabetical order.
    api.create(restored(stored))
    assert said(api.wait_reason("SandboxClaim", "claim", "SandboxMissing")) == MISSING
    api.create(restored(old))
    wait_message(api, "SandboxClaim", "claim", "has no owner")

    # A backup can also be from before the claim was marked as having been Ready.
    api.delete("SandboxClaim", "claim")
    del annotations(stored)[FIRST_READY]
    made = api.create(restored(stored))
    wait_message(api, "SandboxClaim", "claim", "has no owner")
    settle()
    assert owned_by(api, made) == []

    api.patch("Sandbox", name(old), {"metadata": {"ownerReferences": [reference(made)]}})
    api.wait_ready("SandboxClaim", "claim")
    assert labels(api.sandbox_of("claim"))[A + "claim-uid"] == uid(made)


def test_a_claim_waits_for_its_pool_and_template_and_outlives_both(api, settle):
    api.create(claim())
    no_pool = api.wait_reason("SandboxClaim", "claim", "WarmPoolNotFound")
    assert said(no_pool)[2] == 'SandboxWarmPool "pool" not found'
    api.create(pool(replicas=0))
    no_template = api.wait_reason("SandboxClaim", "claim", "TemplateNotFound")
    assert said(no_template)[2] == 'SandboxTemplate "template" not found'
    rules = [{"config": {"secondsSinceActive": 7200}, "effect": {"pauseSandbox": True}}]
    api.create(
        template(ttl={"seconds": 3600}, activityProbe={"heartbeat": {}}, activityRules=rules)
    )
    api.wait_ready("SandboxClaim", "claim")
    before, pod = api.get("Sandbox", "claim"), api.get("Pod", "claim")

    api.delete("SandboxWarmPool", "pool")
    api.delete("SandboxTemplate", "template")
    settle()

    assert is_true(api.get("SandboxClaim", "claim"), "Ready")
    assert api.get("Sandbox", "claim") == before
    assert api.get("Pod", "claim") == pod
    assert before["status"]["expiryTime"]
    assert dig(before, "status", "activity", "rules", "pauseSandbox")
    policy = api.get("NetworkPolicy", "template-network-policy")
    assert policy["spec"]["podSelector"]["matchLabels"].items() <= labels(pod).items()


def test_edits_to_the_template_or_the_claims_pool_leave_a_bound_sandbox_alone(api, settle):
    api.warm_pool(replicas=0, podTemplate=pod_template(labels={"app": "old"}))
    api.create(template("other"))
    api.create(pool("other", template="other"))
    before = api.claim()

    edit(api, "SandboxTemplate", "template", podTemplate=pod_template(labels={"app": "new"}))
    edit(api, "SandboxClaim", "claim", warmPoolRef={"name": "other"})
    settle()

    assert api.get("Sandbox", "claim") == before
    assert condition(api.get("SandboxClaim", "claim"), "Ready")["observedGeneration"] == 2


def test_a_foreign_sandbox_of_the_claims_name_is_refused_and_untouched(api):
    api.warm_pool(replicas=0)
    api.create(sandbox("claim"))
    foreign = api.wait_ready("Sandbox", "claim")

    api.create(claim())

    refused = api.wait_reason("SandboxClaim", "claim", "InvalidConfiguration")
    assert 'Sandbox "claim" exists and is not owned by this claim' in said(refused)[2]
    assert api.get("Sandbox", "claim") == foreign
    api.delete("Sandbox", "claim")
    api.wait_ready("SandboxClaim", "claim")


def test_a_claim_made_again_at_once_gets_a_new_sandbox_and_no_final_reason(api):
    api.warm_pool(replicas=0, volumeClaimTemplates=[volume()])
    first = api.claim()

    with api.record("SandboxClaim") as seen:
        api.delete("SandboxClaim", "claim")
        second = api.claim()

    assert uid(second) != uid(first)
    assert "InvalidConfiguration" not in {said(s)[1] for s in seen.states() if said(s)}


def test_a_claim_says_what_holds_its_pod_up(api):
    api.warm_pool(replicas=0, podTemplate=pod_template(annotations=steer("ImagePullFailure")))

    api.create(claim())

    # The claim can hear of the pull from the pod before its Sandbox names the container.
    assert said(wait_message(api, "SandboxClaim", "claim", "is waiting")) == (
        "False",
        "DependenciesNotReady",
        'Pod exists with phase: Pending; container "main" is waiting: ImagePullBackOff; '
        "ImagePullBackOff: Back-off pulling image",
    )
