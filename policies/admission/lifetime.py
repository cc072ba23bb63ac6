"""An object's own TTL, edits to it, and extensions."""

from sandkeeper.policies import keys
from sandkeeper.policies.admission.annotations import annotation_field
from sandkeeper.policies.admission.request import Caution, Findings, Hazard, Request, Write, show
from sandkeeper.policies.lifetime import ttl
from sandkeeper.policies.objects import Obj, annotations, dig, owner
from sandkeeper.policies.times import format_time, read_time
from sandkeeper.policies.violation import Violation

EXTEND_BY_FIELD = annotation_field(keys.EXTEND_BY)
_LIFECYCLE_TIMERS = ("shutdownTime", "ttlSecondsAfterFinished")
_NAMED_VOLUMES = 5


def template_deadline(request: Request) -> Findings:
    if shutdown_at := dig(request.spec, "ttl", "shutdownAt"):
        problem = f"{show(shutdown_at)} would end every Sandbox of a template at the same moment"
        yield Violation("spec.ttl.shutdownAt", problem, "use spec.ttl.seconds")


def ignored_fields(request: Request) -> Findings:
    given, policy = request.spec.get("ttl"), ttl.start_policy(request.obj)
    if given is None:
        return
    if "shutdownAt" in given:
        ignored = "is ignored beside spec.ttl.shutdownAt"
        if "seconds" in given:
            yield Caution("spec.ttl.seconds", f"{given['seconds']} {ignored}", "remove one of them")
        if policy != "onCreate":
            yield Caution("spec.ttl.startPolicy", f"{show(policy)} {ignored}", "remove one of them")
    elif "seconds" not in given and policy not in ttl.NEVER:
        yield Caution("spec.ttl", "sets no timer", "add seconds, or remove it")


def futile_edit(request: Request) -> Findings:
    if not dig(request.old, "spec", "ttl", "shutdownAt"):
        return
    given = request.spec.get("ttl", {})
    if "shutdownAt" not in given:
        return
    before = dig(request.old, "spec", "ttl")
    if read_time(given["shutdownAt"]) != read_time(before["shutdownAt"]):
        return
    for key, implied in (("seconds", None), ("startPolicy", "onCreate")):
        if key in given and given[key] != before.get(key, implied):
            yield Violation(
                f"spec.ttl.{key}",
                f"{show(given[key])} would do nothing while shutdownAt is {given['shutdownAt']}",
                f"remove spec.ttl.shutdownAt in the same edit, or annotate with {keys.EXTEND_BY}",
            )


def past_expiry(request: Request) -> Findings:
    for path in (["shutdownTime"], ["lifecycle", "shutdownTime"]):
        at = read_time(dig(request.spec, *path))
        if at is not None and at <= request.now:
            problem = f"{format_time(at)} is in the past, so it expires at once"
            yield Hazard(".".join(["spec", *path]), problem, "set a later time to keep it")
    timer, _ = ttl.own_timer(request.obj, request.now)
    if timer and timer.at is not None and timer.at <= request.now:
        key = "seconds" if timer.seconds else "shutdownAt"
        problem = f"the expiry, {format_time(timer.at)}, is in the past, so it is deleted at once"
        yield Hazard(f"spec.ttl.{key}", problem, "set a later one to keep it")


def volumes_at_stake(request: Request) -> Findings:
    """agent-sandbox's deadlines delete volumes. Ours keep them, unless they are told not to."""
    # A claim's expiry deletes its Sandbox under every shutdownPolicy, `Retain` included.
    lifecycle = request.spec.get("lifecycle", {})
    fields = [f"spec.lifecycle.{key}" for key in _LIFECYCLE_TIMERS if key in lifecycle]
    if "shutdownTime" in request.spec and request.spec.get("shutdownPolicy") == "Delete":
        fields.append("spec.shutdownTime")
    is_claim = request.kind == "SandboxClaim"
    timed_claim = is_claim and has_timer(request.obj)
    template = request.template() if is_claim and (fields or timed_claim) else None
    kept = dig(template or request.obj, "spec", "keepVolumesSeconds")
    if timed_claim and kept == 0:
        fields.insert(0, "spec.ttl")
    if fields and not kept and (volumes := _volume_list(request.obj, template)):
        fix = f"to keep them, set keepVolumesSeconds on the {'template' if is_claim else 'Sandbox'}"
        for field in fields:
            yield Hazard(field, f"will delete the volumes too ({volumes})", fix)


