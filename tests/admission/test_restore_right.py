"""Which name the right to restore is asked for, for each way to read a volume."""

import json

import pytest

from sandkeeper.policies import keys
from sandkeeper.policies.admission import review
from sandkeeper.policies.admission.request import Unknown
from sandkeeper.policies.kinds import view
from sandkeeper.policies.objects import name, owner_reference
from sandkeeper.policies.size import Size, Unread
from tests.admission.judging import NOW, Lookups, fields, judge, stored, write
from tests.support.builders import claim, pod, pod_template, pool, sandbox, template, volume

PVC, SNAPSHOT = "PersistentVolumeClaim", "VolumeSnapshot"


def made(obj, parent=None, age=60, **metadata):
    owners = [owner_reference(parent)] if parent else []
    return stored(obj, age=age, uid=f"uid-{name(obj)}", ownerReferences=owners, **metadata)


def pvc(called, parent=None, **metadata):
    return made({"kind": PVC, "metadata": {"name": called}}, parent, **metadata)


def snapshot(of, called=None, age=30):
    spec = {"source": {"persistentVolumeClaimName": of}}
    return made({"kind": SNAPSHOT, "metadata": {"name": called or of}, "spec": spec}, age=age)


SANDBOXES = {
    "claimed": made(sandbox("pool-x"), made(claim("essay"))),
    "bare": made(sandbox("alone")),
    "member": made(sandbox("pool-y"), made(pool())),
}
WORLD = [
    *SANDBOXES.values(),
    *(pvc(called, parent) for called, parent in SANDBOXES.items()),
    pvc("kept", labels={keys.KEPT_FOR: "1"}, annotations={keys.KEPT_NAME: "thesis"}),
    pvc("dataset"),
    pvc("orphan", labels={keys.NAME_HASH: "1"}),
    pvc("ending", made(sandbox("gone"))),
    pvc("of-a-namesake", made(sandbox("alone")) | {"metadata": {"name": "alone", "uid": "old"}}),
    pvc("scratch", made(pod())),
    *map(snapshot, ("kept", "dataset", "deleted")),
    snapshot("dataset", "older", age=90),
]


class Cluster(Lookups):
    def __init__(self):
        super().__init__()
        self.asked = []

    def find(self, kind, called, namespace=""):
        if called == "unreadable":
            raise Unknown(called)
        return next(
            (view(each) for each in WORLD if (each["kind"], name(each)) == (kind, called)), None
        )

    def restore_refusal(self, namespace, called):
        self.asked.append(called if namespace == "default" else f"{namespace}:{called}")
        return "may not restore"


def filled(build=claim, **spec):
    return build(volumeClaimTemplates=[volume() | {"spec": volume()["spec"] | spec}])


def copy(called, kind=PVC, **more):
    return filled(dataSourceRef={"kind": kind, "name": called, **more})


def from_snapshot(called):
    return copy(called, SNAPSHOT, apiGroup="snapshot.storage.k8s.io")


def with_volume(build, **source):
    return build(podTemplate=pod_template(volumes=[{"name": "v", **source}]))


def recording(holder):
    record = json.dumps({"sandbox": {"data": "kept"}})
    return sandbox(annotations={keys.VOLUMES: record, keys.KEPT_FOR: holder})


INLINE = {"volumeClaimTemplate": {"spec": {"dataSource": {"kind": PVC, "name": "kept"}}}}
READS = {
    "kept": (copy("kept"), "thesis"),
    "claimed": (copy("claimed"), "essay"),
    "bare": (copy("bare"), "alone"),
    "no-sandboxs": (copy("dataset"), f"{PVC}/dataset"),
    "a-templates": (filled(template, dataSource={"kind": PVC, "name": "dataset"}), None),
    **{
        called: (copy(called), f"{PVC}/{called}")
        for called in ("member", "later", "orphan", "ending", "of-a-namesake", "scratch", "..")
    },
    "unreadable": (copy("unreadable"), f"{PVC}/unreadable"),
    "own-namespace": (copy("kept", namespace="default"), "thesis"),
    "other-namespace": (copy("dataset", namespace="other"), f"other:{PVC}/dataset"),
    "other-group": (copy("dataset", apiGroup="example.com"), f"{PVC}/dataset"),
    "snapshot": (from_snapshot("kept"), "thesis"),
    "snapshot-of-no-sandboxs": (from_snapshot("dataset"), f"{SNAPSHOT}/dataset"),
    **{
        f"snapshot-{called}": (from_snapshot(called), f"{SNAPSHOT}/{called}")
        for called in ("later", "deleted", "older")
    },
    "persistent-volume": (filled(volumeName="pv"), "PersistentVolume/pv"),
    "selector": (filled(selector={"matchLabels": {"a": "b"}}), ""),
    "empty": (filled(volumeName=""), None),
    "template": (filled(template, dataSource={"kind": PVC, "name": "kept"}), "thesis"),
    "mount": (with_volume(sandbox, persistentVolumeClaim={"claimName": "claimed"}), "essay"),
    "ephemeral": (with_volume(template, ephemeral=INLINE), "thesis"),
    "record": (recording("1"), "thesis"),
}


def asked(obj, old=None):
    cluster = Cluster()
    verdict = review.validate(write(obj, old and stored(old)), cluster, NOW)
    assert str(verdict.faults).count("may not restore") == len(cluster.asked)
    return cluster.asked


@pytest.mark.parametrize(("obj", "whose"), READS.values(), ids=READS)
def test_a_source_needs_the_right_to_whose_files_it_holds_but_only_once(obj, whose):
    assert asked(obj) == ([] if whose is None else [whose])
    assert asked(obj, old=obj) == []


def test_an_edit_cannot_change_or_hide_a_source():
    before, after = (claim(volumeClaimTemplates=Unread(Size(30_000, 3), x)) for x in (b"a", b"b"))

    assert asked(copy("kept"), old=copy("dataset")) == ["thesis"]
    assert asked(recording("1"), old=recording("2")) == ["thesis"]
    assert asked(after, old=before) == [""]
    assert asked(copy("kept"), old=before) == ["thesis"]


@pytest.mark.parametrize(("before", "after"), [("a", "b"), (None, "a"), ("a", None)])
def test_the_set_to_restore_is_immutable(before, after):
    old, new = (claim(restoreFrom="thesis", restoreSet=each) for each in (before, after))

    assert fields(judge(new, old=stored(old)).faults) == ["spec.restoreSet"]
