import pytest

from sandkeeper.policies import keys
from sandkeeper.policies.admission import review
from sandkeeper.policies.objects import owner_reference
from sandkeeper.policies.times import format_precise
from tests.admission.judging import HOUR, NOW, Lookups, fields, judge, later, lines, stored, write
from tests.support.builders import claim, policy, pool, sandbox, template, volume

CAMPUS = policy("campus", ttl={"maxSeconds": 2 * HOUR})
PINNED = {"seconds": 60, "shutdownAt": later(HOUR)}
STAMP = {keys.TTL_ENABLED_AT: format_precise(NOW)}
EARLIER = {keys.TTL_ENABLED_AT: later(-5)}


def script(text="#!/bin/sh", **more):
    return {"podExec": {"script": text, **more}}


def extension(old, by):
    return old | {"metadata": old["metadata"] | {"annotations": {keys.EXTEND_BY: by}}}


def defaults(obj, old=None):
    patch = review.mutate(write(obj, old and stored(old)), Lookups(), NOW).patch
    return {step["path"]: step["value"] for step in patch}


@pytest.mark.parametrize(
    ("after", "refused"),
    [
        pytest.param(PINNED | {"seconds": 90}, ["spec.ttl.seconds"], id="seconds"),
        pytest.param(PINNED | {"startPolicy": "never"}, ["spec.ttl.startPolicy"], id="policy"),
        pytest.param(PINNED | {"startPolicy": "onCreate"}, [], id="default-spelt-out"),
        pytest.param({"seconds": 90}, [], id="deadline-removed-too"),
        pytest.param({"seconds": 90, "shutdownAt": later(9)}, [], id="deadline-moved-too"),
        pytest.param({"shutdownAt": later(HOUR)}, [], id="ignored-field-removed"),
        pytest.param(None, [], id="ttl-removed"),
    ],
)
def test_an_edit_that_would_do_nothing_is_refused(after, refused):
    assert fields(judge(sandbox(ttl=after), old=stored(sandbox(ttl=PINNED))).faults) == refused


@pytest.mark.parametrize(("seconds", "warned"), [(600, ["spec.ttl.seconds"]), (601, [])])
def test_shortening_a_ttl_into_the_past_warns(seconds, warned):
    old = stored(sandbox(ttl={"seconds": HOUR}), age=600)

    assert fields(judge(sandbox(ttl={"seconds": seconds}), old=old).warnings) == warned


def test_old_faults_neither_block_nor_repeat():
    faulty = {"ttl": {"seconds": 9 * HOUR}, "service": True, "volumeClaimTemplates": [volume()]}
    faulty["activityProbe"] = script("no shebang", timeoutSeconds=0)
    old, new = stored(sandbox("3d", **faulty)), sandbox("3d", operatingMode="Suspended", **faulty)

    verdict = judge(new, CAMPUS, old=old, may_exec=False)

    assert len(judge(new, CAMPUS, may_exec=False).faults) == 5
    assert lines(verdict.faults + verdict.warnings) == []


def test_a_new_value_is_judged_even_if_the_old_one_was_wrong_too():
    old = stored(sandbox(ttl={"seconds": 8 * HOUR}))

    verdict = judge(sandbox(ttl={"seconds": 9 * HOUR}), CAMPUS, old=old)

    assert fields(verdict.faults) == ["spec.ttl.seconds"]


@pytest.mark.parametrize(
    ("probe", "refused"),
    [
        pytest.param(script("#!/bin/sh\nid"), True, id="script"),
        pytest.param(script(container="main"), True, id="container"),
        pytest.param(script(timeoutSeconds=5), False, id="timeout"),
        pytest.param({"heartbeat": {}}, False, id="removed"),
    ],
)
def test_changing_what_is_executed_needs_the_right_to_exec(probe, refused):
    old = stored(sandbox(activityProbe=script()))

    assert bool(judge(sandbox(activityProbe=probe), old=old, may_exec=False).faults) == refused


def test_pointing_a_policys_script_at_other_pods_needs_it_too():
    old = stored(policy(only="a", activityProbe=script()))

    verdict = judge(policy(activityProbe=script()), old=old, may_exec=False)

    assert fields(verdict.faults) == ["spec.activityProbe.podExec"]


@pytest.mark.parametrize(("by", "refused"), [("1h", False), ("1H", False), ("3601", True)])
def test_an_extension_may_reach_the_maximum(by, refused):
    old = stored(sandbox(ttl={"seconds": HOUR}), age=600)

    verdict = judge(extension(old, by), CAMPUS, old=old)

    assert ['policy "campus"' in line for line in lines(verdict.faults)] == [True] * refused
    assert verdict.warnings == []