def finish_timer(request: Request) -> Findings:
    """Warn of a claim whose only timer waits for a pod that does not finish."""
    lifecycle = request.spec.get("lifecycle", {})
    has_other_timer = "shutdownTime" in lifecycle or has_timer(request.obj)
    if "ttlSecondsAfterFinished" not in lifecycle or has_other_timer:
        return
    template = request.template()
    restart = dig(template, "spec", "podTemplate", "spec", "restartPolicy") or "Always"
    if template is None or restart != "Always":
        return
    recreates = template["spec"].get("failedPodPolicy") == "Recreate"
    problem = (
        "will never fire, since the template restarts containers always and recreates a failed pod"
        if recreates
        else "will hardly ever fire, since the template restarts containers always"
    )
    fix = "give the template's pod restartPolicy: Never or OnFailure, or give the claim a ttl"
    yield Caution("spec.lifecycle.ttlSecondsAfterFinished", problem, fix)


def extension(request: Request) -> Findings:
    value = _new_extension(request)
    if value is None:
        return
    claim = _owning_claim(request)
    try:
        target = ttl.extended_deadline(request.obj, request.now, claim)
    except ValueError as error:
        yield Violation(EXTEND_BY_FIELD, f"{show(value)} cannot be applied", str(error))
        return
    if request.old is None:
        problem = "extends again each time that this manifest is applied"
        yield Caution(EXTEND_BY_FIELD, problem, "set it with kubectl annotate instead")
    timer = ttl.own_timer(claim, request.now)[0] if claim else None
    if timer and timer.at is not None and timer.at < target:
        problem = f"its claim still expires at {format_time(timer.at)}, and takes it along"
        yield Hazard(EXTEND_BY_FIELD, problem, "extend the claim")


def second_extension(write: Write) -> Findings:
    """The annotation holds one request. To write the same one again is to change nothing at all."""
    path = "metadata", "annotations", keys.EXTEND_BY
    waiting, asked = dig(write.old, *path), dig(write.obj, *path)
    is_timed = write.kind in ("Sandbox", "SandboxClaim")
    if is_timed and waiting and asked is not None and (asked != waiting or write.obj == write.old):
        problem = f"{show(waiting)} is still waiting for the controller, and one would be lost"
        yield Violation(EXTEND_BY_FIELD, problem, "try again once that has gone, or remove it")


def extension_target(request: Request) -> float | None:
    """The deadline that this write's `extend-by` asks for, if it has one that can be applied."""
    if _new_extension(request) is None:
        return None
    try:
        return ttl.extended_deadline(request.obj, request.now, _owning_claim(request))
    except ValueError:
        return None


def has_timer(obj: Obj) -> bool:
    given = dig(obj, "spec", "ttl", default={})
    counts = "seconds" in given and ttl.start_policy(obj) not in ttl.NEVER
    return (counts or "shutdownAt" in given) and not ttl.opted_out(obj)


def _volume_list(*sources: Obj | None) -> str:
    names = {
        show(dig(volume, "metadata", "name", default=""))
        for source in sources
        for volume in dig(source, "spec", "volumeClaimTemplates", default=())
    }
    more = f" and {len(names) - _NAMED_VOLUMES} more" if len(names) > _NAMED_VOLUMES else ""
    return ", ".join(sorted(names)[:_NAMED_VOLUMES]) + more


def _new_extension(request: Request) -> str | None:
    is_new = request.changes("metadata", "annotations", keys.EXTEND_BY)
    return annotations(request.obj).get(keys.EXTEND_BY) if is_new else None


def _owning_claim(request: Request) -> Obj | None:
    reference = owner(request.obj, "SandboxClaim")
    claim = request.find("SandboxClaim", dig(reference, "name"))
    return claim if dig(claim, "metadata", "uid") == dig(reference, "uid") else None
