"""The NetworkPolicy that a template's sandboxes run under."""

from collections.abc import Collection, Iterable

from sandkeeper.policies import instances, keys
from sandkeeper.policies.activity import rules
from sandkeeper.policies.lifetime.limits import matching_policies, pod_labels
from sandkeeper.policies.objects import Obj, compact, dig, labels, name, owner, uid

_PROBED_BY_POLICY = ""  # stands for the port of a Sandbox with no probe of its own
# The ranges that are not part of the internet, and in which clusters put pods, nodes or services.
_NOT_PUBLIC = (
    "10.0.0.0/8",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "169.254.0.0/16",  # link-local, which has the clouds' metadata services
    "100.64.0.0/10",  # carrier-grade NAT
    "198.18.0.0/15",  # benchmarking
    "192.0.0.0/24",  # protocol assignments
    "192.0.2.0/24",  # this and the next two are for documentation
    "198.51.100.0/24",
    "203.0.113.0/24",
    "240.0.0.0/4",  # reserved
    "fc00::/7",
    "fe80::/10",
    "fec0::/10",  # site-local
    "2001:db8::/32",  # documentation
)


def _peer(namespace: str, pod_labels: dict[str, str]) -> Obj:
    return {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "podSelector": {"matchLabels": pod_labels},
    }


def spec(
    template: Obj,
    open_ports: Collection[int | str],
    *,
    own_namespace: str,
    router_namespace: str,
    collides: bool,
    blocked: Collection[str] = (),
    instance: str = "",
) -> Obj:
    """`collides`: another template's name has the same hash, so the hash alone selects too much.

    `blocked` adds to the ranges that the default rules close.
    """
    given = template["spec"].get("networkPolicy")
    if given is None:
        internet = _internet(blocked)
        given = {
            "ingress": [{"from": [_peer(router_namespace, {"app": "sandbox-router"})]}],
            # A rule with an empty `to` would allow everything.
            "egress": [{"to": internet}] if internet else [],
        }
    ingress = list(given.get("ingress", ()))
    if open_ports:
        ports = [{"port": port} for port in sorted(open_ports, key=str)]
        controller = {
            "app.kubernetes.io/name": instances.prefix(instance),
            "app.kubernetes.io/component": "controller",
        }
        ingress.append({"from": [_peer(own_namespace, controller)], "ports": ports})
    selector = {keys.TEMPLATE_REF_HASH: keys.name_hash(name(template))}
    if collides:
        selector[keys.TEMPLATE_ID] = keys.template_id(name(template))
    return compact(
        {
            "podSelector": {"matchLabels": selector},
            "policyTypes": ["Ingress", "Egress"],
            "ingress": [_as_stored(rule) for rule in ingress],
            "egress": [_as_stored(rule) for rule in given.get("egress", ())],
        }
    )


def _internet(blocked: Collection[str]) -> list[Obj]:
    closed = dict.fromkeys((*_NOT_PUBLIC, *blocked))
    return [
        {"ipBlock": {"cidr": whole, "except": [c for c in closed if (":" in c) == (":" in whole)]}}
        for whole in ("0.0.0.0/0", "::/0")
        if whole not in closed  # the API server refuses an exception as large as its block
    ]


def probed_port(obj: Obj) -> int | str | None:
    """The port on which a Sandbox, or those of a template, are probed; None if on no port."""
    probe = obj["spec"].get("activityProbe")
    return rules.probe_port(probe) if probe else _PROBED_BY_POLICY


def probe_ports(
    template: Obj, in_use: Iterable[int | str | None], home: Obj, policies: Iterable[Obj]
) -> set[int | str]:
    """The ports to open to the controller. `in_use` has `probed_port` of the existing Sandboxes."""
    ports = {probed_port(template), *in_use}
    if _PROBED_BY_POLICY in ports:
        claimed = dig(template, "spec", "claimedPodMetadata", "labels", default={})
        matching = matching_policies(policies, labels(home), pod_labels(template) | claimed)
        if probe := rules.chosen_probe({}, matching)[0]:
            ports.add(rules.probe_port(probe))
    return {port for port in ports if port}


def is_ours(policy: Obj, home: Obj) -> bool:
    """Whether we made the NetworkPolicy, perhaps for an earlier template of the same name."""
    held = any(ref["uid"] == uid(home) for ref in policy["metadata"].get("ownerReferences", ()))
    ours = owner(policy) is None or owner(policy, "SandboxTemplate") is not None
    return held and ours and keys.TEMPLATE_REF_HASH in labels(policy)


def _as_stored(rule: Obj) -> Obj:
    """With the API server's default, so that an unchanged rule compares equal."""
    return compact(rule | {"ports": [{"protocol": "TCP"} | p for p in rule.get("ports") or ()]})
