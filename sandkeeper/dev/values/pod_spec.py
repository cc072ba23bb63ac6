"""Closed JSON Schemas for a PodSpec and its parts, from the Kubernetes client's models.

The webhook is not up during a first install, so only these catch a misspelt field in a pool's pod.
"""

import re

from kubernetes import client

from sandkeeper.policies.objects import Obj

_SCALARS: dict[str, Obj] = {
    "str": {"type": "string"},
    "datetime": {"type": "string"},
    "int": {"type": "integer"},
    "bool": {"type": "boolean"},
    "object": {"type": ["integer", "string", "object"]},
    "quantity": {"$ref": "quantity"},
}
# The models call these strings, but people also write `cpu: 0.5`.
_QUANTITIES = {
    **dict.fromkeys(("limits", "requests", "overhead"), "Dict[str, quantity]"),
    **dict.fromkeys(("sizeLimit", "divisor"), "quantity"),
}


def definitions() -> dict[str, Obj]:
    """V1PodSpec and every type inside it, by name."""
    found: dict[str, Obj] = {}
    _collect("V1PodSpec", found)
    found["V1PodSpec"]["properties"]["containers"]["minItems"] = 1
    found["V1Container"]["required"].append("image")
    found["V1Container"]["properties"]["image"] = {"type": "string", "pattern": r"^\S+$"}
    return dict(sorted(found.items()))


def or_null(schema: Obj) -> Obj:
    kinds = schema["type"]
    return schema | {"type": [*([kinds] if isinstance(kinds, str) else kinds), "null"]}


def _collect(name: str, found: dict[str, Obj]) -> None:
    model = getattr(client, name)
    fields = {field.serialization_alias or key: field for key, field in model.model_fields.items()}
    # Kubernetes reads a key with nothing after it as absent.
    found[name] = or_null({"type": "object", "required": [], "properties": {}})
    for attribute, kind in model.openapi_types.items():
        key = model.attribute_map[attribute]
        schema = _field(_QUANTITIES.get(key, kind), found)
        if fields[key].is_required():
            found[name]["required"].append(key)
        elif "type" in schema:
            schema = or_null(schema)
        found[name]["properties"][key] = schema


def _field(kind: str, found: dict[str, Obj]) -> Obj:
    if inner := re.fullmatch(r"List\[(.+)]", kind):
        return {"type": "array", "items": _field(inner[1], found)}
    if inner := re.fullmatch(r"Dict\[str, (.+)]", kind):
        return {"type": "object", "additionalProperties": _field(inner[1], found)}
    if kind in _SCALARS:
        return _SCALARS[kind]
    if kind not in found:
        _collect(kind, found)
    return {"$ref": kind}
