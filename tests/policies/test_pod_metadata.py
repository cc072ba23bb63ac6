"""The labels and annotations that a Sandbox keeps on its Pod."""

import random

import pytest

from sandkeeper.policies import keys, pods
from sandkeeper.policies.kinds import Pod, view
from sandkeeper.policies.sandboxes.pod_metadata import propagated
from tests.support.builders import pod_template, sandbox

CLAIM = {"apiVersion": "extensions.agents.x-k8s.io/v1beta1", "kind": "SandboxClaim"}
CLAIM |= {"name": "claim", "uid": "c", "controller": True}


def stored(pod_annotations=None, **metadata):
    built = sandbox(podTemplate=pod_template(annotations=pod_annotations))
    built["metadata"] |= {"uid": "s", **metadata}
    return view(built)


@pytest.mark.parametrize("seed", range(20))
def test_an_annotation_has_the_value_of_whoever_changed_it_last(seed):
    dice, wanted, expected, metadata = random.Random(seed), {}, {}, {}
    for step in range(60):
        key, action = dice.choice("abc"), dice.choice(["set", "unset", "inject"])
        if action == "set":
            wanted[key] = expected[key] = f"set {step}"
        elif action == "inject":
            metadata.setdefault("annotations", {})[key] = expected[key] = f"injected {step}"
        elif wanted.pop(key, None):
            del expected[key]

        metadata = propagated(stored(wanted), metadata)

        assert {k: v for k, v in metadata.get("annotations", {}).items() if k in "abc"} == expected
        assert propagated(stored(wanted), metadata) == metadata
        assert pods.carries_metadata(Pod({"metadata": metadata}), {"annotations": wanted})
        assert not pods.carries_metadata(
            Pod({"metadata": metadata}), {"annotations": {key: "later"}}
        )


def test_a_pod_without_digests_gets_the_sandboxs_values():
    old = {"annotations": {"a": "old", keys.PROPAGATED_ANNOTATIONS: "a"}}

    assert propagated(stored({"a": "new"}), old)["annotations"]["a"] == "new"


def test_a_pod_at_the_size_limit_is_not_pushed_over_it():
    room = 256 * 1024 - len(f"a{keys.PROPAGATED_ANNOTATIONS}a")

    metadata = propagated(stored({"a": "x" * room}, ownerReferences=[CLAIM]), {})

    assert metadata["annotations"].keys() == {"a", keys.PROPAGATED_ANNOTATIONS}


def test_the_templates_label_needs_more_than_itself_to_reach_a_pod_and_then_stays():
    label = {keys.TEMPLATE_REF_HASH: "12345678"}

    isolated = propagated(stored(labels=label, annotations={keys.TEMPLATE_REF: "template"}), {})

    assert keys.TEMPLATE_REF_HASH not in propagated(stored(labels=label), {})["labels"]
    assert label.items() <= isolated["labels"].items()
    assert propagated(stored(), isolated) == isolated
