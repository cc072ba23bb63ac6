"""The NetworkPolicy that a template's sandboxes run under."""

from collections.abc import Collection

from sandkeeper.policies import keys
from sandkeeper.policies.objects import Obj, compact, name

_CONTROLLER = {"app.kubernetes.io/name": "sandkeeper", "app.kubernetes.io/component": "controller"}
_PRIVATE = {
    "0.0.0.0/0": ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "169.254.0.0/16"],
    "::/0": ["fc00::/7", "fe80::/10"],
}


def _peer(namespace: str, pod_labels: dict[str, str]) -> Obj:
    return {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "podSelector": {"matchLabels": pod_labels},
    }


def spec(
    template: Obj,
    probe_ports: Collection[int | str],
    *,
    own_namespace: str,
    router_namespace: str,
    collides: bool,
) -> Obj:
    """`collides`: another template's name has the same hash, so the hash alone selects too much."""
    rules = template["spec"].get("networkPolicy")
    if rules is None:
        internet = [
            {"ipBlock": {"cidr": cidr, "except": local}} for cidr, local in _PRIVATE.items()
        ]
        rules = {
            "ingress": [{"from": [_peer(router_namespace, {"app": "sandbox-router"})]}],
            "egress": [{"to": internet}],
        }
    ingress = list(rules.get("ingress", ()))
    if probe_ports:
        ports = [{"port": port} for port in sorted(probe_ports, key=str)]
        ingress.append({"from": [_peer(own_namespace, _CONTROLLER)], "ports": ports})
    selector = {keys.TEMPLATE_REF_HASH: keys.name_hash(name(template))}
    if collides:
        selector[keys.TEMPLATE_ID] = keys.template_id(name(template))
    return compact(
        {
            "podSelector": {"matchLabels": selector},
            "policyTypes": ["Ingress", "Egress"],
            "ingress": [_as_stored(rule) for rule in ingress],
            "egress": [_as_stored(rule) for rule in rules.get("egress", ())],
        }
    )


def _as_stored(rule: Obj) -> Obj:
    """With the API server's default, so that an unchanged rule compares equal."""
    return compact(rule | {"ports": [{"protocol": "TCP"} | p for p in rule.get("ports") or ()]})
