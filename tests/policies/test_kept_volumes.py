"""The marks of kept volumes, and the warning before a deadline."""

import json

import pytest

from sandkeeper.policies import kept_volumes as kept
from sandkeeper.policies import keys
from sandkeeper.policies.claims import restore
from sandkeeper.policies.kinds import Claim, View, view
from sandkeeper.policies.lifetime import warning
from sandkeeper.policies.lifetime.deadline import Deadline, DeadlineInputs, Timeline
from sandkeeper.policies.objects import annotations, name
from sandkeeper.policies.sandboxes.manifests import new_volume
from sandkeeper.policies.sandboxes.volumes import pvc_names
from sandkeeper.policies.times import format_time
from tests.support.builders import pod, pod_template, sandbox, volume
from tests.support.objects import condition


def box(called="box", **fields):
    made = sandbox(called, **{"volumeClaimTemplates": [volume()], **fields})
    made["metadata"] |= {"uid": "0123456789", "generation": 1}
    return view(made)


def pvc(called="data-box", holder="old", created=0, **marks):
    given = {"name": "box", "seconds": "100"} | marks
    annotations = {f"sandkeeper.io/kept-{key}": value for key, value in given.items()}
    metadata = {"name": called, "labels": {keys.KEPT_FOR: holder}, "annotations": annotations}
    return View({"metadata": metadata | {"creationTimestamp": format_time(created)}, "spec": {}})


def noted(called="box", pvc_name="data-box"):
    return {keys.VOLUMES: json.dumps({called: {"data": pvc_name}}), keys.KEPT_FOR: "old"}


def claim_names(made):
    return pvc_names(made, lambda called: None)


@pytest.mark.parametrize(
    ("marks", "expected"),
    [
        ({"until": format_time(500)}, 500),
        ({"until": format_time(500), "created": 9000}, 9100),  # back from a backup
        ({}, None),
        ({"until": "tomorrow"}, None),
        ({"until": "1970-01-01T00:08:20"}, None),
        *(({"until": format_time(500), "seconds": bad}, None) for bad in ("", "0", "-1", "²")),
    ],
)
def test_a_volume_goes_only_at_a_time_that_is_sure(marks, expected):
    assert kept.deletion_time(pvc(**marks)) == expected


def test_what_a_sandbox_or_a_pod_names():
    mount = [{"name": "v", "persistentVolumeClaim": {"claimName": "mounted"}}]
    recorded = noted(pvc_name="data-earlier")

    assert list(kept.named_by(box(podTemplate=pod_template(volumes=mount)))) == ["mounted"]
    assert list(kept.named_by(box(annotations=recorded))) == ["data-earlier"]
    assert list(kept.named_by(view(pod(volumes=mount)))) == ["mounted"]
    for odd in (7, "text", [7, None, {"persistentVolumeClaim": {"claimName": []}}]):
        assert list(kept.named_by(box(podTemplate=pod_template(volumes=odd)))) == []


@pytest.mark.parametrize("record", ["", "[", "[]", '{"box": 1}', '{"box": {"data": 1}}'])
def test_a_damaged_record_counts_as_none(record):
    assert claim_names(box(annotations={keys.VOLUMES: record})) == {"data": "data-box"}


def test_a_copy_of_a_manifest_under_another_name_gets_its_own_volumes():
    recorded = noted()

    assert not kept.is_anothers(pvc(), box(annotations=recorded))
    assert kept.is_anothers(pvc(holder="another"), box(annotations=recorded))
    assert kept.is_anothers(pvc(), box("copy", annotations=recorded))
    assert claim_names(box("copy", annotations=recorded)) == {"data": "data-copy"}


def test_an_entry_cannot_bring_marks_of_its_own():
    forged = volume() | {"metadata": pvc(until=format_time(9e9))["metadata"]}

    made = new_volume(box(), forged, "data-box")["metadata"]

    assert kept.MARK not in str(made)


def test_the_newest_set_comes_first_and_one_that_is_partly_deleted_is_left_out():
    going = pvc("d", "third", since=format_time(3)).with_metadata(deletionTimestamp=format_time(4))
    volumes = [pvc("a", "first", since=format_time(1)), pvc("x", "other", name="other")]
    volumes += [pvc(each, "second", since=format_time(2)) for each in "bc"]
    volumes += [going, pvc("e", "third", since=format_time(3))]

    found = restore.sets_of(volumes, "box")

    assert [sorted(map(name, each.volumes)) for each in found] == [["b", "c"], ["a"]]


def test_the_longest_name_still_gets_another():
    names = pvc_names(box("a" * 253), lambda called: pvc() if len(called) > 253 else None)

    assert len(names["data"]) == 253


@pytest.mark.parametrize(
    ("given", "cause", "expected"),
    [
        *((None, cause, 86400) for cause in ("TTL", "Idle")),
        *((None, cause, 0) for cause in (None, "ShutdownTime", "Finished", "ReadyTimeout")),
        *((given, cause, given) for given in (0, 60) for cause in (None, "TTL", "ShutdownTime")),
    ],
)
def test_how_long_volumes_are_kept(given, cause, expected):
    assert kept.keep_seconds(box(keepVolumesSeconds=given), cause) == expected


