"""The checker's rules on a claim's setup, on doctored histories."""

import pytest

from tests.soak.checker.setups import POOL_NAME, SECRET
from tests.soak.checker.state import CLAIM, POD
from tests.soak.story import READY, pooled

TOKEN = {"path": "token", "secretKeyRef": {"name": "token", "key": "token"}}
FILES = {"a": "mine", "token": SECRET, "env": "export OWNER='me'\n"}


def bound():
    story = pooled().edit("pod", status={"podIP": "first"})
    story.create(
        CLAIM,
        "claim",
        warmPoolRef={"name": POOL_NAME},
        env=[{"name": "OWNER", "value": "me"}],
        files=[{"path": "a", "value": "mine"}, TOKEN],
    )
    story.edit("box", owners=["claim"])
    return story.edit("pool", replicas=0, status={"readyReplicas": 0})


def deliver(story, pod="pod", ran="me", **other):
    return story.note(delivered=pod, files=FILES | other, ran=ran)


def ready(story, pod="pod", address="first", generation=1):
    setup = {"podUID": pod, "observedGeneration": generation}
    sandbox = {"name": "box", "podIPs": [address]}
    return story.edit("claim", status={"sandbox": sandbox, "setup": setup} | READY)


def set_up():
    return ready(deliver(bound()))


def replaced():
    story = set_up().user_deletes("pod")
    return story.create(POD, "new", "pod", owners=["box"], status={"podIP": "second"})


def edited():
    return set_up().edit("claim", files=[{"path": "a", "value": "newer"}, TOKEN])


LAWFUL, EARLY, WRONG = set(), {"not set up"}, {"wrong files"}
STORIES = {
    "set up": (set_up().rest(), LAWFUL),
    "new pod set up": (ready(deliver(replaced(), "new"), "new", "second").rest(), LAWFUL),
    "update under way": (edited(), LAWFUL),
    "updated": (ready(deliver(edited(), a="newer"), generation=2).rest(), LAWFUL),
    "never delivered": (ready(bound()), EARLY),
    "delivered after Ready": (deliver(ready(bound())), EARLY),
    "delivered only to the last pod": (ready(replaced(), "new", "second"), EARLY),
    "new pod under the last one's record": (ready(replaced(), "pod", "second"), EARLY),
    "new pod never noticed": (replaced().rest(), EARLY),
    "update reported but not made": (ready(edited(), generation=2), EARLY),
    "update never made": (edited().rest(), EARLY),
    "update undone by a late exec": (deliver(deliver(edited(), a="newer")).rest(), EARLY),
    "script not run": (ready(deliver(bound(), ran=None)), EARLY | WRONG),
    "another's file": (ready(deliver(bound(), a="theirs")), EARLY | WRONG),
    "another's variable": (ready(deliver(bound(), env="export OWNER='you'\n")), EARLY | WRONG),
    "another's file, later": (deliver(set_up(), b="theirs"), WRONG),
    "files in a member": (deliver(pooled()), WRONG),
}


@pytest.mark.parametrize(("story", "broken"), STORIES.values(), ids=STORIES.keys())
def test_a_ready_claim_has_its_own_files_in_its_own_pod(story, broken):
    assert story.broken_rules() == broken


def test_a_claim_that_went_long_ago_still_explains_each_of_its_deliveries():
    story = deliver(edited(), a="newer").edit("claim", files=[]).user_deletes("claim")

    assert story.delete("box", "pod").at(9999).edit("pool").broken_rules() == LAWFUL
