"""CustomResourceDefinitions, made from the schemas."""

from sandkeeper.policies.objects import Obj, compact
from sandkeeper.policies.schemas import VERSION, definition, map_children

# Deleting a CRD deletes every object of its kind, and so every running sandbox.
NEVER_DELETE = {
    "helm.sh/resource-policy": "keep",
    "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
}
_NOT_FOR_KUBERNETES = ("title", "writeOnly", "x-fix", "x-implied")


def crd(kind: str) -> Obj:
    source = definition(kind)
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{source['names']['plural']}.{source['group']}",
            "annotations": dict(NEVER_DELETE),
        },
        "spec": {
            "group": source["group"],
            "names": source["names"] | {"listKind": f"{kind}List"},
            "scope": source["scope"],
            "versions": [_served(source)],
        },
    }


def _served(source: Obj) -> Obj:
    schema: Obj = {
        "description": source["description"],
        "type": "object",
        "required": ["spec"],
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object"},
            **{part: _structural(source[part]) for part in ("spec", "status") if part in source},
        },
    }
    if "validations" in source:
        schema["x-kubernetes-validations"] = source["validations"]
    return compact(
        {
            "name": VERSION,
            "served": True,
            "storage": True,
            "subresources": source.get("subresources"),
            "additionalPrinterColumns": source["columns"],
            "schema": {"openAPIV3Schema": schema},
        }
    )


def _structural(schema: Obj) -> Obj:
    copy = map_children(schema, _structural)
    if copy.get("properties") == {}:
        del copy["properties"]  # the API server drops it, and every apply would then be a change
    if "x-implied" in copy:
        copy["description"] += f" Defaults to {copy['x-implied']}."
    if copy["type"] == ["integer", "string"]:
        copy["anyOf"] = [{"type": name} for name in copy.pop("type")]
        copy["x-kubernetes-int-or-string"] = True
    return {key: value for key, value in copy.items() if key not in _NOT_FOR_KUBERNETES}
