"""Which requests the API server sends to the webhook. The chart gets this as a generated file.

The conditions are in CEL. An error in a condition refuses the request, so every field that may be
absent is read with `?`.
"""

import json

from sandkeeper.policies import keys
from sandkeeper.policies.objects import Obj
from sandkeeper.policies.schemas import KINDS, VERSION, definition
from sandkeeper.policies.times import MAX_SECONDS

# Matches our prefixes and their near misses, and our best-known names under any prefix or none.
LOOKS_LIKE_OURS = (
    "(?i)^(extensions[.])?agents?[.](x-)?k8s[.]io/"
    "|^sandkeeper([.][a-z]+)?/"
    "|(^|/)(extend-by|no-ttl-apply)$"
)
# These are written on the way to Ready or on every heartbeat, and hold nothing to check.
UNCHECKED_ANNOTATIONS = (
    keys.CLIENT_REQUESTED_AT,
    keys.FILES_VERSION,
    keys.FIRST_OBSERVED_AT,
    keys.FIRST_READY_AT,
    keys.LAST_ACTIVITY,
    keys.POD_NAME,
    keys.SANDBOX_NAME,
    keys.WEBHOOK_OBSERVED_AT,
    keys.AGENTS + "migration-shadow",
    keys.AGENTS + "storage-migrated-at",
)
# When one of these owns a Sandbox, the controller copies the template's probe to that Sandbox.
LENDING_OWNERS = ("SandboxWarmPool", "SandboxClaim")
# The fields of a PVC's spec by which it can start with files that exist.
SOURCE_FIELDS = ("dataSource", "dataSourceRef", "volumeName", "selector")
# Looking through more entries than this could exceed the API server's budget for one condition.
# Every update of the object would then be refused, even the removal of a finalizer.
_MAX_SEARCHED = 200
_EXTENSION, _OLD_EXTENSION = (
    f"{x}.metadata.?annotations[?'{keys.EXTEND_BY}']" for x in ("object", "oldObject")
)


def rules() -> list[Obj]:
    """Deletes and subresources are left out, so they work while the webhook is down."""
    return [
        {
            "apiGroups": [definition(kind)["group"]],
            "apiVersions": [VERSION],
            "operations": ["CREATE", "UPDATE"],
            "resources": [definition(kind)["names"]["plural"]],
        }
        for kind in KINDS
    ]


def match_condition() -> str:
    """True for a write that has something to check.

    It is one expression, because the API server evaluates every entry of a list of conditions, even
    after one that is false.
    """
    timeout = "object.?spec.?readyTimeoutSeconds.orValue(1)"
    differs = (
        "object.metadata.?annotations[?k] != oldObject.metadata.?annotations[?k] && "
        f"(k != '{keys.EXTEND_BY}' || !(request.kind.kind in ['Sandbox', 'SandboxClaim']))"
    )
    not_a_plain_claim = [
        "request.kind.kind != 'SandboxClaim'",
        _has_checked_field("object"),
        f"(oldObject != null && ({_has_checked_field('oldObject')}))",
        f"type({timeout}) != int || {timeout} < 1 || {timeout} > {MAX_SECONDS}",
        _has_checked_annotation("object"),
        _has_volume_source(),
    ]
    changes_what_is_checked = [
        "oldObject == null",
        "object.?spec != oldObject.?spec",
        f"(object.metadata.?annotations != oldObject.metadata.?annotations && "
        f"({_has_checked_annotation('object', differs)} || "
        f"{_has_checked_annotation('oldObject', differs)}))",
        _takes_another_pod(),
        f"({_OLD_EXTENSION}.hasValue() && {_EXTENSION}.hasValue() && "
        f"({_EXTENSION} != {_OLD_EXTENSION} || object == oldObject))",
    ]
    return f"({' || '.join(not_a_plain_claim)}) && ({' || '.join(changes_what_is_checked)})"


def extension_condition() -> str:
    """True for an update that asks for more time, which `match_condition` alone would let pass.

    The controller enforces the limits, so an outage of the webhook need not cost anybody a sandbox.
    """
    return f"oldObject != null && {_EXTENSION}.hasValue() && !{_OLD_EXTENSION}.hasValue()"


def _has_checked_field(subject: str) -> str:
    fields = ("ttl", "restoreFrom", "restoreSet")
    return " || ".join(f"{subject}.?spec.?{field}.hasValue()" for field in fields)


def _has_volume_source() -> str:
    given = "object.spec.volumeClaimTemplates"
    has_source = " || ".join(f"v.?spec.?{field}.hasValue()" for field in SOURCE_FIELDS)
    return (
        f"(object.?spec.?volumeClaimTemplates.hasValue() && type({given}) == list && "
        f"(size({given}) > {_MAX_SEARCHED} || {given}.exists(v, {has_source})))"
    )


def _has_checked_annotation(subject: str, *also: str) -> str:
    given = f"{subject}.?metadata.?annotations.orValue({{}})"
    tests = (
        f"!(k in {json.dumps(UNCHECKED_ANNOTATIONS)})",
        f"k.matches('{LOOKS_LIKE_OURS}')",
        *also,
    )
    return f"size({given}) > {_MAX_SEARCHED} || {given}.exists(k, {' && '.join(tests)})"


def _takes_another_pod() -> str:
    """True for the updates of metadata alone that `exec_right` guards."""
    pod, old_pod = (
        f"{x}.metadata.?annotations[?'{keys.POD_NAME}']" for x in ("object", "oldObject")
    )
    owned, was_owned = (
        f"{x}.metadata.?ownerReferences.orValue([]).exists(r, r.?controller.orValue(false) && "
        f"r.kind in {json.dumps(LENDING_OWNERS)} && "
        "r.apiVersion.matches('^[^/]*agents[.]x-k8s[.]io(/|$)'))"
        for x in ("object", "oldObject")
    )
    has_script = "object.?spec.?activityProbe.?podExec.hasValue()"
    same_owners = "object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences"
    return (
        f"(request.kind.kind == 'Sandbox' && {pod}.orValue(request.name) != request.name && "
        f"({pod} != {old_pod} ? {has_script} || {owned} "
        f": !({same_owners}) && {owned} && !{was_owned}))"
    )
