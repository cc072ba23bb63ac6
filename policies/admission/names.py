"""Names that cannot work, because of what is named after them or looked up by them."""

import re

from sandkeeper.policies.admission.request import Caution, Findings, Request, show
from sandkeeper.policies.objects import dig
from sandkeeper.policies.violation import Violation

_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_MAX_NAME = 253
_MAX_LABEL = 63
_GENERATED_PREFIX = 58  # what Kubernetes keeps of a generateName
_NAME_RULE = f"use up to {_MAX_NAME} lower-case letters, digits, '-' or '.'"
_LABEL_RULE = f"use up to {_MAX_LABEL} lower-case letters, digits or '-'"
_REFERENCES = {"warmPoolRef": "SandboxWarmPool", "sandboxTemplateRef": "SandboxTemplate"}


def own_name(request: Request) -> Findings:
    name = request.name
    if not name and not dig(request.obj, "metadata", "generateName"):
        yield Violation("metadata.name", "is missing", "add it")
    elif name and not _is_object_name(name):
        yield Violation("metadata.name", f"{show(name)} is not a name", _NAME_RULE)
    elif request.kind == "SandboxTemplate":
        room = _MAX_NAME - len("-network-policy")
        if len(name) > room and request.spec.get("networkPolicyManagement") != "Unmanaged":
            problem = f"{len(name)} characters are too many for its NetworkPolicy's name"
            yield Violation("metadata.name", problem, f"use {room} or fewer")


def service_name(request: Request) -> Findings:
    name = request.name
    if request.kind == "SandboxWarmPool":
        name = name and f"{name}-"[:_GENERATED_PREFIX] + "x"
    if not name or (_is_label(name) and name[0].isalpha()):
        return
    fix = f"{_LABEL_RULE}, starting with a letter"
    problem = f"{show(request.name)} cannot name a Service"
    if request.kind == "Sandbox":
        if request.spec.get("service"):
            yield Violation("metadata.name", f"{problem}, which spec.service asks for", fix)
    elif dig(request.template(), "spec", "service"):
        # Only a cold start takes the claim's name.
        level = Caution if request.kind == "SandboxClaim" else Violation
        yield level("metadata.name", f"{problem}, which the template asks for", fix)


def volume_names(request: Request) -> Findings:
    seen = set()
    for index, volume in enumerate(request.spec.get("volumeClaimTemplates", ())):
        field = f"spec.volumeClaimTemplates[{index}].metadata.name"
        name = dig(volume, "metadata", "name", default="")
        if not _is_label(name):
            yield Violation(field, f"{show(name)} is not a volume name", _LABEL_RULE)
        elif name in seen:
            yield Violation(field, f"{show(name)} is used twice", "give each entry its own name")
        elif request.kind != "SandboxTemplate" and len(f"{name}-{request.name}") > _MAX_NAME:
            problem = f"{show(name)} and the object's name make a name of over {_MAX_NAME}"
            yield Violation(field, f"{problem} characters", "shorten one of them")
        seen.add(name)


def references(request: Request) -> Findings:
    """A missing object never refuses: one sync may create them in any order."""
    for key, kind in _REFERENCES.items():
        if key not in request.spec:
            continue
        field, name = f"spec.{key}.name", request.spec[key]["name"]
        if not _is_object_name(name):
            yield Violation(field, f"{show(name)} is not a name", _NAME_RULE)
        elif request.find(kind, name) is None:
            problem = f"{kind} {show(name)} is not in namespace {show(request.namespace)}"
            yield Caution(field, problem, "create it or correct the name")
        elif request.template() is None:
            problem = f"the SandboxTemplate of pool {show(name)} does not exist"
            yield Caution(field, problem, "create it or correct the pool")


def _is_object_name(name: str) -> bool:
    return len(name) <= _MAX_NAME and bool(re.fullmatch(rf"{_LABEL}(\.{_LABEL})*", name))


def _is_label(name: str) -> bool:
    return len(name) <= _MAX_LABEL and bool(re.fullmatch(_LABEL, name))
