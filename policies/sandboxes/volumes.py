"""Which PVCs are a Sandbox's, and when a missing one may be made."""

from collections.abc import Callable, Collection

from sandkeeper.policies import kept_volumes as kept
from sandkeeper.policies import keys
from sandkeeper.policies.conditions import Refusal
from sandkeeper.policies.kinds import Sandbox, View
from sandkeeper.policies.objects import dig, name

_MOST_NAMED = 5


def usual_name(sandbox: Sandbox, volume: str) -> str:
    return f"{volume}-{sandbox.name}"


def pvc_names(
    sandbox: Sandbox, find: Callable[[str], View | None], own_set: Collection[View] = ()
) -> dict[str, str]:
    """The PVC for each volume. It has another name if the usual one is kept for somebody else."""
    entries = sandbox.volumes
    volumes = [dig(entry, "metadata", "name", default="") for entry in entries]
    if not all(volumes) or len(set(volumes)) < len(volumes):
        raise Refusal.invalid("spec.volumeClaimTemplates: give each a metadata.name of its own")
    # A `kubectl replace` drops the Sandbox's note, but not the PVCs' own record.
    recorded = {pvc.annotations.get(keys.KEPT_VOLUME, ""): pvc.name for pvc in own_set}
    recorded |= kept.recorded_names(sandbox)

    def free_name(volume: str) -> str:
        usual = usual_name(sandbox, volume)
        other = f"{usual[:244].rstrip('.-')}-{sandbox.uid[:8]}"
        taken = kept.is_anothers(find(usual), sandbox) or usual in recorded.values()
        return other if taken or find(other) else usual

    return {volume: recorded.get(volume) or free_name(volume) for volume in volumes}


def check_may_be_empty(sandbox: Sandbox, volume: str, pvc_name: str) -> None:
    """Refuse to go on with a new PVC in the place of one that has held somebody's files."""
    has_run = sandbox.first_ready_time or sandbox.pod_uid
    # A restore, by a claim or from a backup, names PVCs that an earlier Sandbox has made.
    inherited = sandbox.annotations.get(keys.KEPT_FOR) != sandbox.uid
    held_files = has_run or (inherited and volume in kept.recorded_names(sandbox))
    agreed = volume in sandbox.annotations.get(keys.EMPTY_VOLUME, "").replace(",", " ").split()
    if held_files and not agreed and not sandbox.is_member:
        raise Refusal(
            "VolumeMissing",
            f'PVC "{pvc_name}" was deleted; bring it back from a backup or, to go on with an empty '
            f'volume, annotate the Sandbox "{sandbox.name}" with {keys.EMPTY_VOLUME}={volume}',
        )


def check_not_anothers(sandbox: Sandbox, pvc: View, rival: Sandbox | None) -> None:
    """`rival` is another Sandbox that has the PVC's set, or is restoring it."""
    if rival:
        raise Refusal.error(f'PVC "{pvc.name}" is in use by the Sandbox "{rival.name}"')
    if kept.is_anothers(pvc, sandbox):
        raise Refusal.error(
            f'PVC "{pvc.name}" is kept for another Sandbox; to take it over once that one is '
            f"gone, annotate this Sandbox with {keys.KEPT_FOR}={kept.set_of(pvc)}"
        )


def with_kept_named(refusal: str, left: Collection[View]) -> str:
    """A quota's refusal of a PVC, with the volumes of ended sandboxes that count against it."""
    if "exceeded quota" not in refusal or not left:
        return refusal
    named = sorted(map(name, left))
    more = f" and {len(named) - _MOST_NAMED} more" if len(named) > _MOST_NAMED else ""
    return (
        f"{refusal} (kept volumes count too: {', '.join(named[:_MOST_NAMED])}{more}; "
        "see `sandkeeper restore --list`, and delete the PVCs that nobody needs)"
    )
