"""Reading the raw JSON that the API server returns, without the views that are under test."""

from sandkeeper.policies.objects import dig
from sandkeeper.policies.times import parse_time


def is_deleting(obj):
    return "deletionTimestamp" in obj["metadata"]


def is_suspended(sandbox):
    return sandbox["spec"].get("operatingMode") == "Suspended"


def owner(obj, kind=None):
    """The controlling owner reference; with `kind`, only if it is that kind of ours."""
    for ref in obj["metadata"].get("ownerReferences") or ():
        if ref.get("controller"):
            group = ref["apiVersion"].partition("/")[0]
            wanted = kind is None or (ref["kind"] == kind and group.endswith("agents.x-k8s.io"))
            return ref if wanted else None
    return None


def owns(parent, child):
    ref = owner(child)
    return ref is not None and ref["uid"] == parent["metadata"]["uid"]


def condition(obj, kind):
    every = dig(obj, "status", "conditions", default=())
    return next((each for each in every if each["type"] == kind), None)


def is_true(obj, kind):
    return dig(condition(obj, kind), "status") == "True"


def ready_reason(obj):
    return dig(condition(obj, "Ready"), "reason")


def readiness(obj):
    """Its Ready condition, or nothing if that is for an earlier version of its spec."""
    ready = condition(obj, "Ready") or {}
    return ready if ready.get("observedGeneration") == obj["metadata"]["generation"] else {}


def created(obj):
    return parse_time(obj["metadata"]["creationTimestamp"])
