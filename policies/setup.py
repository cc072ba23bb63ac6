"""`claimSetup`: what it adds to a pod, and whether a pod has been set up for its claim."""

from typing import NamedTuple

from sandkeeper.policies import keys, runtime
from sandkeeper.policies.conditions import Condition, not_ready
from sandkeeper.policies.kinds import Blueprint, Claim, Sandbox, Template
from sandkeeper.policies.objects import Obj
from sandkeeper.policies.resources import lasting_containers

VOLUME = "sandkeeper-claim"
DEFAULT_DIRECTORY = "/run/claim"
DEFAULT_TIMEOUT = 60
ENV_FILE = "env"
DIRECTORY_VARIABLE = "SANDKEEPER_CLAIM_DIR"
POD_UID_VARIABLE = "SANDKEEPER_POD_UID"
# How the Ready condition's message starts.
FAILED = "Setup failed"
HOPELESS = f"{FAILED}, and is unlikely to succeed"
# Room for the old files beside the new ones, and for a little of the script's own.
_VOLUME_SIZE = "16Mi"
_MAX_VERSION = 253


class Mount(NamedTuple):
    """The part of `claimSetup` that a running pod cannot be given later."""

    container: str
    directory: str


def applies(sandbox: Sandbox) -> bool:
    """Whether the Sandbox's pods are set up. A member, or a Sandbox with no claim, has no files."""
    return "claimSetup" in sandbox.spec and sandbox.owner("SandboxClaim") is not None


def is_done(sandbox: Sandbox, pod_uid: str | None) -> bool:
    """Whether this pod of the Sandbox has been set up, or needs no setup.

    A member's Ready outlasts its adoption for a moment, so Ready alone does not say this.
    """
    if not applies(sandbox):
        return True
    return pod_uid is not None and sandbox.setup.get("podUID") == pod_uid


def is_current(record: Obj, claim: Claim) -> bool:
    """Whether the claim has not been edited since the record was made."""
    given = record.get("observedGeneration"), record.get("version", "")
    return given == (claim.generation, files_version(claim))


def files_version(claim: Claim) -> str:
    return claim.annotations.get(keys.FILES_VERSION, "")[-_MAX_VERSION:]


def is_just_adopted(sandbox: Sandbox) -> bool:
    """Whether a claim waits for the setup of a member whose status has not changed since."""
    return sandbox.is_just_bound and sandbox.is_ready and applies(sandbox)


def is_stuck(sandbox: Sandbox, pod_uid: str) -> bool:
    """Whether the last try to set this pod up has failed, or found a Secret missing."""
    return not is_done(sandbox, pod_uid) and bool(sandbox.setup.get("message"))


def shown_on_claim(ready: Condition, claim: Claim) -> Condition:
    """The SDK gives up only on reasons that it knows, and then deletes the claim.

    So a claim that has been in use never gets one. Nor does the Sandbox, where it would mean that
    no pod runs.
    """
    final = ready.reason == "SetupFailed" and ready.message.startswith(HOPELESS)
    return (
        not_ready("InvalidConfiguration", ready.message) if final and not claim.was_ready else ready
    )


def mount(obj: Blueprint, pod_of: Blueprint | None = None) -> Mount | None:
    """Where a template or a Sandbox wants the files, in its own pod or in that of `pod_of`."""
    given = obj.claim_setup
    if given is None:
        return None
    first = next(iter(lasting_containers((pod_of or obj).pod_spec)), {})
    container = given.get("container") or str(first.get("name"))
    return Mount(container, given.get("directory") or DEFAULT_DIRECTORY)


def fits(template: Template, sandbox: Sandbox) -> bool:
    """Whether the Sandbox's pod has the template's runtime, and the volume for its `claimSetup`."""
    has_runtime = template.runtime is None or runtime.wish(template) == runtime.wish(sandbox)
    return has_runtime and mount(template, sandbox) in (None, mount(sandbox))


def for_claim(source: Blueprint, claim: Claim) -> Obj | None:
    """The `claimSetup` of a claim's Sandbox. A runtime alone costs a plain claim no exec."""
    return source.claim_setup if "claimSetup" in source.spec or claim.env or claim.files else None


def volume() -> Obj:
    return {"name": VOLUME, "emptyDir": {"medium": "Memory", "sizeLimit": _VOLUME_SIZE}}


def with_volume(pod_spec: Obj, where: Mount) -> Obj:
    """The pod spec with the memory volume, and the variables that setup reads in the container."""
    variables: list[Obj] = [
        {"name": DIRECTORY_VARIABLE, "value": where.directory},
        {"name": POD_UID_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}},
    ]

    def mounted(container: Obj) -> Obj:
        if container.get("name") != where.container:
            return container
        mounts = _others(container.get("volumeMounts"), VOLUME)
        return container | {
            "volumeMounts": [*mounts, {"name": VOLUME, "mountPath": where.directory}],
            # Ours go first, so that the container's own variables can refer to them.
            "env": variables + _others(container.get("env"), DIRECTORY_VARIABLE, POD_UID_VARIABLE),
        }

    groups = [key for key in ("containers", "initContainers") if pod_spec.get(key)]
    changed = {key: list(map(mounted, pod_spec[key])) for key in groups}
    return pod_spec | changed | {"volumes": [*_others(pod_spec.get("volumes"), VOLUME), volume()]}


def _others(entries: list[Obj] | None, *names: str) -> list[Obj]:
    return [entry for entry in entries or () if entry.get("name") not in names]
