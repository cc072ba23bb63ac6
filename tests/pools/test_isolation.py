"""No sandbox of a template starts, and no claim binds, until its NetworkPolicy is stored."""

import pytest

from sandkeeper.policies import keys
from sandkeeper.policies.objects import dig, labels, name, uid
from tests.core.steps import edit, launch_type, said, wait_message
from tests.support.builders import claim, pod_template, policy, pool, sandbox, template
from tests.support.objects import condition, is_true, owns
from tests.support.pools import members, wait_members
from tests.support.together import together

POLICY = "NetworkPolicy", "template-network-policy"
WAITS = "NetworkPolicyNotReady"
MISTYPED = {
    "egress": [{"to": [{"ipBlock": {"cidr": "10.244.0.0/24", "except": ["10.96.0.0/24"]}}]}]
}


def take_the_name(api):
    foreign = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy"}
    selector = {"matchLabels": {"app": "other"}}
    api.create(foreign | {"metadata": {"name": POLICY[1]}, "spec": {"podSelector": selector}})


def wait_degraded(api, reason):
    found = api.wait_reason("SandboxWarmPool", "pool", reason, "Degraded")
    return condition(found, "Degraded")["message"]


def suspend(api, sandbox_name):
    edit(api, "Sandbox", sandbox_name, operatingMode="Suspended")
    api.wait("Sandbox", sandbox_name, lambda found: is_true(found, "Suspended"))


@together
def test_rules_that_cannot_be_stored_start_nothing_until_they_are_corrected(api):
    api.unchecked.create(template(networkPolicy=MISTYPED))
    api.create(pool())
    api.create(claim())

    assert "10.96.0.0/24" in wait_degraded(api, "InvalidConfiguration")
    refused = api.wait_reason("SandboxClaim", "claim", "InvalidConfiguration")
    assert "10.96.0.0/24" in said(refused)[2]
    assert api.list("Sandbox") == []

    edit(api, "SandboxTemplate", "template", networkPolicy=None)
    api.wait_ready("SandboxClaim", "claim")
    wait_members(api, 1)
    api.wait("SandboxWarmPool", "pool", lambda found: not condition(found, "Degraded"))


@together
def test_a_name_that_is_taken_holds_up_even_members_that_ran_unmanaged(api):
    take_the_name(api)
    api.warm_pool(networkPolicyManagement="Unmanaged")
    [member] = members(api)

    edit(api, "SandboxTemplate", "template", networkPolicyManagement="Managed")
    assert "another NetworkPolicy has that name" in wait_degraded(api, WAITS)
    api.create(claim())
    assert "sandbox" not in api.wait_reason("SandboxClaim", "claim", WAITS)["status"]

    api.delete(*POLICY)
    assert uid(api.sandbox_of("claim")) == uid(member)


@together
def test_a_policy_that_a_backup_brought_back_without_its_owners_is_taken_over(api):
    marks = {keys.TEMPLATE_REF_HASH: keys.name_hash("template")}
    restored = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy"}
    restored |= {"metadata": {"name": POLICY[1], "labels": marks}}
    restored = api.create(restored | {"spec": {"podSelector": {"matchLabels": marks}}})

    api.warm_pool()

    taken = api.get(*POLICY)
    assert uid(taken) == uid(restored)
    assert owns(api.get("SandboxTemplate", "template"), taken)


@together
def test_a_pod_on_the_hosts_network_starts_only_from_an_unmanaged_template(api):
    api.warm_pool(
        0, networkPolicyManagement="Unmanaged", podTemplate=pod_template(hostNetwork=True)
    )
    api.claim("running")
    api.claim("paused")
    suspend(api, "paused")

    api.unchecked.patch(
        "SandboxTemplate", "template", {"spec": {"networkPolicyManagement": "Managed"}}
    )
    assert "Unmanaged" in wait_degraded(api, "InvalidConfiguration")
    api.create(claim())
    assert (
        "hostNetwork" in said(api.wait_reason("SandboxClaim", "claim", "InvalidConfiguration"))[2]
    )

    edit(api, "SandboxTemplate", "template", podTemplate=pod_template(hostNetwork=None))
    api.wait_ready("SandboxClaim", "claim")
    edit(api, "Sandbox", "paused", operatingMode="Running")
    wait_message(api, "SandboxClaim", "paused", "hostNetwork")
    assert {name(pod) for pod in api.list("Pod")} == {"running", "claim"}

    edit(api, "SandboxTemplate", "template", networkPolicyManagement="Unmanaged")
    api.wait_all_ready("SandboxClaim", 3)


@together
def test_a_refused_edit_stops_resumes_and_replacements_and_leaves_running_claims(api):
    api.warm_pool(replicas=0)
    for each in ("running", "paused", "lost"):
        api.claim(each)
    suspend(api, "paused")
    running, older = api.get("Pod", "running"), api.get(*POLICY)

    api.unchecked.patch("SandboxTemplate", "template", {"spec": {"networkPolicy": MISTYPED}})
    wait_degraded(api, "InvalidConfiguration")
    edit(api, "Sandbox", "paused", operatingMode="Running")
    api.delete("Pod", "lost")
    api.create(sandbox("bare"))

    for each in ("paused", "lost"):
        assert "10.96.0.0/24" in said(api.wait_reason("SandboxClaim", each, WAITS))[2]
    api.wait_ready("Sandbox", "bare")
    assert {name(pod) for pod in api.list("Pod")} == {"running", "bare"}
    assert is_true(api.get("SandboxClaim", "running"), "Ready")
    assert api.get(*POLICY) == older

    edit(api, "SandboxTemplate", "template", networkPolicy=None)
    api.wait_all_ready("SandboxClaim", 3)
    assert uid(api.get("Pod", "running")) == uid(running)


