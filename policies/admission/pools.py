"""Pools, and what a claim asks of its pool's template."""

from sandkeeper.policies.admission.pods import containers, entries
from sandkeeper.policies.admission.request import Caution, Findings, Request
from sandkeeper.policies.admission.shape import field_name
from sandkeeper.policies.claims import inputs
from sandkeeper.policies.lifetime.limits import pod_labels
from sandkeeper.policies.objects import Obj, annotations, dig
from sandkeeper.policies.violation import Violation

_UNLIKELY_SIZE = 10_000


def size(request: Request) -> Findings:
    replicas, most = (
        request.spec.get("replicas", 1),
        dig(request.spec, "autoscaling", "maxReplicas"),
    )
    if most and most < replicas:
        problem = f"{most} is under the floor that spec.replicas sets"
        yield Violation("spec.autoscaling.maxReplicas", problem, f"set it to {replicas} or more")
    if replicas > _UNLIKELY_SIZE:
        yield Caution("spec.replicas", f"{replicas} starts that many pods", "check the number")
    strategy = request.spec.get("updateStrategy", {})
    if "maxSurge" in strategy and strategy.get("type") != "RollingUpdate":
        fix = "set spec.updateStrategy.type to RollingUpdate, or remove it"
        yield Caution("spec.updateStrategy.maxSurge", "is ignored by this strategy", fix)


def claim_metadata(request: Request) -> Findings:
    if request.spec.get("additionalPodMetadata"):
        domains = request.lookups.label_domains()
        for part, key, detail in inputs.metadata_faults(request.obj, domains):
            field = field_name(["spec", "additionalPodMetadata", f"{part}s", key])
            yield Violation(field, "is not allowed", detail)


def claim_fits_template(request: Request) -> Findings:
    """Only warnings: the same sync may be about to change the template."""
    claim = request.obj
    if not inputs.forces_cold_start(claim) and "additionalPodMetadata" not in request.spec:
        return
    template = request.template()
    if template is None:
        return
    pod = template["spec"]["podTemplate"]
    given = {"labels": pod_labels(template), "annotations": annotations(pod)}
    attempts = {
        "additionalPodMetadata": lambda: inputs.with_claim_metadata(given, claim),
        "env": lambda: inputs.with_env(_environments(pod["spec"]), claim, template),
        "volumeClaimTemplates": lambda: inputs.merged_volumes(claim, template),
    }
    for key, attempt in attempts.items():
        try:
            attempt()  # type: ignore[no-untyped-call]
        except inputs.Refusal as refusal:
            yield Caution(f"spec.{key}", f"the claim will end as {refusal.reason}", refusal.message)


def _environments(pod: Obj) -> Obj:
    """The parts of an opaque pod spec that variables depend on, with their types made sure."""
    sound = [
        {"name": each.get("name"), "env": entries(each, "env"), "envFrom": each.get("envFrom")}
        for each in containers(pod)
    ]
    return {"containers": sound}