@pytest.mark.parametrize(
    ("until", "expected"),
    [
        pytest.param(None, format_time(1101), id="a-full-period"),
        pytest.param(format_time(1050), format_time(1101), id="never-less-than-that"),
        pytest.param(format_time(9000), format_time(9000), id="a-persons-later-time"),
        pytest.param(format_time(999), format_time(1101), id="one-that-passed-while-it-was-in-use"),
        pytest.param("never", "never", id="a-damaged-one"),
    ],
)
def test_the_time_that_a_volume_gets_when_its_sandbox_has_gone(until, expected):
    started = kept.clock_start(pvc(**({"until": until} if until else {})), 1000)

    assert started["annotations"][keys.KEPT_UNTIL] == expected


@pytest.mark.parametrize(("until", "stays"), [(1101, False), (1050, False), (1102, True)])
def test_only_a_persons_later_time_outlives_the_return_of_a_sandbox(until, stays):
    left = pvc(ended=format_time(1000), until=format_time(until))

    back = {"metadata": kept.wanted_metadata(left, "data", box(annotations=noted()), None, 0)}

    assert (keys.KEPT_UNTIL in annotations(back)) is stays
    assert keys.KEPT_ENDED not in annotations(back)


@pytest.mark.parametrize(
    ("made", "asked", "expected"),
    [(20, None, "new"), (19, None, "old"), (9, None, None), (20, "old", "old"), (19, "new", None)],
)
def test_a_restore_never_means_the_set_of_a_later_claim(made, asked, expected):
    sets = restore.sets_of(
        [pvc("a", "old", since=format_time(10)), pvc("b", "new", since=format_time(20))]
    )
    spec = {"restoreSet": asked} if asked else {}

    chosen = restore.choice(
        Claim({"metadata": {"creationTimestamp": format_time(made)}, "spec": spec}), sets
    )

    assert (chosen and chosen.id) == expected


@pytest.mark.parametrize(("own", "expected"), [(None, 100), (8, 100), (500, 500), (0, 0)])
def test_a_restore_never_shortens_a_sets_period_unasked(own, expected):
    chosen = restore.KeptSet("old", [pvc(volume="data")])

    made, _ = restore.restored(box(keepVolumesSeconds=own), chosen, others=0)

    assert made["spec"]["keepVolumesSeconds"] == expected


@pytest.mark.parametrize(
    ("now", "placed", "says"),
    [
        pytest.param({"a": "/a", "b": "/b"}, {"a": "A", "b": "B"}, None, id="unchanged"),
        pytest.param({"x": "/a/", "b": "/b"}, {"x": "A", "b": "B"}, None, id="renamed"),
        pytest.param({"a": "/b", "b": "/a"}, {"a": "B", "b": "A"}, None, id="swapped"),
        pytest.param({"a": "/x", "b": "/b"}, {"a": "A", "b": "B"}, "are now at /x", id="moved"),
        pytest.param({"b": "/b"}, {"a": "A", "b": "B"}, "mounted nowhere", id="dropped"),
        pytest.param({"a": "/b"}, {"a": "B", "a-kept": "A"}, "mounted nowhere", id="name-taken"),
        pytest.param({"a": "/a", "b": "/b", "c": "/c"}, {"a": "A", "b": "B"}, "empty", id="added"),
    ],
)
def test_restored_files_are_where_they_were_or_the_restore_says_so(now, placed, says):
    volumes = [pvc(each.upper(), volume=each, mounts=json.dumps([f"/{each}"])) for each in "ab"]
    mounts = [{"name": each, "mountPath": path} for each, path in now.items()]
    spec = pod_template(containers=[{"name": "main", "volumeMounts": mounts}])
    new = box(podTemplate=spec, volumeClaimTemplates=list(map(volume, now)))

    made, message = restore.restored(new, restore.KeptSet("old", volumes), others=0)

    assert kept.recorded_names(made) == placed
    assert claim_names(made).items() >= placed.items()
    assert says in message if says else ". " not in message


@pytest.mark.parametrize(
    ("deadlines", "says"),
    [
        ([Deadline(150, "Delete", "TTL")], "sandkeeper extend sandbox/box"),
        ([Deadline(160, "Delete", "TTL")], "00:02:40Z"),
        ([Deadline(161, "Delete", "TTL")], None),
        ([Deadline(150, "Delete", "TTL", "Policy/p", firm=True)], "Nothing puts that off"),
        ([Deadline(150, "Delete", "TTL"), Deadline(150, "Delete", "TTL", firm=True)], "Nothing"),
        ([Deadline(150, "Delete", "Idle", rule=1)], "as idle, by Spec activityRules[1]"),
        ([Deadline(150, "Expire", "ShutdownTime")], "the Sandbox's spec.shutdownTime"),
        ([Deadline(150, "Pause", "Idle")], None),
        ([Deadline(150, "Delete", "TTL", audit=True)], None),
        ([], None),
    ],
)
def test_only_a_near_deadline_that_deletes_is_warned_of(deadlines, says):
    inputs = DeadlineInputs(box(warnBeforeSeconds=60), None, None, View({}), [])

    status, _ = warning.added(
        {"conditions": []}, inputs.sandbox, inputs.claim, Timeline(deadlines=deadlines), 100
    )

    expiring = condition({"status": status}, "Expiring")
    assert says in expiring["message"] if says else status == {"conditions": []}
