"""The marks of kept volumes, and the warning before a deadline."""

import pytest

from sandkeeper.policies import kept_volumes as kept
from sandkeeper.policies import keys
from sandkeeper.policies.lifetime import warning
from sandkeeper.policies.lifetime.deadline import Deadline, DeadlineInputs, Timeline
from sandkeeper.policies.objects import condition, name
from sandkeeper.policies.sandboxes.manifests import claim_names, new_volume
from sandkeeper.policies.times import format_time
from tests.support.builders import pod, pod_template, sandbox, volume


def box(called="box", **fields):
    made = sandbox(called, **{"volumeClaimTemplates": [volume()], **fields})
    made["metadata"] |= {"uid": "0123456789", "generation": 1}
    return made


def pvc(called="data-box", holder="old", created=0, **marks):
    given = {"name": "box", "seconds": "100"} | marks
    annotations = {f"sandkeeper.io/kept-{key}": value for key, value in given.items()}
    metadata = {"name": called, "labels": {keys.KEPT_FOR: holder}, "annotations": annotations}
    return {"metadata": metadata | {"creationTimestamp": format_time(created)}}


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
    recorded = kept.record(box(), {"data": "data-earlier"}, "old")

    assert list(kept.named_by(box(podTemplate=pod_template(volumes=mount)))) == [
        "data-box",
        "mounted",
    ]
    assert list(kept.named_by(box(annotations=recorded))) == ["data-earlier"]
    assert list(kept.named_by(pod(volumes=mount))) == ["mounted"]
    for odd in (7, "text", [7, None, {"persistentVolumeClaim": {"claimName": []}}]):
        assert list(kept.named_by(box(podTemplate=pod_template(volumes=odd)))) == ["data-box"]


@pytest.mark.parametrize("record", ["", "[", "[]", '{"box": 1}', '{"box": {"data": 1}}'])
def test_a_damaged_record_counts_as_none(record):
    assert claim_names(box(annotations={keys.VOLUMES: record})) == {"data": "data-box"}


def test_a_copy_of_a_manifest_under_another_name_gets_its_own_volumes():
    recorded = kept.record(box(), {"data": "data-box"}, "old")

    assert kept.inherits(box(annotations=recorded), pvc())
    assert not kept.inherits(box(annotations=recorded), pvc(holder="another"))
    assert not kept.inherits(box("copy", annotations=recorded), pvc())
    assert claim_names(box("copy", annotations=recorded)) == {"data": "data-copy"}


def test_an_entry_cannot_bring_marks_of_its_own():
    forged = volume() | {"metadata": pvc(until=format_time(9e9))["metadata"]}

    made = new_volume(box(), forged, "data-box")["metadata"]

    assert not {*made["labels"], *made["annotations"]} & set(kept.MARKS)


def test_the_newest_set_comes_first_and_one_that_is_partly_deleted_is_left_out():
    going = pvc("d", "third", since=format_time(3))
    going["metadata"]["deletionTimestamp"] = format_time(4)
    volumes = [pvc("a", "first", since=format_time(1)), pvc("x", "other", name="other")]
    volumes += [pvc(each, "second", since=format_time(2)) for each in "bc"]
    volumes += [going, pvc("e", "third", since=format_time(3))]

    found = kept.sets_of(volumes, "box")

    assert [sorted(map(name, each.volumes)) for each in found] == [["b", "c"], ["a"]]


def test_the_longest_name_still_gets_another():
    assert len(kept.other_name(box("a" * 253), "data")) == 253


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
    inputs = DeadlineInputs(box(warnBeforeSeconds=60), None, None, {}, [])

    status = warning.added({"conditions": []}, inputs, Timeline(deadlines=deadlines), 100)

    expiring = condition({"status": status}, "Expiring")
    assert says in expiring["message"] if says else status == {"conditions": []}
