"""A policy's `concurrency`: who waits, who is refused, and what frees a place."""

import pytest

from sandkeeper.dev.api import ApiError
from sandkeeper.policies import keys
from sandkeeper.policies.concurrency import REASON
from sandkeeper.policies.objects import name, uid
from tests.support.builders import claim, pod_template, policy, sandbox, steer
from tests.support.clocks import add_policy, edit, from_now, next_second, status
from tests.support.objects import condition
from tests.support.together import together

STUDENT = "example.com/student"
CLAIM = "SandboxClaim"


def limit_to(api, most, **entry):
    add_policy(api, concurrency=[{"maxRunning": most, **entry}])


def queued(api, obj):
    api.create(obj)
    return api.wait_reason(obj["kind"], name(obj), REASON)


def wait_count(api, waiting):
    api.wait("SandboxPolicy", api.namespace, lambda found: status(found, "waiting") == waiting)


@together
def test_a_claim_waits_without_a_member_and_a_free_place_costs_one_claims_writes(api):
    api.warm_pool(2)
    limit_to(api, 1)
    api.claim("first")
    waiting = [queued(api, claim(each)) for each in ("second", "third", "x-fourth")]
    wait_count(api, 3)

    assert condition(waiting[0], "Ready")["message"] == (
        f'Concurrency limit reached: policy "{api.namespace}" allows 1 running at once in this '
        "namespace"
    )
    assert status(waiting[0], "concurrency") == {"policy": api.namespace, "maxRunning": 1}
    assert len(api.list("Sandbox", labelSelector="agents.x-k8s.io/claim-uid")) == 1

    api.delete(CLAIM, "first")
    served = api.wait_ready(CLAIM, "second")
    wait_count(api, 2)

    assert not status(served, "concurrency")
    assert [api.get(CLAIM, name(each)) for each in waiting[1:]] == waiting[1:]


@together
def test_one_whose_own_group_is_full_is_passed_over(api):
    api.warm_pool(0)
    add_policy(api, concurrency=[{"maxRunning": 2}, {"maxRunning": 1, "perLabel": STUDENT}])
    api.claim("ann-1", labels={STUDENT: "ann"})
    api.claim("nobody-1")
    for called, labels in (("ann-2", {STUDENT: "ann"}), ("bob-1", {STUDENT: "bob"})):
        queued(api, claim(called, labels=labels))

    api.delete(CLAIM, "nobody-1")
    api.wait_ready(CLAIM, "bob-1")
    api.delete(CLAIM, "ann-1")
    api.wait_ready(CLAIM, "ann-2")


@together
def test_refuse_ends_a_claim_for_good_but_never_one_that_follows_a_release(api):
    api.warm_pool(1)
    limit_to(api, 1, perLabel=STUDENT, whenFull="Refuse")
    api.claim("first")
    api.create(claim("second"))

    refused = api.wait_reason(CLAIM, "second", "ClaimExpired")
    assert f"allows 1 running at once for each value of {STUDENT}" in str(refused["status"])

    api.delete(CLAIM, "first")
    api.claim("third")
    edit(api, "SandboxPolicy", api.namespace, concurrency=[{"maxRunning": 9}])
    after = edit(api, CLAIM, "second", readyTimeoutSeconds=3600)
    assert condition(after, "Ready")["message"] == condition(refused, "Ready")["message"]
    assert not status(after, "sandbox")


@together
def test_a_bare_sandbox_and_a_resume_wait_even_under_refuse(api):
    api.warm_pool(1)
    limit_to(api, 1, whenFull="Refuse")
    mine = name(api.claim())
    queued(api, sandbox("bare"))
    assert not api.find("Pod", "bare")

    edit(api, "Sandbox", mine, operatingMode="Suspended")
    api.wait_ready("Sandbox", "bare")
    edit(api, "Sandbox", mine, operatingMode="Running")
    shown = api.wait_reason(CLAIM, "claim", REASON)
    assert status(shown, "concurrency", "maxRunning") == 1
    assert not api.find("Pod", mine)

    api.delete("Sandbox", "bare")
    api.wait_ready(CLAIM, "claim")


@together
@pytest.mark.parametrize("ending", ["Succeeded", "Failed", "expiry"])
def test_a_sandbox_that_has_finished_or_expired_holds_no_place(api, ending):
    limit_to(api, 1)
    api.create(sandbox("first"))
    api.wait_ready("Sandbox", "first")
    queued(api, sandbox("second"))

    if ending == "expiry":
        edit(api, "Sandbox", "first", shutdownTime=from_now(-1))
    else:
        api.annotate("Pod", "first", steer(ending))

    api.wait_ready("Sandbox", "second")


