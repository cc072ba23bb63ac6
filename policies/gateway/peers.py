"""Who may use a gateway that asks for no credential: the tunnel, and a NetworkPolicy's peers."""

from collections.abc import Callable, Collection, Iterator
from ipaddress import IPv6Address, ip_address, ip_network

from sandkeeper.policies.gateway.refusal import Refusal
from sandkeeper.policies.kinds import Pod
from sandkeeper.policies.objects import Obj, dig
from sandkeeper.policies.pools.reachability import Source, is_peer
from sandkeeper.policies.selectors import selector_faults
from sandkeeper.policies.violation import Violation

# `kubectl port-forward` connects from inside the pod.
_TUNNEL = ("127.0.0.1", "::1")
_SELECTORS = ("namespaceSelector", "podSelector")


def faults(peers: list[Obj]) -> Iterator[Violation]:
    """May raise instead, if the list has another shape altogether."""
    for index, peer in enumerate(peers):
        if peer.keys() == {"ipBlock"}:
            for cidr in (peer["ipBlock"]["cidr"], *peer["ipBlock"].get("except", ())):
                ip_network(cidr, strict=False)
        elif {"namespaceSelector"} <= peer.keys() <= set(_SELECTORS):
            for field, selector in peer.items():
                yield from selector_faults(selector, f"[{index}].{field}")
        else:
            fix = "give an ipBlock alone, or a namespaceSelector and maybe a podSelector"
            yield Violation(f"[{index}]", "is not a peer", fix)


def namespaces(peers: list[Obj]) -> set[str]:
    """The namespaces whose pods the peers may select. "" stands for all."""
    named = {
        dig(peer, "namespaceSelector", "matchLabels", "kubernetes.io/metadata.name", default="")
        for peer in peers
        if "ipBlock" not in peer
    }
    return {""} if "" in named else named


def plain_address(client: str) -> str:
    """A socket for both families shows an IPv4 client as an IPv6 address."""
    address = ip_address(client)
    return str((isinstance(address, IPv6Address) and address.ipv4_mapped) or address)


def admits(
    peers: list[Obj], address: str, pods: Collection[Pod], labels_of: Callable[[str], Obj | None]
) -> bool:
    """`pods` report this address. If there are several, the caller may be any one of them."""

    def is_selected(pod: Pod) -> bool:
        of_namespace = labels_of(pod.namespace)
        source = Source(pod.namespace, of_namespace or {}, pod.labels)
        return of_namespace is not None and any(is_peer(peer, "", source) for peer in peers)

    anonymous = Source("", {}, {}, (address,))
    in_block = any(is_peer(peer, "", anonymous) for peer in peers if "ipBlock" in peer)
    return address in _TUNNEL or in_block or (bool(pods) and all(map(is_selected, pods)))


def stranger(address: str) -> Refusal:
    return Refusal("Forbidden", f"The address {address} is not among the chart's gateway.peers.")
