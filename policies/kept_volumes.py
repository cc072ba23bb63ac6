"""Volumes that outlive their Sandbox: how they are marked, when they go, and which to restore.

Such a PVC has no owner, so the garbage collector leaves it alone. Its label and annotations hold
all that is needed to delete or restore it, because its Sandbox may go while no controller runs.
"""

import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sandkeeper.policies import keys
from sandkeeper.policies.objects import (
    Obj,
    annotations,
    compact,
    dig,
    is_deleting,
    labels,
    name,
    owner,
    uid,
)
from sandkeeper.policies.states import is_member
from sandkeeper.policies.times import MAX_SECONDS, created, format_time, read_time

MARKS = (
    keys.KEPT_FOR,
    keys.KEPT_NAME,
    keys.KEPT_POOL,
    keys.KEPT_SANDBOX,
    keys.KEPT_SECONDS,
    keys.KEPT_SINCE,
    keys.KEPT_UNTIL,
    keys.KEPT_VOLUME,
)


class KeptSet(NamedTuple):
    """The volumes of one Sandbox."""

    sandbox_uid: str
    sandbox: str
    pool: str | None
    volumes: list[Obj]


def keep_seconds(sandbox: Obj) -> int | None:
    return None if is_member(sandbox) else sandbox["spec"].get("keepVolumesSeconds")


def kept_for(pvc: Obj | None) -> str | None:
    """The UID of the Sandbox that the PVC is kept for. A PVC with an owner is never kept."""
    return labels(pvc).get(keys.KEPT_FOR) if pvc and not owner(pvc) else None


def is_anothers(pvc: Obj | None, sandbox: Obj) -> bool:
    """Whether another Sandbox left it behind. It stays so if somebody removes its label."""
    left = pvc and not owner(pvc) and (kept_for(pvc) or keys.KEPT_SANDBOX in annotations(pvc))
    return bool(left) and kept_for(pvc) != uid(sandbox)


def without_marks(metadata: Obj) -> Obj:
    return metadata | {
        part: {key: value for key, value in metadata[part].items() if key not in MARKS}
        for part in ("labels", "annotations")
        if part in metadata
    }


def marked(pvc: Obj, volume: str, sandbox: Obj, claim: Obj | None, now: float) -> Obj:
    """The PVC's metadata, with marks in place of the Sandbox's owner reference."""
    # Whose it is is written once. A tenant can edit the claim, or orphan the Sandbox.
    mine = kept_for(pvc) == uid(sandbox)
    whose = {
        keys.KEPT_NAME: dig(owner(sandbox, "SandboxClaim"), "name") or name(sandbox),
        keys.KEPT_POOL: dig(claim, "spec", "warmPoolRef", "name"),
        keys.KEPT_SANDBOX: name(sandbox),
        keys.KEPT_SINCE: format_time(now),
        keys.KEPT_VOLUME: volume,
    }
    whose |= {key: value for key, value in annotations(pvc).items() if mine and key in whose}
    metadata = without_marks(pvc["metadata"])
    others = [ref for ref in metadata.pop("ownerReferences", ()) if ref["uid"] != uid(sandbox)]
    metadata["labels"] = metadata.get("labels", {}) | {keys.KEPT_FOR: uid(sandbox)}
    metadata["annotations"] = metadata.get("annotations", {}) | compact(
        whose | {keys.KEPT_SECONDS: str(keep_seconds(sandbox))}
    )
    return metadata | compact({"ownerReferences": others})


def seconds_of(pvc: Obj) -> int | None:
    text = annotations(pvc).get(keys.KEPT_SECONDS, "")
    sound = text.isascii() and text.isdecimal() and len(text) < 10
    return int(text) if sound and 0 < int(text) <= MAX_SECONDS else None


def deletion_time(pvc: Obj) -> float | None:
    """None if its clock has not started, or if a mark is damaged."""
    until, seconds = read_time(annotations(pvc).get(keys.KEPT_UNTIL)), seconds_of(pvc)
    # A PVC that comes back from a backup may have a time that is long past. It gets a full period.
    return max(until, created(pvc) + seconds) if until and seconds else None


def recorded_names(sandbox: Obj) -> dict[str, str]:
    """The PVC of each volume, if the Sandbox has a record of them.

    The record outlives a restore from a backup. It names its Sandbox, so that a copy of the
    manifest under another name does not take these volumes.
    """
    if keys.VOLUMES not in annotations(sandbox):
        return {}
    try:
        found = dig(json.loads(annotations(sandbox)[keys.VOLUMES]), name(sandbox))
    except (ValueError, RecursionError):
        return {}
    sound = isinstance(found, dict) and all(isinstance(each, str) for each in found.values())
    return found if sound else {}


