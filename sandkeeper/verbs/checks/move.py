"""What stands in the way of a move from agent-sandbox.

`sandkeeper crds` only warns of some of these findings, since it mends them or can work beside them.
`doctor` reports them as blockers, for as long as removing agent-sandbox would do harm.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from sandkeeper.policies.objects import Obj, annotations, dig, name, namespace
from sandkeeper.takeover import checks, owners
from sandkeeper.takeover.checks import Finding
from sandkeeper.takeover.left_behind import OLD_CONTROLLER, Plan, findings
from sandkeeper.verbs import releases
from sandkeeper.verbs.cluster import Cluster


@cache
def crd_pairs(cluster: Cluster) -> list[tuple[Obj | None, Obj]]:
    """Pairs of the cluster's CRD, or None if it has none, and the chart's CRD of that name."""
    return [(cluster.crd(name(ours)), ours) for ours in checks.chart_crds()]


def old_controller(cluster: Cluster) -> Iterator[Finding]:
    for found in cluster.all("Deployment", True, fieldSelector=f"metadata.name={OLD_CONTROLLER}"):
        if found["spec"]["replicas"] or dig(found, "status", "replicas"):
            scale = f"kubectl -n {namespace(found)} scale deployment {name(found)} --replicas 0"
            yield Finding(
                f"Deployment {namespace(found)}/{name(found)}",
                "it is still running, and Sandkeeper cannot take over until it stops",
                f"once the stored objects are in order, run `{scale}`, or set that in Git",
            )


def stored_objects(cluster: Cluster) -> Iterator[Finding]:
    readable = True
    for live, ours in crd_pairs(cluster):
        for finding in checks.object_findings(cluster, live, ours) if live else ():
            readable = readable and not finding.blocks
            yield replace(finding, blocks=True)
        if live and checks.converts_by_webhook(live):
            yield Finding(
                name(live),
                "it converts by agent-sandbox's webhook, which goes with its controller",
                "move every client to v1beta1; installing the chart then takes the webhook out",
                blocks=False,
            )
    if readable:
        yield from checks.old_owners(sum(1 for _ in owners.outdated(cluster)), blocks=True)


def left_behind(cluster: Cluster) -> Iterator[Finding]:
    """Name the settings and fields that a move does not carry over, with the values that do."""
    plans = (
        Plan(instance=each.instance, watch_namespaces=",".join(each.watched) or None)
        for each in releases.installed_or_usual(cluster)
    )
    yield from dict.fromkeys(finding for plan in plans for finding in findings(cluster, plan))


def pruning(cluster: Cluster) -> Iterator[Finding]:
    for live, _ in crd_pairs(cluster):
        # Only Helm's stored manifest says for certain whether an uninstall keeps the CRD. If the
        # live CRD has the annotation, the manifest likely has it too, so a warning is enough.
        kept = annotations(live).get("helm.sh/resource-policy") == "keep"
        for finding in checks.prune_risks(live) if live else ():
            yield replace(finding, blocks=checks.ARGOCD_OPTIONS in finding.fix or not kept)
