"""Whether the gateway runs, is confined, and can reach the sandboxes."""

import json
from collections.abc import Iterator

import urllib3

from sandkeeper import flags
from sandkeeper.policies.kinds import Template, View
from sandkeeper.policies.objects import dig, labels, namespace
from sandkeeper.policies.pools import reachability
from sandkeeper.takeover.checks import Finding
from sandkeeper.verbs.checks import install
from sandkeeper.verbs.cluster import Cluster

URL_VARIABLE = "SANDKEEPER_GATEWAY"
_SELECTOR = "app.kubernetes.io/name=sandkeeper,app.kubernetes.io/component=gateway"
_SERVICE = "sandbox-router-svc"
_ADMISSION = "/apis/admissionregistration.k8s.io/v1"
_NETWORKING = "/apis/networking.k8s.io/v1"
_RESTORE = "upgrade or sync the chart"
_TIMEOUT_SECONDS = 5


def find(cluster: Cluster) -> list[View]:
    """The Deployment of each release's gateway. There are none if the user may not look."""
    with cluster.if_allowed("the gateway"):
        return cluster.all("Deployment", True, labelSelector=_SELECTOR)
    return []


def running(cluster: Cluster, deployment: View) -> Iterator[Finding]:
    yield from install.missing_pods(cluster, deployment)
    home = deployment.namespace
    service = cluster.get(f"/api/v1/namespaces/{home}/services/{_SERVICE}")
    selector = dig(service, "spec", "selector")
    if not selector or not selector.items() <= labels(deployment.spec["template"]).items():
        problem = "it does not select the gateway's pods" if service else "it is missing"
        yield Finding(f"Service {home}/{_SERVICE}", f"{problem}, so no SDK finds them", _RESTORE)


def confined(cluster: Cluster, deployment: View) -> Iterator[Finding]:
    home, called = deployment.namespace, deployment.name
    policy = cluster.get(f"{_ADMISSION}/validatingadmissionpolicies/{called}")
    binding = cluster.get(f"{_ADMISSION}/validatingadmissionpolicybindings/{called}")
    if not policy or "Deny" not in dig(binding, "spec", "validationActions", default=()):
        problem = "it is not in force, so the gateway may change any Sandbox, and so run any pod"
        yield Finding(f"ValidatingAdmissionPolicy {called}", problem, _RESTORE)
    fence = f"{_NETWORKING}/namespaces/{home}/networkpolicies/{called}"
    if "--auth=none" in _arguments(deployment) and not cluster.get(fence):
        problem = "it is missing, so only the gateway's own check keeps other pods out"
        yield Finding(f"NetworkPolicy {home}/{called}", problem, _RESTORE)


def admitted(cluster: Cluster, deployment: View, everywhere: bool) -> Iterator[Finding]:
    source = _source(cluster, deployment)
    templates: list[Template] = cluster.visible("SandboxTemplate", everywhere)
    if watched := flags.given_in(_arguments(deployment)).get("watch-namespaces"):
        templates = [each for each in templates if each.namespace in watched.split(",")]
    policies = {
        each: list(map(View, cluster.each(f"{_NETWORKING}/namespaces/{each}/networkpolicies")))
        for each in set(map(namespace, templates))
    }
    peer = {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": source.namespace}},
        "podSelector": {"matchLabels": {"app": "sandbox-router"}},
    }
    for template in templates:
        with cluster.unless_odd("SandboxTemplate", template):
            if closed := reachability.shutting_out(source, template, policies[template.namespace]):
                yield Finding(
                    f"{template.namespace}/{template.name}",
                    f"the gateway cannot reach its sandboxes; no rule in {', '.join(closed)} "
                    "admits it",
                    "if it should, add this rule under `ingress`, in the template's networkPolicy "
                    f"or a NetworkPolicy of your own: {json.dumps({'from': [peer]})}",
                    blocks=False,
                )


def _arguments(deployment: View) -> list[str]:
    return list(deployment.spec["template"]["spec"]["containers"][0].get("args", ()))


def _source(cluster: Cluster, deployment: View) -> reachability.Source:
    home = deployment.namespace
    selector = ",".join(map("=".join, deployment.spec["selector"]["matchLabels"].items()))
    pods = cluster.each(f"/api/v1/namespaces/{home}/pods", labelSelector=selector)
    return reachability.Source(
        home,
        labels(cluster.get(f"/api/v1/namespaces/{home}")),
        labels(deployment.spec["template"]),
        tuple(each["ip"] for pod in pods for each in dig(pod, "status", "podIPs", default=())),
    )


def answers(_: Cluster, url: str) -> Iterator[Finding]:
    """Ask from this machine, as a client would, so through any Ingress and its certificate."""
    fix = f"correct ${URL_VARIABLE}, or mend what lies between this machine and the gateway"
    try:
        reply = urllib3.request(
            "GET", f"{url.rstrip('/')}/healthz", timeout=_TIMEOUT_SECONDS, retries=False
        )
    except urllib3.exceptions.HTTPError as error:
        yield Finding(url, f"it cannot be reached: {error}", fix)
        return
    if reply.status != 200:
        yield Finding(url, f"it answers {reply.status} to /healthz", fix)