@together
def test_a_pod_that_is_being_replaced_keeps_its_place(api):
    limit_to(api, 1)
    queued_first = queued_behind(api, failedPodPolicy="Recreate")
    for lose in (
        lambda: api.delete("Pod", "runs"),
        lambda: api.annotate("Pod", "runs", steer("Failed")),
    ):
        old = uid(api.get("Pod", "runs"))
        lose()
        api.wait("Sandbox", "runs", lambda it, old=old: status(it, "podUID") not in (None, old))

    assert api.get("Sandbox", "earlier") == queued_first


def queued_behind(api, **fields):
    """Return a waiting Sandbox that is older than the one that runs, and so would go first."""
    api.create(sandbox("earlier", operatingMode="Suspended"))
    next_second()
    api.create(sandbox("runs", **fields))
    api.wait_ready("Sandbox", "runs")
    edit(api, "Sandbox", "earlier", operatingMode="Running")
    return api.wait_reason("Sandbox", "earlier", REASON)


@together
def test_lowering_a_limit_stops_nothing_and_raising_or_removing_it_serves_the_queue(api):
    api.warm_pool(0)
    pods = [uid(api.get("Pod", name(api.claim(each)))) for each in ("a", "b")]
    limit_to(api, 1)
    for each in ("c", "d"):
        queued(api, claim(each))

    edit(api, "SandboxPolicy", api.namespace, concurrency=[{"maxRunning": 3}])
    api.wait_ready(CLAIM, "c")
    api.wait(CLAIM, "d", lambda it: status(it, "concurrency", "maxRunning") == 3)
    api.delete("SandboxPolicy", api.namespace)
    api.wait_ready(CLAIM, "d")

    assert [uid(api.get("Pod", each)) for each in ("a", "b")] == pods


@together
def test_an_audit_only_counts(api, controller):
    api.warm_pool(0)
    add_policy(api, mode="Audit", concurrency=[{"maxRunning": 1, "whenFull": "Refuse"}])

    for each in "abc":
        api.claim(each)

    wait_count(api, 2)
    counted = {"namespace": api.namespace, "mode": "Audit"}
    assert controller.metric("sandkeeper_concurrency_limited_total", **counted) == 2


@together
def test_a_claim_that_cannot_be_served_or_has_timed_out_holds_up_nobody(api):
    api.warm_pool(0)
    limit_to(api, 1)
    api.claim("a")
    api.unchecked.create(claim("b", env=[{"name": "A", "value": "b"}]))
    api.wait_reason(CLAIM, "b", "EnvVarsInjectionRejected")
    api.create(claim("bb", restoreFrom="nothing"))
    api.wait_reason(CLAIM, "bb", "InvalidConfiguration")
    api.create(claim("c", readyTimeoutSeconds=2))
    queued(api, claim("d"))
    assert "Concurrency limit" in str(api.wait_reason(CLAIM, "c", "ClaimExpired")["status"])

    api.delete(CLAIM, "a")

    api.wait_ready(CLAIM, "d")


@together
def test_a_limit_on_some_pods_leaves_the_others_alone(api):
    api.warm_pool(1, claimedPodMetadata={"labels": {"gpu": "yes"}})
    match = policy(only=api.namespace)["spec"]["match"]
    match["matchPodConfig"] = {"selector": {"matchLabels": {"gpu": "yes"}}}
    add_policy(api, match=match, concurrency=[{"maxRunning": 1}])
    api.claim("first")

    queued(api, claim("second"))
    queued(api, sandbox("gpu", podTemplate=pod_template(labels={"gpu": "yes"})))
    api.create(sandbox("plain"))
    api.wait_ready("Sandbox", "plain")


@together
def test_a_label_that_is_not_a_key_is_refused_with_the_fix(api):
    entry = {"maxRunning": 1, "perLabel": "student=ann"}

    with pytest.raises(ApiError, match=r"concurrency\[0\].perLabel.*give the key alone"):
        api.create(policy(api.namespace, only=api.namespace, concurrency=[entry]))


@together
def test_a_limit_by_a_label_that_only_binding_adds(api):
    api.warm_pool(1)
    limit_to(api, 1, perLabel=keys.TEMPLATE_REF_HASH)
    api.claim("first")

    queued(api, claim("second"))


@together
def test_sandboxes_that_can_never_start_say_so_and_hold_no_place(api):
    limit_to(api, 1)
    for called in ("a", "b"):
        api.unchecked.create(sandbox(called, podTemplate={"spec": {"containers": []}}))
        api.wait_reason("Sandbox", called, "InvalidConfiguration")
    api.create(sandbox("good"))
    api.wait_ready("Sandbox", "good")

    touched = api.annotate("Sandbox", "a", {"example.com/touched": "yes"})
    edit(api, "Sandbox", "good", service=True)

    assert api.get("Sandbox", "a")["status"] == touched["status"]