@pytest.mark.parametrize(("by", "refused"), [("1h", False), ("3601", True)])
def test_a_claims_maximum_counts_from_its_binding(by, refused):
    member = stored(sandbox("member"), age=9 * HOUR, status={"claimedTime": later(-HOUR)})
    old = stored(claim(), age=3 * HOUR, status={"sandbox": {"name": "member"}})
    old["status"]["expiryTime"] = later(0)

    verdict = judge(extension(old, by), CAMPUS, member, pool(), template(), old=old)

    assert bool(verdict.faults) == refused


@pytest.mark.parametrize(("seconds", "refused"), [(86400, False), (86401, True)])
def test_a_sandbox_may_use_a_new_policys_grace(seconds, refused):
    terms = {"name": "campus", "graceStartTime": later(0)}
    old = stored(sandbox(), age=9 * HOUR, status={"policies": [terms]})

    verdict = judge(sandbox(ttl={"shutdownAt": later(seconds)}), CAMPUS, old=old)

    assert bool(verdict.faults) == refused


def test_a_status_sent_with_the_edit_is_not_believed():
    old = stored(sandbox())

    verdict = judge(extension(old, "1h") | {"status": {"expiryTime": later(60)}}, old=old)

    assert "no timer runs" in str(verdict.faults[0])


def test_extending_a_sandbox_past_its_claim_warns():
    owner = stored(claim(ttl={"seconds": 90}), uid="1")
    old = stored(sandbox(ttl={"seconds": 60}), ownerReferences=[owner_reference(owner)])

    [warning] = lines(judge(extension(old, "1h"), owner, old=old).warnings)

    assert f"its claim still expires at {later(90)}" in warning


@pytest.mark.parametrize(
    ("obj", "added"),
    [
        (sandbox(), {}),
        (claim(ttl={"seconds": 5}), {"/spec/ttl/startPolicy": "onCreate"}),
        (claim(ttl={"seconds": 5, "startPolicy": "disable"}), {}),
        (claim(ttl={"shutdownAt": later(5)}), {}),
        (template(ttl={"seconds": 5, "startPolicy": "onEnable"}), {}),
        (policy(ttl={"maxSeconds": 5}), {}),
        (
            policy(activityProbe=script()),
            {
                "/spec/activityProbe/probeIntervalSeconds": 3600,
                "/spec/activityProbe/podExec/timeoutSeconds": 60,
            },
        ),
        (
            template(activityProbe={"probeIntervalSeconds": 5, "jupyter": {}}),
            {"/spec/activityProbe/jupyter/timeoutSeconds": 10},
        ),
    ],
)
def test_only_absent_fields_are_added(obj, added):
    assert defaults(obj) == added


def test_an_unrelated_edit_gets_no_defaults():
    old = sandbox(ttl={"seconds": 5}, activityProbe=script())

    assert defaults(old | {"spec": old["spec"] | {"service": True}}, old) == {}


@pytest.mark.parametrize(
    ("before", "had", "has", "stamp"),
    [
        pytest.param(None, None, None, STAMP, id="ttl-added"),
        pytest.param("never", EARLIER, EARLIER, STAMP, id="enabled-again"),
        pytest.param("onEnable", EARLIER, EARLIER, None, id="applied-again"),
        pytest.param("onEnable", EARLIER, None, EARLIER, id="replaced"),
        pytest.param("onEnable", EARLIER, STAMP, EARLIER, id="overwritten-by-hand"),
        pytest.param("onEnable", None, None, None, id="enabled-by-the-controller"),
    ],
)
def test_the_stamp_moves_only_when_the_timer_is_enabled(before, had, has, stamp):
    old = sandbox(annotations=had, ttl=before and {"seconds": 5, "startPolicy": before})

    added = defaults(sandbox(annotations=has, ttl={"seconds": 5, "startPolicy": "onEnable"}), old)

    if stamp and has:
        [time] = stamp.values()
        assert added == {"/metadata/annotations/sandkeeper.io~1ttl-enabled-at": time}
    else:
        assert added == ({"/metadata/annotations": stamp} if stamp else {})


def wide(count=20_000, **fields):
    return claim(env=[{"name": "A", "value": "b"}] * count, **{"ttl": {"seconds": 60}} | fields)


@pytest.mark.parametrize(
    ("after", "refused"),
    [
        pytest.param(wide(19_000), [], id="shrunk-a-little"),
        pytest.param(wide(1), [], id="shrunk"),
        pytest.param(wide(annotations={keys.EXTEND_BY: "1h"}), [], id="extended"),
        pytest.param(wide(ttl={"seconds": 9 * HOUR}), ["spec.ttl.seconds"], id="past-a-policy"),
        pytest.param(wide(20_010), ["spec"], id="grown"),
    ],
)
def test_an_object_over_the_size_limit_can_be_edited_but_cannot_grow(after, refused):
    old = stored(wide())

    assert fields(judge(after, CAMPUS, old=old).faults) == refused
    assert review.mutate(write(after, old), Lookups([CAMPUS]), NOW).faults in (
        [],
        judge(after, CAMPUS, old=old).faults,
    )
