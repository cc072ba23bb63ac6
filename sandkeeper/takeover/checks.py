"""What stands in the way of our CRDs, each with its fix. Nothing here writes to the cluster."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import chain
from typing import Any

import yaml

from sandkeeper import paths
from sandkeeper.kube.errors import ApiError
from sandkeeper.policies.keys import LEASE
from sandkeeper.policies.objects import Obj, annotations, dig, labels, name, namespace
from sandkeeper.takeover import owners
from sandkeeper.takeover.api import Api, resource_of, storage_version

ARGOCD_OPTIONS = "argocd.argoproj.io/sync-options"


@dataclass(frozen=True)
class Finding:
    subject: str
    problem: str
    fix: str
    blocks: bool = True

    def __str__(self) -> str:
        level = "Blocker" if self.blocks else "Warning"
        return f"{level}: {self.subject}: {self.problem}.\n  Fix: {self.fix}."


def chart_crds() -> list[Obj]:
    files = sorted((paths.CHART / "crds").glob("*.yaml"))
    return [crd for file in files for crd in yaml.safe_load_all(file.read_text()) if crd]


def leases(api: Api) -> Iterator[Obj]:
    """The controllers' Lease, in whichever namespaces there is one."""
    return api.each("/apis/coordination.k8s.io/v1/leases", fieldSelector=f"metadata.name={LEASE}")


def survey(api: Api, lease_namespace: str | None) -> list[Finding]:
    """Run every check against the cluster."""
    findings = list(other_controllers(leases(api), lease_namespace, now=datetime.now(UTC)))
    for ours in chart_crds():
        if live := api.crd(name(ours)):
            findings += [*object_findings(api, live, ours), *prune_risks(live)]
    if not any(finding.blocks for finding in findings):
        findings += old_owners(sum(1 for _ in owners.outdated(api)))
    return findings


def object_findings(api: Api, live: Obj, ours: Obj) -> Iterator[Finding]:
    if finding := other_storage_version(live, ours):
        yield finding
        return
    try:
        objects = api.each(resource_of(live))
        if first := next(objects, None):
            yield from old_records(live)
            yield from lost_fields(chain([first], objects), ours)
    except ApiError as error:
        if not converts_by_webhook(live) or error.status in (401, 403):
            raise
        yield unreadable(live, error)


def old_versions(live: Obj) -> list[str]:
    current = storage_version(live)["name"]
    return [stored for stored in live["status"]["storedVersions"] if stored != current]


def converts_by_webhook(live: Obj) -> bool:
    return dig(live, "spec", "conversion", "strategy") == "Webhook"


def other_storage_version(live: Obj, ours: Obj) -> Finding | None:
    theirs, wanted = storage_version(live)["name"], storage_version(ours)["name"]
    if theirs == wanted:
        return None
    return Finding(
        name(live),
        f"it stores {theirs}, and Sandkeeper reads only {wanted}",
        f"move to a release of agent-sandbox that stores {wanted}, such as v0.5.6, and try again",
    )


def unreadable(live: Obj, error: ApiError) -> Finding:
    return Finding(
        name(live),
        f"its objects need agent-sandbox's conversion webhook, and that failed ({error})",
        "start agent-sandbox's controller again, and run `sandkeeper crds --storage-only`",
    )


def old_records(live: Obj) -> Iterator[Finding]:
    if not (old := " and ".join(old_versions(live))):
        return
    if converts_by_webhook(live):
        yield Finding(
            name(live),
            f"{old} records may remain, which only agent-sandbox's webhook can convert",
            "run `sandkeeper crds --storage-only` before you stop agent-sandbox's controller",
            blocks=False,
        )
    else:
        # A rewrite would now only relabel them: a suspended Sandbox, for one, would start running.
        yield Finding(
            name(live),
            f"{old} records may remain, and the CRD has no webhook to convert them",
            "restore agent-sandbox's CRD and controller, and run `sandkeeper crds --storage-only`",
        )


def old_owners(count: int, *, blocks: bool = False) -> Iterator[Finding]:
    if count:
        yield Finding(
            "owner references",
            f"{count} name v1alpha1, and without it the garbage collector may delete live pods",
            "run `sandkeeper crds --storage-only` as a cluster administrator",
            blocks,
        )


def lost_fields(objects: Iterable[Obj], ours: Obj) -> Iterator[Finding]:
    """The API server drops what a schema does not name: say, a field of a later release."""
    schema = storage_version(ours)["schema"]["openAPIV3Schema"]["properties"]["spec"]
    counts: Counter[str] = Counter()
    examples = {}
    for obj in objects:
        for path in set(_unknown(obj.get("spec"), schema, "spec")):
            counts[path] += 1
            examples[path] = f"{namespace(obj)}/{name(obj)}".lstrip("/")
    for path, count in sorted(counts.items()):
        yield Finding(
            name(ours),
            f"this release does not know {path}; {count} would lose it, such as {examples[path]}",
            "remove that field from them, or use a release of Sandkeeper that has it",
        )


def prune_risks(live: Obj) -> Iterator[Finding]:
    """Deleting a CRD deletes every object of its kind, and their pods and volumes with them."""
    notes = annotations(live)
    by_argocd = "argocd.argoproj.io/tracking-id" in notes or (
        "app.kubernetes.io/instance" in labels(live) and "meta.helm.sh/release-name" not in notes
    )
    options = {option.strip() for option in notes.get(ARGOCD_OPTIONS, "").split(",")}
    if by_argocd and not {"Prune=false", "Delete=false"} <= options:
        yield Finding(
            name(live),
            "removing its ArgoCD application would delete it, with all its objects",
            f"annotate it in Git with {ARGOCD_OPTIONS}: Prune=false,Delete=false",
            blocks=False,
        )
    # Whatever the live annotations say: an uninstall goes by the release's stored manifest.
    if release := notes.get("meta.helm.sh/release-name"):
        yield Finding(
            name(live),
            f"`helm uninstall {release}` may delete it, with all its objects",
            f"first see that `helm get manifest {release}` has helm.sh/resource-policy: keep on it",
            blocks=False,
        )


def other_controllers(
    leases: Iterable[Obj], lease_namespace: str | None, *, now: datetime
) -> Iterator[Finding]:
    """A Lease keeps two controllers apart only if both look for it in the same namespace."""
    for lease in leases:
        if namespace(lease) != lease_namespace and (held_by := holder(lease, now)):
            yield Finding(
                f"Lease {namespace(lease)}/{LEASE}",
                f"the controller {held_by} holds it, and would act beside one that looks elsewhere",
                f"set controller.leaderElectionNamespace to {namespace(lease)}, or stop it",
                blocks=lease_namespace is not None,
            )


def holder(lease: Obj, now: datetime) -> str | None:
    renewed = dig(lease, "spec", "renewTime")
    duration = timedelta(seconds=dig(lease, "spec", "leaseDurationSeconds", default=0))
    held = renewed and now < datetime.fromisoformat(renewed) + duration
    return dig(lease, "spec", "holderIdentity") if held else None


def _unknown(value: Any, schema: Obj, path: str) -> Iterator[str]:
    if isinstance(value, list) and "items" in schema:
        for item in value:
            yield from _unknown(item, schema["items"], f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            known = schema.get("properties", {}).get(key, schema.get("additionalProperties"))
            if isinstance(known, dict):
                yield from _unknown(item, known, f"{path}.{key}")
            elif not known and not schema.get("x-kubernetes-preserve-unknown-fields"):
                yield f"{path}.{key}"
