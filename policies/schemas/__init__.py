"""The JSON Schemas of the five kinds: the one source of the CRDs, the webhook's checks, the chart's
values schema and the reference. Results are cached and shared, so do not change them."""

from collections.abc import Callable
from functools import cache
from importlib.resources import files

import yaml

from sandkeeper.policies.objects import Obj

VERSION = "v1beta1"
# The newest release of agent-sandbox whose fields these schemas hold.
UPSTREAM_RELEASE = "v1.0.12"
KINDS = {
    "Sandbox": "sandbox",
    "SandboxTemplate": "template",
    "SandboxWarmPool": "pool",
    "SandboxClaim": "claim",
    "SandboxPolicy": "policy",
}


@cache
def definition(kind: str) -> Obj:
    """A kind's group, names and columns, and its `spec` and `status` with no reference left."""
    found = _load(KINDS[kind])
    return found | {part: _inline(found[part]) for part in ("spec", "status") if part in found}


def shared(name: str) -> Obj:
    """An entry of definitions.yaml."""
    return dict(_load("definitions")[name])


def api_version(kind: str) -> str:
    return f"{definition(kind)['group']}/{VERSION}"


@cache
def spec_schema(kind: str) -> Obj:
    """A kind's spec as a self-contained JSON Schema that refuses unknown fields."""
    return _closed(definition(kind)["spec"])


def map_children(schema: Obj, change: Callable[[Obj], Obj]) -> Obj:
    """Copy a schema, with `change` applied to each schema directly inside it."""
    copy = dict(schema)
    if "properties" in schema:
        copy["properties"] = {name: change(child) for name, child in schema["properties"].items()}
    for key in ("items", "additionalProperties"):
        if key in schema:
            copy[key] = change(schema[key])
    return copy


@cache
def _load(name: str) -> Obj:
    return dict(yaml.safe_load(files(__name__).joinpath(f"{name}.yaml").read_text("utf-8")))


def _inline(schema: Obj) -> Obj:
    if "$ref" not in schema:
        return map_children(schema, _inline)
    own = {key: value for key, value in schema.items() if key != "$ref"}
    return _inline(shared(schema["$ref"]) | own)


def _closed(schema: Obj) -> Obj:
    copy = {
        key: value
        for key, value in map_children(schema, _closed).items()
        if not key.startswith("x-kubernetes-")
    }
    return copy | {"additionalProperties": False} if "properties" in copy else copy
