"""Which PVCs are a Sandbox's, and when a missing one may be made."""

from collections.abc import Callable, Collection

from sandkeeper.policies import kept_volumes as kept
from sandkeeper.policies import keys
from sandkeeper.policies.objects import Obj, annotations, dig, name, uid
from sandkeeper.policies.sandboxes.manifests import ChildError
from sandkeeper.policies.states import is_member

_MOST_NAMED = 5


def usual_name(sandbox: Obj, volume: str) -> str:
    return f"{volume}-{name(sandbox)}"


def pvc_names(
    sandbox: Obj, find: Callable[[str], Obj | None], own_set: Collection[Obj] = ()
) -> dict[str, str]:
    """The PVC for each volume. It has another name if the usual one is kept for somebody else."""
    entries = sandbox["spec"].get("volumeClaimTemplates", ())
    volumes = [dig(entry, "metadata", "name", default="") for entry in entries]
    if not all(volumes) or len(set(volumes)) < len(volumes):
        raise ChildError.of_spec("spec.volumeClaimTemplates: give each a metadata.name of its own")
    # A `kubectl replace` drops the Sandbox's note, but not the PVCs' own record.
    recorded = {annotations(pvc).get(keys.KEPT_VOLUME, ""): name(pvc) for pvc in own_set}
    recorded |= kept.recorded_names(sandbox)

    def free_name(volume: str) -> str:
        usual = usual_name(sandbox, volume)
        other = f"{usual[:244].rstrip('.-')}-{uid(sandbox)[:8]}"
        taken = kept.is_anothers(find(usual), sandbox) or usual in recorded.values()
        return other if taken or find(other) else usual

    return {volume: recorded.get(volume) or free_name(volume) for volume in volumes}


def check_may_be_empty(sandbox: Obj, volume: str, pvc_name: str) -> None:
    """Refuse to go on with a new PVC in the place of one that has held somebody's files."""
    has_run = dig(sandbox, "status", "firstReadyTime") or dig(sandbox, "status", "podUID")
    # A restore, by a claim or from a backup, names PVCs that an earlier Sandbox has made.
    inherited = annotations(sandbox).get(keys.KEPT_FOR) != uid(sandbox)
    held_files = has_run or (inherited and volume in kept.recorded_names(sandbox))
    agreed = volume in annotations(sandbox).get(keys.EMPTY_VOLUME, "").replace(",", " ").split()
    if held_files and not agreed and not is_member(sandbox):
        raise ChildError(
            f'PVC "{pvc_name}" was deleted; bring it back from a backup or, to go on with an empty '
            f'volume, annotate the Sandbox "{name(sandbox)}" with {keys.EMPTY_VOLUME}={volume}',
            "VolumeMissing",
        )


def check_not_anothers(sandbox: Obj, pvc: Obj, rival: Obj | None) -> None:
    """`rival` is another Sandbox that has the PVC's set, or is restoring it."""
    if rival:
        raise ChildError(f'PVC "{name(pvc)}" is in use by the Sandbox "{name(rival)}"')
    if kept.is_anothers(pvc, sandbox):
        raise ChildError(
            f'PVC "{name(pvc)}" is kept for another Sandbox; to take it over once that one is '
            f"gone, annotate this Sandbox with {keys.KEPT_FOR}={kept.set_of(pvc)}"
        )


def with_kept_named(refusal: str, left: Collection[Obj]) -> str:
    """A quota's refusal of a PVC, with the volumes of ended sandboxes that count against it."""
    if "exceeded quota" not in refusal or not left:
        return refusal
    named = sorted(map(name, left))
    more = f" and {len(named) - _MOST_NAMED} more" if len(named) > _MOST_NAMED else ""
    return (
        f"{refusal} (kept volumes count too: {', '.join(named[:_MOST_NAMED])}{more}; "
        "see `sandkeeper restore --list`, and delete the PVCs that nobody needs)"
    )
