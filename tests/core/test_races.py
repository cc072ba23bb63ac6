"""Claims while watches lag, requests fail and the controller dies."""

import pytest

from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies.objects import labels, name, uid
from tests.core.steps import (
    A,
    edit,
    launch_type,
    make_unready,
    members,
    owned_by,
    placed_pool,
    reference,
    said,
    wait_message,
)
from tests.support.builders import claim, pod_template, pool, sandbox, template, volume
from tests.support.objects import condition, is_true, owner

# One worker runs them all, which saves restarting the controller to go through the proxy.
pytestmark = pytest.mark.xdist_group("core-proxy")
WARM_AND_COLD = pytest.mark.parametrize("replicas", [2, 0], ids=["warm", "cold"])


def step_one(request):
    """Whether it gives a Sandbox to a claim."""
    written = request.resource == "sandboxes" and request.verb in ("create", "patch")
    return written and A + "claim-uid" in labels(request.body)


def assert_bound_once(api, made):
    ready = api.wait_ready("SandboxClaim", name(made))
    assert list(map(name, owned_by(api, made))) == [ready["status"]["sandbox"]["name"]]


def test_the_two_writes_of_step_one_do_not_wait_for_each_other(api, proxy):
    api.warm_pool()

    with proxy.hold(verb="patch", resource=("sandboxes", "sandboxclaims")) as held:
        api.create(claim())
        held.wait_hit(2)

    assert {request.resource for request in held.hits} == {"sandboxes", "sandboxclaims"}
    api.wait_ready("SandboxClaim", "claim")


@WARM_AND_COLD
def test_a_failed_status_write_is_retried_with_the_same_sandbox(api, proxy, replicas):
    api.warm_pool(replicas)

    with proxy.lag("sandboxes"), proxy.fail(500, resource="sandboxclaims/status") as failing:
        made = api.create(claim())
        failing.wait_hit(6)  # more than one pass sends

    assert_bound_once(api, made)
    assert sum(map(step_one, proxy.requests())) == 1


@WARM_AND_COLD
def test_a_crash_between_the_steps_leaves_one_sandbox(api, proxy, controller, replicas):
    api.warm_pool(replicas)

    # The annotation is lost too, so only the owner's UID can show the binding.
    with proxy.disconnect(verb="patch", resource=("sandboxclaims", "sandboxclaims/status")):
        made = api.create(claim())
        [first] = wait_for(lambda: owned_by(api, made), "step one")
        controller.crash()
    controller.start()

    assert_bound_once(api, made)
    assert uid(api.sandbox_of("claim")) == uid(first)


@WARM_AND_COLD
@pytest.mark.parametrize("then", [None, 429], ids=["resent", "throttled"])
def test_a_write_with_no_reply_is_settled_before_any_other(api, proxy, replicas, then):
    api.warm_pool(replicas)

    with proxy.lag("sandboxes"):
        lost = proxy.drop_reply(where=step_one)
        if then:
            proxy.fail(then, times=3, where=lambda request: lost.hits and step_one(request))
        made = api.create(claim())
        lost.wait_hit()
        if replicas:
            # Were the member chosen afresh, the other would now be the better one.
            api.annotate("SandboxClaim", "claim", {A + "sandbox-name": members(api)[0]})
        api.sandbox_of("claim")

    assert_bound_once(api, made)
    assert len({request.name for request in proxy.requests() if step_one(request)}) == 1


def test_twenty_claims_share_three_members_with_nobody(api, proxy):
    api.warm_pool(replicas=3)

    with proxy.lag("sandboxes", "pods"):
        made = api.create_all([claim(f"claim-{n}") for n in range(20)])
        claimed = api.wait_list("Sandbox", lambda s: len(s) == 20, labelSelector=A + "claim-uid")
    api.wait_all_ready("SandboxClaim", 20)

    assert sorted(map(launch_type, claimed)) == ["cold"] * 17 + ["warm"] * 3
    assert {owner(found)["uid"] for found in claimed} == set(map(uid, made))
    transfers = [each for each in proxy.requests(verb="patch") if step_one(each)]
    assert all(each.body["metadata"]["resourceVersion"] for each in transfers)


@pytest.mark.parametrize("fate", ["taken", "deleted"])
def test_a_member_that_only_the_cache_still_has_is_passed_over(api, proxy, settle, fate):
    gone, spare = placed_pool(api, ["node-1"] * 2)
    settle()

    with proxy.lag("sandboxes", "pods"):
        if fate == "taken":
            api.patch("Sandbox", gone, {"metadata": {"ownerReferences": None, "labels": None}})
        else:
            api.delete("Sandbox", gone)

        assert name(api.claim()) == spare


