"""The examples admit their callers, and leave closed all that the default rules close."""

import pytest
import yaml

from sandkeeper.paths import EXAMPLES
from sandkeeper.policies import keys
from sandkeeper.policies.objects import labels
from sandkeeper.policies.pools.reachability import Source, is_peer
from sandkeeper.policies.selectors import selects
from tests.chart.rendering import of_kind, render


@pytest.mark.parametrize(
    "file", sorted(EXAMPLES.glob("*/values.yaml")), ids=lambda file: file.parent.name
)
def test_no_example_replaces_the_default_rules(file):
    for template in of_kind(render(file.read_text()), "SandboxTemplate"):
        assert "networkPolicy" not in template["spec"]
        assert template["spec"].get("networkPolicyManagement") != "Unmanaged"


@pytest.mark.parametrize(("example", "caller"), [("agents", "backend"), ("jupyter", "gateway")])
def test_a_second_policy_admits_the_caller_to_a_templates_pod(api, example, caller):
    policy = yaml.safe_load((EXAMPLES / example / "network-policy.yaml").read_text())["spec"]
    [rule] = policy["ingress"]
    [peer] = rule["from"]
    api.warm_pool(replicas=0)
    api.claim()
    of_pod = labels(api.get("Pod", "claim"))

    def admits(namespace):
        return is_peer(peer, "", Source(namespace, {"kubernetes.io/metadata.name": namespace}, {}))

    assert selects(policy["podSelector"], of_pod)
    assert not selects(policy["podSelector"], {keys.NAME_HASH: "of-a-bare-sandbox"})
    assert (admits(caller), admits("default")) == (True, False)
    assert policy["policyTypes"] == ["Ingress"]
