"""Keeps agent-sandbox's `v1alpha1` listed in a CRD, unserved, for as long as objects need that.

An object whose managedFields name a version that is not listed refuses server-side apply, and its
next patch wipes its field owners. The chart's CRDs leave the version out because Kubernetes 1.34
keeps a watch cache even for an unserved one, and so decodes each write once more:
https://github.com/kubernetes/kubernetes/pull/130704.
"""

from sandkeeper.policies.objects import Obj
from sandkeeper.takeover.api import METADATA_ONLY, Api, resource_of

VERSION = "v1alpha1"
UNSERVED: Obj = {
    "name": VERSION,
    "served": False,
    "storage": False,
    "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
}


def listed_if_needed(api: Api, live: Obj | None, ours: Obj) -> Obj:
    if live is None or not _is_needed(api, live):
        return ours
    return ours | {"spec": ours["spec"] | {"versions": [*ours["spec"]["versions"], UNSERVED]}}


def is_missing(api: Api, live: Obj) -> bool:
    listed = any(each["name"] == VERSION for each in live["spec"]["versions"])
    return not listed and _is_needed(api, live)


def _is_needed(api: Api, live: Obj) -> bool:
    if any(each["name"] == VERSION and each["served"] for each in live["spec"]["versions"]):
        return True  # a client can write in that version until the CRD is replaced
    return any(
        entry.get("apiVersion") == f"{live['spec']['group']}/{VERSION}"
        for obj in api.each(resource_of(live), METADATA_ONLY)
        for entry in obj["metadata"].get("managedFields", ())
    )
