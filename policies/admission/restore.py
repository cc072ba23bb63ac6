"""`restoreFrom`, which reads the files that somebody's sandbox left behind."""

from sandkeeper.policies.admission.request import (
    Caution,
    Findings,
    Lookups,
    Request,
    Write,
    is_object_name,
    show,
)
from sandkeeper.policies.objects import dig
from sandkeeper.policies.violation import Violation

_FIELD = "spec.restoreFrom"


def faults(write: Write, lookups: Lookups) -> Findings:
    """This guards a privilege, so like `exec_right` it reads the objects as they were sent."""
    wanted, stored = (dig(obj, "spec", "restoreFrom") for obj in (write.obj, write.old))
    if write.kind != "SandboxClaim" or wanted == stored:
        return
    if write.old is not None:
        yield Violation(_FIELD, "cannot be changed", "make a new claim")
    elif not (isinstance(wanted, str) and is_object_name(wanted)):
        fix = "give the name of the claim or the bare Sandbox that ended"
        yield Violation(_FIELD, f"{show(wanted)} is not a name", fix)
    elif refusal := lookups.restore_refusal(write.namespace, wanted):
        fix = f"get the verb restore on sandboxclaims/{wanted}, which sandkeeper-restorer has"
        yield Violation(_FIELD, refusal, fix)


def nothing_to_keep(request: Request) -> Findings:
    spec = request.spec
    from_claims = spec.get("volumeClaimTemplatesPolicy", "Disallowed") != "Disallowed"
    if "keepVolumesSeconds" in spec and not spec.get("volumeClaimTemplates") and not from_claims:
        fix = "add volumeClaimTemplates; files that are not on a volume go with the pod"
        yield Caution("spec.keepVolumesSeconds", "has no volume to keep", fix)
