"""The checker's rules on the concurrency limit and on kept volumes, on histories made by hand."""

import pytest

from tests.soak.checker import teams
from tests.soak.checker.state import CLAIM, POD, SANDBOX
from tests.soak.story import Story, served, stamp


@pytest.mark.parametrize(("count", "broken"), [(3, set()), (4, {"over the limit"})])
def test_one_pod_more_than_the_limit_is_found(count, broken):
    story, pod = Story(), {"metadata": {"labels": {teams.LIMITED: "true"}}}
    for number in range(count):
        story.create(CLAIM, f"claim-{number}")
        story.create(SANDBOX, f"box-{number}", owners=[f"claim-{number}"], podTemplate=pod)
        story.create(POD, f"pod-{number}", owners=[f"box-{number}"])

    assert story.broken_rules() == broken


def left_behind(**marks):
    """At 200 s, a Sandbox that keeps its volume for 50 s has gone."""
    story = served({"keepVolumesSeconds": 50}).edit("claim", status={"firstReadyTime": stamp(100)})
    story.create(teams.PVC, "pvc", **marks)
    return story.at(200).user_deletes("claim").delete("box", "pod")


KEPT = {"labels": {"sandkeeper.io/kept-for": "box"}}


@pytest.mark.parametrize(
    ("marks", "at", "broken"),
    [(KEPT, 250, set()), (KEPT, 249, {"volume lost"}), ({"owners": ["box"]}, 200, {"volume lost"})],
)
def test_a_volume_that_goes_early_is_found(marks, at, broken):
    assert left_behind(**marks).at(at).delete("pvc").broken_rules() == broken


@pytest.mark.parametrize(("at", "broken"), [(240, set()), (260, {"overdue"})])
def test_a_volume_that_stays_past_its_time_is_found(at, broken):
    story = left_behind(**KEPT, annotations={"sandkeeper.io/kept-until": stamp(250)})

    assert story.at(at).rest().broken_rules() == broken
