"""Reading Kubernetes objects, which stay plain JSON so that unknown fields survive."""

import json
from typing import Any

Obj = dict[str, Any]


def dig(value: Any, *path: str, default: Any = None) -> Any:
    """Return the value at `path`, or `default` if a step is missing, null or not an object."""
    for step in path:
        if not isinstance(value, dict):
            return default
        value = value.get(step)
    return default if value is None else value


def name(obj: Obj) -> str:
    return obj["metadata"]["name"]


def namespace(obj: Obj) -> str:
    return obj["metadata"].get("namespace", "")


def uid(obj: Obj) -> str:
    return obj["metadata"]["uid"]


def labels(obj: Obj | None) -> dict[str, str]:
    return _metadata_map(obj, "labels")


def annotations(obj: Obj | None) -> dict[str, str]:
    return _metadata_map(obj, "annotations")


def _metadata_map(obj: Any, part: str) -> dict[str, str]:
    """The same as `dig` but faster, since nearly every decision asks for these."""
    try:
        found = obj["metadata"][part]
    except (KeyError, TypeError):
        return {}
    return {} if found is None else found


def json_annotation(obj: Obj, key: str) -> Any:
    """None if it is absent or damaged. Anybody who may edit the object can put anything there."""
    try:
        return json.loads(annotations(obj)[key])
    except (KeyError, ValueError, RecursionError):
        return None


def is_deleting(obj: Obj) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def owner(obj: Obj, kind: str | None = None) -> Obj | None:
    """Return the controlling owner reference; with `kind`, only if it is that kind of ours."""
    for ref in obj["metadata"].get("ownerReferences") or ():
        if ref.get("controller"):
            group = ref["apiVersion"].partition("/")[0]
            wanted = kind is None or (ref["kind"] == kind and group.endswith("agents.x-k8s.io"))
            return ref if wanted else None
    return None


def owns(parent: Obj, child: Obj) -> bool:
    ref = owner(child)
    return ref is not None and ref["uid"] == uid(parent)


def owner_reference(parent: Obj, *, controller: bool = True) -> Obj:
    ref: Obj = {
        "apiVersion": parent["apiVersion"],
        "kind": parent["kind"],
        "name": name(parent),
        "uid": uid(parent),
    }
    return ref | {"controller": True, "blockOwnerDeletion": True} if controller else ref


def condition(obj: Obj | None, kind: str) -> Obj | None:
    for found in dig(obj, "status", "conditions", default=()):
        if found["type"] == kind:
            return found
    return None


def is_true(obj: Obj | None, kind: str) -> bool:
    found = condition(obj, kind)
    return found is not None and found.get("status") == "True"


def compact(fields: Obj) -> Obj:
    """Drop null and empty values, as Kubernetes does when it stores an object."""
    return {key: value for key, value in fields.items() if value not in (None, "", [], {})}
