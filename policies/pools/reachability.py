"""Whether NetworkPolicies let a pod, such as the gateway's, connect to a template's sandboxes."""

from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import ip_address, ip_network

from sandkeeper.policies import keys
from sandkeeper.policies.kinds import Template, View
from sandkeeper.policies.objects import Obj, name
from sandkeeper.policies.pools.pod_labels import claimed_pod_labels
from sandkeeper.policies.selectors import selects


@dataclass(frozen=True)
class Source:
    """The pods that connect."""

    namespace: str
    namespace_labels: dict[str, str]
    labels: dict[str, str]
    addresses: tuple[str, ...] = ()


def shutting_out(source: Source, template: Template, network_policies: Iterable[View]) -> list[str]:
    """Name the policies that isolate the template's claimed pods, unless one admits the source.

    NetworkPolicies add up, so one rule for one port in any of them is enough.
    """
    of_pod = claimed_pod_labels(template) | {keys.TEMPLATE_ID: keys.template_id(template.name)}
    isolating = [
        policy
        for policy in network_policies
        if policy.namespace == template.namespace
        and "Ingress" in policy.spec["policyTypes"]
        and selects(policy.spec.get("podSelector", {}), of_pod)
    ]
    if any(_admits(policy, source) for policy in isolating):
        return []
    return sorted(map(name, isolating))


def _admits(policy: View, source: Source) -> bool:
    return any(
        not rule.get("from")
        or any(is_peer(peer, policy.namespace, source) for peer in rule["from"])
        for rule in policy.spec.get("ingress", ())
    )


def is_peer(peer: Obj, home: str, source: Source) -> bool:
    """Whether a NetworkPolicy's peer, in the namespace `home`, covers the source."""
    if "ipBlock" in peer:
        return any(_covers(peer["ipBlock"], address) for address in source.addresses)
    if "namespaceSelector" in peer:
        there = selects(peer["namespaceSelector"], source.namespace_labels)
    else:
        there = source.namespace == home
    return there and selects(peer.get("podSelector", {}), source.labels)


def _covers(block: Obj, address: str) -> bool:
    def holds(cidr: str) -> bool:
        return ip_address(address) in ip_network(cidr, strict=False)

    return holds(block["cidr"]) and not any(map(holds, block.get("except", ())))