@pytest.mark.parametrize("damage", ["deleted", "selects-nothing"])
@together
def test_a_sandbox_that_has_lost_template_and_policy_waits_for_the_template(api, damage):
    api.warm_pool()
    mine = name(api.claim())
    wait_members(api, 1)
    api.delete("SandboxTemplate", "template")
    wait_degraded(api, "TemplateNotFound")
    api.wait(*POLICY, lambda found: len(found["metadata"]["ownerReferences"]) == 1)

    if damage == "deleted":
        api.delete(*POLICY)
    else:
        api.patch(*POLICY, {"spec": {"podSelector": {"matchLabels": {"app": "none"}}}})
    suspend(api, mine)
    edit(api, "Sandbox", mine, operatingMode="Running")
    api.create(claim("later"))

    wait_message(api, "SandboxClaim", "claim", 'create SandboxTemplate "template" again')
    api.wait_reason("SandboxClaim", "later", "TemplateNotFound")
    assert api.find("Pod", mine) is None
    api.create(template())
    api.wait_all_ready("SandboxClaim", 2)


@pytest.mark.parametrize("management", ["Managed", "Unmanaged"])
@together
def test_a_sandbox_resumes_after_its_template_is_deleted(api, management):
    api.warm_pool(replicas=0, networkPolicyManagement=management)
    api.claim()
    suspend(api, "claim")

    api.delete("SandboxTemplate", "template")
    wait_degraded(api, "TemplateNotFound")
    edit(api, "Sandbox", "claim", operatingMode="Running")

    api.wait_ready("SandboxClaim", "claim")
    assert bool(api.find(*POLICY)) == (management == "Managed")


@together
def test_a_pool_that_moves_to_a_sound_template_hands_out_no_member_of_the_broken_one(api):
    api.warm_pool()
    api.unchecked.patch("SandboxTemplate", "template", {"spec": {"networkPolicy": MISTYPED}})
    wait_degraded(api, "InvalidConfiguration")

    api.create(template("sound"))
    edit(api, "SandboxWarmPool", "pool", sandboxTemplateRef={"name": "sound"}, replicas=1)
    api.wait("SandboxWarmPool", "pool", lambda found: not condition(found, "Degraded"))

    assert labels(api.claim())[keys.TEMPLATE_REF_HASH] == keys.name_hash("sound")
    wait_members(
        api, 1, each=lambda m: labels(m)[keys.TEMPLATE_REF_HASH] == keys.name_hash("sound")
    )


@together
def test_a_sandbox_that_names_its_template_only_in_an_annotation_is_isolated_too(api):
    take_the_name(api)
    api.create(template())
    api.create(sandbox(annotations={keys.TEMPLATE_REF: "template"}))
    api.wait_reason("Sandbox", "sandbox", WAITS)

    api.delete(*POLICY)
    api.wait_ready("Sandbox", "sandbox")

    selector = api.get(*POLICY)["spec"]["podSelector"]["matchLabels"]
    assert selector.items() <= labels(api.get("Pod", "sandbox")).items()


@together
def test_the_port_of_a_probe_that_a_claims_label_attracts_is_open_while_it_is_used(api):
    def ports(found):
        return [p["port"] for rule in found["spec"]["ingress"] for p in rule.get("ports", ())]

    team = {"sandbox.users.io/team": "a"}
    lender = policy(api.namespace, only=api.namespace, activityProbe={"jupyter": {"port": 8123}})
    lender["spec"]["match"]["matchPodConfig"] = {"selector": {"matchLabels": team}}
    api.create(lender)
    api.warm_pool()
    assert ports(api.get(*POLICY)) == []

    assert launch_type(api.claim(additionalPodMetadata={"labels": team})) == "warm"
    api.wait(*POLICY, lambda found: ports(found) == [8123])

    api.delete("SandboxClaim", "claim")
    api.wait(*POLICY, lambda found: ports(found) == [])


@together
def test_only_claims_that_may_take_a_member_are_demand(api):
    limit = [{"maxRunning": 1, "whenFull": "Refuse"}]
    api.create(policy(api.namespace, only=api.namespace, concurrency=limit))
    api.wait_ready("SandboxPolicy", api.namespace)
    api.create(template(envVarsInjectionPolicy="Allowed"))
    api.create(pool(replicas=0, autoscaling={"maxReplicas": 50}))
    api.claim("cold", env=[{"name": "A", "value": "1"}])

    api.create_all([claim(f"refused-{n}") for n in range(5)])
    for n in range(5):
        api.wait_reason("SandboxClaim", f"refused-{n}", "ClaimExpired")
    api.delete("SandboxClaim", "cold")
    api.claim("served")

    grown = api.wait("SandboxWarmPool", "pool", lambda p: dig(p, "status", "desiredReplicas"))
    assert grown["status"]["desiredReplicas"] == 2
