"""The releases of the chart that run an operator, as their webhook configurations show them."""

import re
from dataclasses import dataclass

from sandkeeper.kube.errors import ApiError
from sandkeeper.policies import instances
from sandkeeper.policies.objects import Obj, annotations, dig, labels, name
from sandkeeper.verbs.cluster import Cluster

CONFIGURATIONS = "/apis/admissionregistration.k8s.io/v1/{}webhookconfigurations"
_WATCHED = "sandkeeper.io/watch-namespaces"


@dataclass(frozen=True)
class Release:
    instance: str = ""
    title: str = "sandkeeper"  # Helm's name for it, after its namespace if that is known
    watched: tuple[str, ...] = ()  # empty for all namespaces

    def serves(self, namespace: str) -> bool:
        return not self.watched or namespace in self.watched


def installed(cluster: Cluster) -> list[Release]:
    ours = cluster.each(
        CONFIGURATIONS.format("validating"), labelSelector="app.kubernetes.io/name=sandkeeper"
    )
    return [_release(each) for each in ours if name(each) == instances.prefix(instance_of(each))]


def installed_or_usual(cluster: Cluster) -> list[Release]:
    """Where none shows, or the user may not look, assume one release with the usual names."""
    try:
        return installed(cluster) or [Release()]
    except ApiError as error:
        if error.status != 403:
            raise
        return [Release()]


def instance_of(obj: Obj) -> str:
    return labels(obj).get(instances.LABEL, "")


def watched_namespaces(configuration: Obj) -> tuple[str, ...]:
    """The chart's `operator.watchNamespaces`, or none if it watches all.

    Where a platform manages the `namespaceSelector`, the chart lists them in an annotation.
    """
    for webhook in configuration.get("webhooks") or ():
        for term in dig(webhook, "namespaceSelector", "matchExpressions", default=()):
            if (term["key"], term["operator"]) == ("kubernetes.io/metadata.name", "In"):
                return tuple(term["values"])
    return tuple(re.findall(r"[a-z0-9-]+", annotations(configuration).get(_WATCHED, "")))


def _release(configuration: Obj) -> Release:
    webhook = next(iter(configuration.get("webhooks") or ()), None)
    home = annotations(configuration).get("meta.helm.sh/release-namespace")
    home = home or dig(webhook, "clientConfig", "service", "namespace")  # as under ArgoCD
    called = labels(configuration).get("app.kubernetes.io/instance", name(configuration))
    title = f"{home}/{called}" if home else called
    return Release(instance_of(configuration), title, watched_namespaces(configuration))
