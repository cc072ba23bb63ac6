"""The webhook refuses the very rules that Kubernetes would refuse in a NetworkPolicy."""

import pytest

from sandkeeper.dev.api import ApiError
from tests.admission.judging import fields, judge
from tests.support.builders import pod_template, template


def to(**peer):
    return {"to": [peer]}


def block(cidr, *left_out):
    return to(ipBlock={"cidr": cidr, "except": list(left_out)})


def port(**entry):
    return {"ports": [entry]}


# Each rule, and the field of it that is at fault.
RULES = [
    ({}, None),
    (block("0.0.0.0/0", "10.0.0.0/8"), None),
    (block("10.0.0.1/8"), None),
    (block("2001:0db8:0000::/48", "2001:db8::/64"), None),
    (block("10.244.0.0/24", "10.96.0.0/24"), "to[0].ipBlock.except[0]"),
    (block("10.0.0.0/8", "10.0.0.0/8"), "to[0].ipBlock.except[0]"),
    (block("0.0.0.0/0", "fc00::/7"), "to[0].ipBlock.except[0]"),
    (block("0.0.0.0/0", "10.0.0.1"), "to[0].ipBlock.except[0]"),
    (block("10.0.0.0/255.0.0.0"), "to[0].ipBlock.cidr"),
    (block("10.0.0.0/33"), "to[0].ipBlock.cidr"),
    (block("example.com"), "to[0].ipBlock.cidr"),
    (to(), "to[0]"),
    (to(podSelector={}, namespaceSelector={}), None),
    (to(podSelector={}, ipBlock={"cidr": "10.0.0.0/8"}), "to[0]"),
    (to(podSelector={"matchLabels": {"a": "b c"}}), "to[0].podSelector.matchLabels"),
    (port(), None),
    (port(port="dns-tcp", protocol="UDP"), None),
    (port(port=1, endPort=65535), None),
    (port(protocol="tcp"), "ports[0].protocol"),
    (port(port="443"), "ports[0].port"),
    (port(port="a--b"), "ports[0].port"),
    (port(port=0), "ports[0].port"),
    (port(port=2, endPort=1), "ports[0].endPort"),
    (port(port="web", endPort=90), "ports[0].endPort"),
    (port(endPort=90), "ports[0].endPort"),
]


@pytest.mark.parametrize(("rule", "field"), RULES)
def test_a_faulty_rule_is_refused_by_its_field(rule, field):
    verdict = judge(template(networkPolicy={"egress": [rule]}))

    assert fields(verdict.faults) == ([f"spec.networkPolicy.egress[0].{field}"] if field else [])


def test_the_webhook_and_kubernetes_agree(api):
    def stores(obj):
        try:
            return bool(api.create(obj, dryRun="All"))
        except ApiError:
            return False

    for rule, field in RULES:
        policy = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy"}
        policy |= {"metadata": {"name": "a"}, "spec": {"podSelector": {}, "egress": [rule]}}
        made_from = template(networkPolicy={"egress": [rule]})
        assert stores(policy) == stores(made_from) == (field is None), rule


def test_the_hosts_network_is_only_for_unmanaged_templates_whose_rules_get_a_warning():
    given = {"networkPolicy": {}, "podTemplate": pod_template(hostNetwork=True)}

    managed = judge(template(**given))
    unmanaged = judge(template(networkPolicyManagement="Unmanaged", **given))

    assert fields(managed.faults) == ["spec.podTemplate.spec.hostNetwork"]
    assert (unmanaged.faults, fields(unmanaged.warnings)) == ([], ["spec.networkPolicy"])
