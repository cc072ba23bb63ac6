import pytest

from sandkeeper.policies.kinds import View, view
from sandkeeper.policies.pools.reachability import Source, shutting_out
from tests.support.builders import pod_template, template

GATEWAY = Source("edge", {"tier": "edge"}, {"app": "router"}, ("10.1.2.3", "fd00::3"))
TEMPLATE = template(
    namespace="agents",
    podTemplate=pod_template(labels={"kind": "shell"}),
    claimedPodMetadata={"labels": {"state": "claimed"}},
)


def having(**labels):
    return {"matchLabels": labels}


def policy(*peers, name="p", namespace="agents", **spec):
    rules = [{"from": [peer]} for peer in peers]
    defaults = {"podSelector": {}, "policyTypes": ["Ingress"], "ingress": rules}
    return {"metadata": {"name": name, "namespace": namespace}, "spec": defaults | spec}


FROM_EDGE = {"namespaceSelector": having(tier="edge")}


@pytest.mark.parametrize(
    ("policies", "closed"),
    [
        pytest.param([], [], id="no-policy"),
        pytest.param([policy(name="b"), policy(name="a")], ["a", "b"], id="no-rule"),
        pytest.param([policy(namespace="other")], [], id="in-another-namespace"),
        pytest.param([policy(policyTypes=["Egress"])], [], id="for-egress-only"),
        pytest.param([policy(podSelector=having(kind="web"))], [], id="for-other-pods"),
        pytest.param([policy(podSelector=having(kind="shell"))], ["p"], id="by-the-pods-label"),
        pytest.param([policy(podSelector=having(state="claimed"))], ["p"], id="once-claimed"),
        pytest.param([policy(ingress=[{"ports": [{"port": 80}]}])], [], id="from-everybody"),
        pytest.param([policy(FROM_EDGE)], [], id="from-its-namespace"),
        pytest.param([policy(), policy(FROM_EDGE, name="q")], [], id="policies-add-up"),
        pytest.param([policy({"namespaceSelector": having(tier="db")})], ["p"], id="elsewhere"),
        pytest.param([policy(FROM_EDGE | {"podSelector": having(app="x")})], ["p"], id="other-app"),
        pytest.param([policy({"podSelector": having(app="router")})], ["p"], id="local-pods-only"),
        pytest.param([policy({"ipBlock": {"cidr": "10.0.0.0/8"}})], [], id="by-address"),
        pytest.param(
            [policy({"ipBlock": {"cidr": "10.0.0.0/8", "except": ["10.1.0.0/16"]}})],
            ["p"],
            id="address-excepted",
        ),
    ],
)
def test_which_policies_shut_a_source_out(policies, closed):
    assert shutting_out(GATEWAY, view(TEMPLATE), map(View, policies)) == closed
