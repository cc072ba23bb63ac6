"""What a claim may add to its template: pod metadata, variables and volumes."""

import json
from collections.abc import Iterator, Sequence

from sandkeeper.policies import keys
from sandkeeper.policies.conditions import Refusal
from sandkeeper.policies.kinds import Claim, Pool, Sandbox, Template
from sandkeeper.policies.objects import Obj, dig
from sandkeeper.policies.pools import status as pool_status
from sandkeeper.policies.pools.references import name_faults, reference_faults
from sandkeeper.policies.selectors import NAME_RULE, is_label_key, is_label_value
from sandkeeper.policies.size import MAX_VALUES, key_count, size_faults

DEFAULT_LABEL_DOMAINS = ("sandbox.users.io",)
_RESERVED_DOMAINS = ("kubernetes.io", "k8s.io", "agents.x-k8s.io")
# Network plugins read these annotations to give a pod another interface or address, which its
# NetworkPolicy would not cover.
_NETWORK_DOMAINS = (
    "cni.cncf.io",
    "cni.projectcalico.org",
    "k8s.ovn.org",
    "multus-cni.io",
    "networking.gke.io",
    "vpc.amazonaws.com",
)
_CONTAINERS = ("containers", "initContainers")


def label_domains(setting: str) -> tuple[str, ...]:
    """Read the `allowed-label-domains` key of the ConfigMap `agent-sandbox-config`."""
    return tuple(setting.lower().replace(",", " ").split()) or DEFAULT_LABEL_DOMAINS


def _is_under(key: str, domains: Sequence[str]) -> bool:
    prefix = key.rpartition("/")[0]
    return bool(prefix) and any(f".{prefix}".endswith(f".{domain}") for domain in domains)


def metadata_faults(
    claim: Claim, domains: Sequence[str], sandbox: Sandbox | None = None
) -> Iterator[tuple[str, str, str]]:
    """Yield ("label" or "annotation", key, what is wrong and the fix).

    `sandbox` is the one that the claim is bound to. A network annotation that it has already stays.
    """
    has = sandbox.pod_annotations if sandbox else {}
    extra = claim.pod_metadata
    bad_key = f"a key is an optional domain and '/', then {NAME_RULE}"
    for key, value in extra.get("labels", {}).items():
        if not is_label_key(key):
            yield "label", key, bad_key
        elif not _is_under(key, domains):
            yield "label", key, f"its prefix must be in or under {' or '.join(domains)}"
        elif not is_label_value(value):
            yield "label", key, f"{json.dumps(value)} is not a label value; use {NAME_RULE}"
    for key, value in extra.get("annotations", {}).items():
        if not is_label_key(key.lower()):
            yield "annotation", key, bad_key
        elif key != keys.SAFE_TO_EVICT and _is_under(key.lower(), _RESERVED_DOMAINS):
            yield "annotation", key, "its domain is reserved; use a domain of your own"
        elif _changes_network(key.lower(), domains) and has.get(key) != value:
            fix = "set it in the template, or have its domain added to the allowed label domains"
            yield "annotation", key, f"it changes the pod's network; {fix}"


def _changes_network(key: str, allowed: Sequence[str]) -> bool:
    return _is_under(key, _NETWORK_DOMAINS) and not _is_under(key, allowed)


def unapplied_metadata(claim: Claim) -> str | None:
    """Why a bound claim's `additionalPodMetadata` is left as the Sandbox has it, if it is."""
    if key_count(claim.pod_metadata) <= MAX_VALUES:
        return None
    problem = f"has over {MAX_VALUES} keys, so edits to it are not applied"
    return f"spec.additionalPodMetadata: {problem}; move bulk data to a ConfigMap"


def named_sandbox(claim: Claim) -> str:
    """The member that the claim asks for, or was given. Empty if it names none."""
    return claim.annotations.get(keys.SANDBOX_NAME) or claim.labels.get(keys.SANDBOX_NAME, "")


def check_unbound(claim: Claim, domains: Sequence[str]) -> None:
    """Check a claim before it gets a Sandbox. Most claims never pass through the webhook.

    A bound claim is not held to these limits, since somebody may be working in its Sandbox.
    """
    faults = [*size_faults(claim), *reference_faults(claim, "warmPoolRef")]
    if named := claim.annotations.get(keys.SANDBOX_NAME):
        faults += name_faults(named, f'metadata.annotations["{keys.SANDBOX_NAME}"]')
    if faults:
        raise Refusal.invalid(str(faults[0]))
    check_metadata(claim, domains)


def check_name_is_free(claim: Claim, namesake: Sandbox | None) -> None:
    """Refuse if a Sandbox of the claim's name is another's, and is there to stay."""
    if namesake is None or namesake.is_deleting:
        return
    if namesake.claim_name != claim.name:
        problem = f'Sandbox "{claim.name}" exists and is not owned by this claim'
        raise Refusal.invalid(f"metadata.name: {problem}; choose another name")


def missing_template(pool: Pool) -> Refusal:
    problem = pool_status.missing_template(pool)
    invalid = problem.reason == "InvalidConfiguration"
    prefix = f'SandboxWarmPool "{pool.name}": ' if invalid else ""
    return Refusal(problem.reason, prefix + problem.message)


