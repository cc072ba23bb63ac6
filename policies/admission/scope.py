"""Which requests the API server sends to the webhook. The chart gets this as a generated file."""

import json

from sandkeeper.policies import keys
from sandkeeper.policies.objects import Obj
from sandkeeper.policies.schemas import KINDS, VERSION, definition
from sandkeeper.policies.times import MAX_SECONDS

# Our prefixes and their near misses, and our best-known names under any prefix or none.
LOOKS_LIKE_OURS = (
    "(?i)^(extensions[.])?agents?[.](x-)?k8s[.]io/"
    "|^sandkeeper([.][a-z]+)?/"
    "|(^|/)(extend-by|no-ttl-apply)$"
)
# Written on the way to Ready or on every heartbeat, with nothing to check.
UNCHECKED_ANNOTATIONS = (
    keys.CLIENT_REQUESTED_AT,
    keys.FIRST_OBSERVED_AT,
    keys.FIRST_READY_AT,
    keys.LAST_ACTIVITY,
    keys.POD_NAME,
    keys.SANDBOX_NAME,
    keys.WEBHOOK_OBSERVED_AT,
    keys.AGENTS + "migration-shadow",
    keys.AGENTS + "storage-migrated-at",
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
    """One expression: of a list, the API server evaluates every entry, even after a false one.

    An error in CEL refuses the request, so every field is read with `?`.
    """
    timeout = "object.?spec.?readyTimeoutSeconds.orValue(1)"
    differs = "object.metadata.?annotations[?k] != oldObject.metadata.?annotations[?k]"
    not_a_plain_claim = [
        "request.kind.kind != 'SandboxClaim'",
        "object.?spec.?ttl.hasValue()",
        "(oldObject != null && oldObject.?spec.?ttl.hasValue())",
        f"type({timeout}) != int || {timeout} < 1 || {timeout} > {MAX_SECONDS}",
        _has_checked_annotation("object"),
    ]
    changes_what_is_checked = [
        "oldObject == null",
        "object.?spec != oldObject.?spec",
        _has_checked_annotation("object", differs),
        _has_checked_annotation("oldObject", differs),
    ]
    return f"({' || '.join(not_a_plain_claim)}) && ({' || '.join(changes_what_is_checked)})"


def _has_checked_annotation(subject: str, *also: str) -> str:
    tests = (
        f"!(k in {json.dumps(UNCHECKED_ANNOTATIONS)})",
        f"k.matches('{LOOKS_LIKE_OURS}')",
        *also,
    )
    return f"{subject}.?metadata.?annotations.orValue({{}}).exists(k, {' && '.join(tests)})"