def record(sandbox: Obj, names: dict[str, str], holder: str | None) -> dict[str, str | None]:
    """The Sandbox's annotations that name its PVCs, and the UID that they are now kept for."""
    return {keys.VOLUMES: json.dumps({name(sandbox): names}, sort_keys=True), keys.KEPT_FOR: holder}


def earlier_self(sandbox: Obj) -> str | None:
    """The UID of the Sandbox that this one restores, until this one has taken over its PVCs."""
    holder = annotations(sandbox).get(keys.KEPT_FOR)
    return holder if holder != uid(sandbox) and recorded_names(sandbox) else None


def inherits(sandbox: Obj, pvc: Obj) -> bool:
    """Whether the Sandbox's record gives it this PVC. A name alone never gives a kept volume.

    That is so after a restore, by a claim or from a backup, and if the PVC has lost its label.
    """
    recorded = name(pvc) in recorded_names(sandbox).values()
    return recorded and kept_for(pvc) in (None, earlier_self(sandbox))


def usual_name(sandbox: Obj, volume: str) -> str:
    return f"{volume}-{name(sandbox)}"


def other_name(sandbox: Obj, volume: str) -> str:
    """The PVC's name if the usual one is taken by a volume that is kept for another Sandbox."""
    return f"{usual_name(sandbox, volume)[:244].rstrip('.-')}-{uid(sandbox)[:8]}"


def named_by(obj: Obj) -> Iterator[str]:
    """The PVCs that a Sandbox or a pod names. A Sandbox's pod spec can have any shape."""
    spec, recorded = obj["spec"], recorded_names(obj)
    for entry in spec.get("volumeClaimTemplates", ()):
        volume = dig(entry, "metadata", "name", default="")
        yield recorded.get(volume) or usual_name(obj, volume)
    yield from mounted_by(obj)


def mounted_by(obj: Obj) -> Iterator[str]:
    """The PVCs in a pod spec."""
    spec = obj["spec"]
    mounted = dig(spec, "podTemplate", "spec", "volumes") or spec.get("volumes")
    for each in mounted if isinstance(mounted, list) else ():
        if isinstance(pvc_name := dig(each, "persistentVolumeClaim", "claimName"), str):
            yield pvc_name


def sets_of(pvcs: Iterable[Obj], kept_name: str) -> list[KeptSet]:
    """The sets of volumes that are kept under a claim's or a bare Sandbox's name, newest first."""
    groups: dict[str, list[Obj]] = {}
    for pvc in sorted(pvcs, key=_age, reverse=True):
        holder = kept_for(pvc)
        if holder and annotations(pvc).get(keys.KEPT_NAME) == kept_name:
            groups.setdefault(holder, []).append(pvc)
    return [
        KeptSet(holder, marks.get(keys.KEPT_SANDBOX, ""), marks.get(keys.KEPT_POOL), volumes)
        for holder, volumes in groups.items()
        if not any(map(is_deleting, volumes))
        for marks in [annotations(volumes[0])]
    ]


def _age(pvc: Obj) -> tuple[str, str]:
    marks = annotations(pvc)
    return marks.get(keys.KEPT_SINCE, ""), marks.get(keys.KEPT_UNTIL, "~")


def description(volumes: list[Obj]) -> str:
    """Says which volumes a restore took, since one name can have several sets."""
    marks = annotations(volumes[0])
    whose = f'Sandbox "{marks.get(keys.KEPT_SANDBOX)}" had from {marks.get(keys.KEPT_SINCE)} on'
    return f"Restored the PVCs that {whose}: {', '.join(sorted(map(name, volumes)))}"


def restored(sandbox: Obj, volumes: list[Obj]) -> Obj:
    """A new Sandbox, changed to run on these kept PVCs. They must have their `spec`.

    It gets all of them, even one that its template no longer has, and it keeps them in turn.
    """
    by_volume = {annotations(pvc).get(keys.KEPT_VOLUME, name(pvc)): pvc for pvc in volumes}
    entries = list(sandbox["spec"].get("volumeClaimTemplates", ()))
    listed = {dig(entry, "metadata", "name") for entry in entries}
    copied = ("accessModes", "resources", "storageClassName", "volumeMode")
    entries += [
        {"metadata": {"name": volume}, "spec": compact({f: pvc["spec"].get(f) for f in copied})}
        for volume, pvc in sorted(by_volume.items())
        if volume not in listed
    ]
    seconds = keep_seconds(sandbox) or max(seconds_of(pvc) or MAX_SECONDS for pvc in volumes)
    names = {volume: name(pvc) for volume, pvc in by_volume.items()}
    marks = annotations(sandbox) | record(sandbox, names, kept_for(volumes[0]))
    return sandbox | {
        "metadata": sandbox["metadata"] | {"annotations": marks},
        "spec": sandbox["spec"] | {"volumeClaimTemplates": entries, "keepVolumesSeconds": seconds},
    }
