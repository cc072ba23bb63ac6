"""A template's secure defaults and its NetworkPolicy."""

from sandkeeper.policies.keys import name_hash
from sandkeeper.policies.kinds import view
from sandkeeper.policies.objects import labels, uid
from sandkeeper.policies.pools import network_policy
from tests.core.steps import A, edit, reference
from tests.support.builders import pod_template, steer, template
from tests.support.objects import owns

POLICY = "NetworkPolicy", "template-network-policy"
HASH = {A + "sandbox-template-ref-hash": name_hash("template")}
HTTPS_ONLY = {"egress": [{"ports": [{"port": 443}]}]}


def test_the_defaults_shut_out_the_cluster(api):
    api.warm_pool(replicas=0)

    api.claim()

    pod, policy = api.get("Pod", "claim"), api.wait(*POLICY)
    labelled = api.get("SandboxTemplate", "template")
    assert labels(labelled) == HASH
    assert HASH.items() <= labels(pod).items()
    assert pod["spec"]["automountServiceAccountToken"] is False
    assert pod["spec"]["dnsPolicy"] == "None"
    assert pod["spec"]["dnsConfig"] == {"nameservers": ["8.8.8.8", "1.1.1.1"]}
    assert reference(labelled) in policy["metadata"]["ownerReferences"]
    router = {
        "namespaceSelector": {
            "matchLabels": {"kubernetes.io/metadata.name": "agent-sandbox-system"}
        },
        "podSelector": {"matchLabels": {"app": "sandbox-router"}},
    }
    private = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "169.254.0.0/16"]
    private += ["100.64.0.0/10", "198.18.0.0/15", "192.0.0.0/24", "192.0.2.0/24"]
    private += ["198.51.100.0/24", "203.0.113.0/24", "240.0.0.0/4", "168.63.129.16/32"]
    private_v6 = ["fc00::/7", "fe80::/10", "fec0::/10", "2001:db8::/32"]
    internet = [
        {"ipBlock": {"cidr": "0.0.0.0/0", "except": private}},
        {"ipBlock": {"cidr": "::/0", "except": private_v6}},
    ]
    assert policy["spec"] == {
        "podSelector": {"matchLabels": HASH},
        "policyTypes": ["Ingress", "Egress"],
        "ingress": [{"from": [router]}],
        "egress": [{"to": internet}],
    }


def test_more_ranges_can_be_closed_in_policies_that_exist(api, controller):
    def closed(policy):
        return {
            p["ipBlock"]["cidr"]: p["ipBlock"]["except"] for p in policy["spec"]["egress"][0]["to"]
        }

    api.create(template())
    before = closed(api.wait(*POLICY))

    controller.restart("--blocked-cidrs=11.0.0.0/8,10.0.0.0/8,2600:1f14::/35")

    assert closed(api.wait(*POLICY, lambda policy: closed(policy) != before)) == {
        "0.0.0.0/0": [*before["0.0.0.0/0"], "11.0.0.0/8"],
        "::/0": [*before["::/0"], "2600:1f14::/35"],
    }


def test_closing_every_address_leaves_no_rule_that_allows_any():
    def egress(*blocked):
        homes = {"own_namespace": "a", "router_namespace": "b"}
        spec = network_policy.spec(view(template()), (), **homes, collides=False, blocked=blocked)
        return [[peer["ipBlock"]["cidr"] for peer in rule["to"]] for rule in spec.get("egress", ())]

    assert egress("::/0") == [["0.0.0.0/0"]]
    assert egress("::/0", "0.0.0.0/0") == []


def test_given_rules_replace_the_defaults_and_are_kept_in_place(api, audit, settle):
    api.create(template())
    api.wait(*POLICY)

    edit(api, "SandboxTemplate", "template", networkPolicy=HTTPS_ONLY)
    custom = api.wait(*POLICY, lambda policy: "ingress" not in policy["spec"])
    assert custom["spec"]["egress"] == [{"ports": [{"port": 443, "protocol": "TCP"}]}]
    assert custom["spec"]["policyTypes"] == ["Ingress", "Egress"]

    api.patch(*POLICY, {"metadata": {"labels": None}, "spec": {"ingress": [{}]}})
    api.wait(*POLICY, lambda policy: policy["spec"] == custom["spec"] and labels(policy))
    api.delete(*POLICY)
    assert api.wait(*POLICY)["spec"] == custom["spec"]

    settle()
    audit.mark()
    api.annotate("SandboxTemplate", "template", {"wake": "up"})
    settle()
    assert audit.writes(namespace=api.namespace) == []


def test_unmanaged_deletes_the_policy(api):
    api.create(template())
    api.wait(*POLICY)

    edit(api, "SandboxTemplate", "template", networkPolicyManagement="Unmanaged")

    api.wait_gone(*POLICY)


def test_a_foreign_policy_is_left_alone_and_ours_comes_when_it_goes(api, settle):
    foreign = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy"}
    foreign = api.create(foreign | {"metadata": {"name": POLICY[1]}, "spec": {"podSelector": {}}})

    made = api.create(template(networkPolicyManagement="Unmanaged"))
    settle()
    assert api.events("template") == []
    edit(api, "SandboxTemplate", "template", networkPolicyManagement="Managed")
    assert api.wait_event("template", "NetworkPolicyNotOwned")["type"] == "Warning"
    assert api.get(*POLICY) == foreign

    api.delete(*POLICY)
    assert owns(made, api.wait(*POLICY))


def test_rules_that_the_api_server_refuses_are_reported(api):
    rules = {"egress": [{"to": [{"ipBlock": {"cidr": "everywhere"}}]}]}

    api.unchecked.create(template(networkPolicy=rules))

    assert "everywhere" in api.wait_event("template", "NetworkPolicyRefused")["message"]


def test_the_policy_outlives_its_template_until_the_last_pod_is_gone(api, settle):
    api.warm_pool(replicas=0, podTemplate=pod_template(annotations=steer(stop_seconds=3600)))
    api.claim()
    policy = api.wait(*POLICY)

    api.delete("SandboxTemplate", "template")
    api.wait(*POLICY, lambda found: len(found["metadata"]["ownerReferences"]) == 1)
    api.delete("SandboxClaim", "claim")
    api.wait_gone("Sandbox", "claim")
    settle()
    assert api.get(*POLICY)["spec"] == policy["spec"]

    api.delete("Pod", "claim", gracePeriodSeconds="0")
    api.wait_gone(*POLICY)


def test_a_template_made_again_takes_its_policy_back(api):
    api.warm_pool(replicas=0)
    api.claim()
    policy = api.wait(*POLICY)

    api.delete("SandboxTemplate", "template")
    again = api.create(template(networkPolicy=HTTPS_ONLY))

    taken = api.wait(*POLICY, lambda found: owns(again, found))
    assert uid(taken) == uid(policy)
    assert "ingress" not in taken["spec"]