def test_adoptions_in_flight_count_toward_the_spread(api, proxy):
    placed_pool(api, [f"node-{n}" for n in (1, 1, 1, 2, 2, 2, 3, 3, 3)])
    api.wait("SandboxWarmPool", "pool", lambda found: found["status"].get("readyReplicas") == 9)

    with proxy.lag("sandboxes"), proxy.hold(where=step_one) as held:
        api.create_all([claim(each) for each in "abc"])
        held.wait_hit(3)

    assert len({api.sandbox_of(each)["status"]["nodeName"] for each in "abc"}) == 3


@pytest.mark.parametrize("code", [500, 403])
def test_an_api_error_never_causes_a_cold_start(api, proxy, code):
    [member] = placed_pool(api, ["node-1"])

    with proxy.fail(code, verb="patch", resource="sandboxes", name=member) as failing:
        api.create(claim())
        reported = api.wait_reason("SandboxClaim", "claim", "ReconcilerError")
        failing.wait_hit(len(failing.hits) + 2)

    assert said(reported)[2] == "Error seen: injected by the fault proxy"
    assert name(api.sandbox_of("claim")) == member
    assert proxy.requests(verb="create", resource="sandboxes", name="claim") == []


@pytest.mark.parametrize(
    "change",
    [
        {"podTemplate": pod_template(image="busybox:new")},
        {"volumeClaimTemplates": [volume()]},
        {"service": True},
    ],
    ids=["image", "volumes", "service"],
)
def test_recreate_hands_out_no_old_member_even_under_lag(api, proxy, change):
    api.create(template())
    api.create(pool(replicas=2, updateStrategy={"type": "Recreate"}))
    old = set(map(name, api.wait_all_ready("Sandbox", 2)))
    earlier = api.get("Pod", name(api.claim("earlier")))

    with proxy.lag("sandboxtemplates"):
        edit(api, "SandboxTemplate", "template", **change)
        got = api.claim()

    assert name(got) not in old
    [(field, value)] = change.items()
    if field == "podTemplate":
        assert got["spec"][field]["spec"]["containers"] == value["spec"]["containers"]
    else:
        assert got["spec"][field] == value
    assert api.get("Pod", name(earlier))["spec"] == earlier["spec"]
    assert is_true(api.get("SandboxClaim", "earlier"), "Ready")


def test_a_final_reason_never_rests_on_a_lagging_cache(api, proxy):
    with proxy.lag("sandboxwarmpools", "sandboxtemplates"), api.record("SandboxClaim") as seen:
        api.create(template())
        api.create(pool(replicas=0))
        api.claim()

    reasons = {said(state)[1] for state in seen.states() if condition(state, "Ready")}
    assert reasons <= {"SandboxNotReady", "DependenciesNotReady", "DependenciesReady"}


def test_a_claim_is_not_ready_until_its_pod_carries_its_metadata(api, proxy):
    api.warm_pool()

    with proxy.hold(verb="patch", resource="pods") as held:
        api.create(claim(additionalPodMetadata={"labels": {"sandbox.users.io/team": "a"}}))
        held.wait_hit()
        waiting = api.wait("SandboxClaim", "claim", said)

    assert said(waiting)[:2] == ("False", "DependenciesNotReady")
    api.wait_ready("SandboxClaim", "claim")


def test_a_binding_that_another_leader_committed_is_kept(api, proxy):
    [member] = placed_pool(api, ["node-1"])

    with proxy.lag("sandboxes"), proxy.hold(verb="patch", resource="sandboxclaims") as held:
        made = api.create(claim())
        held.wait_hit()
        theirs = sandbox("theirs")
        theirs["metadata"]["ownerReferences"] = [reference(made)]
        api.create(theirs)
        api.set_status("SandboxClaim", "claim", {"sandbox": {"name": "theirs"}})

    api.wait("SandboxClaim", "claim", said)
    assert name(api.sandbox_of("claim")) == "theirs"
    api.wait_gone("Sandbox", member)
    assert_bound_once(api, made)


def test_a_pod_that_the_api_server_keeps_failing_to_create_shows_in_status(api, proxy):
    api.create(sandbox())
    api.wait_ready("Sandbox", "sandbox")
    make_unready(api, "sandbox")

    # As when a webhook for pods is down.
    with proxy.fail(500, verb="create", resource="pods"):
        api.delete("Pod", "sandbox", gracePeriodSeconds="0")
        reported = wait_message(api, "Sandbox", "sandbox", "injected by the fault proxy")

    assert "podIPs" not in reported["status"]
    api.wait_ready("Sandbox", "sandbox")


def test_a_sandbox_resumed_under_lag_keeps_its_pod(api, proxy):
    api.create(sandbox())
    api.wait_ready("Sandbox", "sandbox")
    before = api.get("Pod", "sandbox")

    with proxy.hold(verb="get", resource="sandboxes") as held:
        edit(api, "Sandbox", "sandbox", operatingMode="Suspended")
        held.wait_hit()
        edit(api, "Sandbox", "sandbox", operatingMode="Running")

    api.wait("Sandbox", "sandbox", lambda s: condition(s, "Ready")["observedGeneration"] == 3)
    assert api.get("Pod", "sandbox") == before
