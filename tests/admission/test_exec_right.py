"""Which writes need the right to exec, by somebody who lacks it."""

import json

import pytest

from sandkeeper.policies import keys
from sandkeeper.policies.admission import review
from sandkeeper.policies.objects import owner_reference
from tests.admission.judging import NOW, Lookups, judge, lines, stored, write
from tests.support.builders import claim, pod_template, pool, sandbox, template, volume

PROBE = {"podExec": {"script": "#!/bin/sh"}}
OTHER_PROBE = {"podExec": {"script": "#!/bin/sh\nid"}}
OTHER_POD = {keys.POD_NAME: "database"}
BULK = pod_template(container={"args": ["a"] * 11_000})


def probed(build=sandbox, **fields):
    return build(**{"activityProbe": PROBE} | fields)


def member(**fields):
    return stored(sandbox(**fields), ownerReferences=[owner_reference(stored(pool(), uid="1"))])


def on_claim(**fields):
    return member(annotations={keys.ON_CLAIM: json.dumps(fields)})


GUARDED = {
    "image": (probed(template), probed(template, podTemplate=pod_template(image="other"))),
    "volumes": (probed(template), probed(template, volumeClaimTemplates=[volume()])),
    "claims-env": (probed(template), probed(template, envVarsInjectionPolicy="Allowed")),
    "other-pod": (probed(), probed(annotations=OTHER_POD)),
    "member-takes-a-pod": (member(), member(annotations=OTHER_POD)),
    "pod-joins-a-pool": (sandbox(annotations=OTHER_POD), member(annotations=OTHER_POD)),
    "probe-in-an-annotation": (member(), on_claim(activityProbe=PROBE)),
    "oversized": (probed(podTemplate=BULK), probed(podTemplate=BULK, activityProbe=OTHER_PROBE)),
    "beside-an-old-fault": (
        sandbox(activityProbe=PROBE | {"heartbeat": {}}),
        sandbox(activityProbe=OTHER_PROBE | {"heartbeat": {}}),
    ),
    "too-long-to-compare": (
        sandbox(activityProbe={"podExec": {"script": "#!" + "a" * 3000}}),
        sandbox(activityProbe={"podExec": {"script": "#!" + "b" * 3000}}),
    ),
}
FREE = {
    "suspend": (probed(), probed(operatingMode="Suspended")),
    "suspend-oversized": (
        probed(podTemplate=BULK),
        probed(podTemplate=BULK, operatingMode="Suspended"),
    ),
    "pod-labels": (probed(), probed(podTemplate=pod_template(labels={"a": "b"}))),
    "own-pod": (probed(), probed(annotations={keys.POD_NAME: "sandbox"})),
    "other-pod-with-no-script": (sandbox(), sandbox(annotations=OTHER_POD)),
    "script-leaves": (probed(), sandbox(podTemplate=pod_template(image="other"))),
    "ttl-in-an-annotation": (member(), on_claim(ttl={"seconds": 5})),
}


@pytest.mark.parametrize(("old", "new"), GUARDED.values(), ids=GUARDED)
def test_deciding_what_runs_or_where_needs_the_right(old, new):
    assert "may not exec" in lines(judge(new, old=stored(old), may_exec=False).faults)[0]
    assert "may not exec" not in str(judge(new, old=stored(old)).faults)


@pytest.mark.parametrize(("old", "new"), FREE.values(), ids=FREE)
def test_other_edits_do_not(old, new):
    assert lines(judge(new, old=stored(old), may_exec=False).faults) == []


@pytest.mark.parametrize("name", ["..", ".", "", "a/b", "a?watch=1"])
def test_what_is_not_a_name_is_never_looked_up(name):
    asked = []

    class Recording(Lookups):
        def find(self, kind, name, namespace=""):
            asked.append(name)

    reference = owner_reference(stored(claim(), uid="1")) | {"name": name}
    owned = stored(sandbox(ttl={"seconds": 60}), ownerReferences=[reference])
    extended = sandbox(ttl={"seconds": 60}, annotations={keys.EXTEND_BY: "1h"})

    review.validate(write(extended, owned), Recording(), NOW)
    review.validate(write(claim(pool=name, ttl={"seconds": 60})), Recording(), NOW)

    assert asked == []