def check_metadata(claim: Claim, domains: Sequence[str], sandbox: Sandbox | None = None) -> None:
    for part, key, detail in metadata_faults(claim, domains, sandbox):
        message = f"failed to validate {part} {json.dumps(key)}: {detail}"
        raise Refusal("InvalidMetadata", f"invalid additionalPodMetadata: {message}")


def with_claim_metadata(base: Obj, claim: Claim) -> Obj:
    """Add the claim's labels and annotations to a pod template's. It may not override them."""
    merged = {}
    for part in ("labels", "annotations"):
        given = base.get(part, {})
        extra = claim.pod_metadata.get(part, {})
        for key, value in extra.items():
            if given.get(key, value) != value:
                raise Refusal.invalid(
                    f"spec.additionalPodMetadata.{part}: the template sets {json.dumps(key)} to "
                    "another value; remove the key from the claim",
                )
        merged[part] = given | extra
    return merged


def forces_cold_start(claim: Claim, template: Template | None = None) -> str | None:
    """What the claim asks for that no running pod can be given: "Env", "Volumes" or nothing."""
    if claim.env and not (template and template.takes_env_as_file):
        return "Env"
    has_volumes = claim.volumes or claim.restore_from
    return "Volumes" if has_volumes else None


def with_env(pod_spec: Obj, claim: Claim, template: Template) -> Obj:
    """Return the pod spec with the claim's variables, as far as the template allows them."""
    variables = claim.env
    if not variables:
        return pod_spec
    policy = template.spec.get("envVarsInjectionPolicy", "Disallowed")
    if policy == "Disallowed":
        raise _env_refusal("environment variable injection is not allowed by the template policy")
    copies = {key: list(map(dict, pod_spec[key])) for key in _CONTAINERS if pod_spec.get(key)}
    containers = [container for group in copies.values() for container in group]
    # A variable that names no container goes to the first one.
    by_name = {str(container.get("name")): container for container in reversed(containers)}
    by_name |= {"": containers[0]} if containers else {}
    added: dict[str, dict[str, Obj]] = {}  # by container name, then by variable name
    taken: dict[str, set[str]] = {}
    for index, variable in enumerate(variables):
        container = by_name.get(variable.get("containerName", ""))
        if container is None:
            raise _no_container(containers, variable.get("containerName"), index)
        target, wanted = str(container.get("name")), variable["name"]
        if target not in taken:
            taken[target] = {str(given.get("name")) for given in container.get("env") or ()}
        if policy == "Allowed":
            _check_adds_only(container, wanted, taken[target], index)
        taken[target].add(wanted)
        added.setdefault(target, {})[wanted] = {"name": wanted, "value": variable["value"]}
    for target, entries in added.items():
        by_name[target]["env"] = _merged_env(by_name[target].get("env") or [], entries)
    return pod_spec | copies


def _check_adds_only(container: Obj, variable: str, taken: set[str], index: int) -> None:
    if container.get("envFrom"):
        raise _env_refusal(
            f'container "{container["name"]}" uses EnvFrom sources; a variable could hide one '
            "of theirs, which needs envVarsInjectionPolicy: Overrides"
        )
    if variable in taken:
        raise Refusal.invalid(
            f"spec.env[{index}]: {json.dumps(variable[:253])} is already set; choose another "
            "name, or give the template envVarsInjectionPolicy: Overrides",
        )


def _merged_env(given: list[Obj], added: dict[str, Obj]) -> list[Obj]:
    """A replaced variable keeps its position, because a later `$(NAME)` may refer to it."""
    names = [str(entry.get("name")) for entry in given]
    replaced = [added.get(key, entry) for key, entry in zip(names, given, strict=True)]
    known = set(names)
    return replaced + [entry for key, entry in added.items() if key not in known]


def _env_refusal(detail: str) -> Refusal:
    return Refusal("EnvVarsInjectionRejected", f"environment variable injection rejected: {detail}")


def _no_container(containers: list[Obj], wanted: str | None, index: int) -> Refusal:
    known = ", ".join(str(container.get("name")) for container in containers)
    problem = f"the template has no container {json.dumps(wanted)}; use one of: {known}"
    return Refusal.invalid(f"spec.env[{index}].containerName: {problem}")


def merged_volumes(claim: Claim, template: Template) -> list[Obj]:
    """Return the template's volume claim templates with the claim's."""
    given = template.volumes
    extra = claim.volumes
    if not extra:
        return list(given)
    policy = template.spec.get("volumeClaimTemplatesPolicy", "Disallowed")
    if policy == "Disallowed":
        raise _volume_refusal("volume claim templates are disallowed by the template")
    added = {dig(volume, "metadata", "name"): volume for volume in extra}
    if len(added) < len(extra) or not all(added):
        raise _volume_refusal(
            "claim: invalid volume claim templates: each needs a metadata.name of its own"
        )
    merged = {dig(volume, "metadata", "name"): volume for volume in given}
    if policy == "Allowed" and (clashes := sorted(merged.keys() & added.keys())):
        raise _volume_refusal(
            "overriding volume claim templates is forbidden by the template: "
            f"{json.dumps(clashes[0])} is one of its volumes; choose another name"
        )
    return list((merged | added).values())


def _volume_refusal(detail: str) -> Refusal:
    message = f"failed to merge volume claim templates: {detail}"
    return Refusal("VolumeClaimTemplatesError", message)
