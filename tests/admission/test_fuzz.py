"""Random damage to full objects. No input may raise, and every verdict must be usable."""

import copy
import json
import random

import pytest
from jsonschema import Draft202012Validator

from sandkeeper.policies import keys
from sandkeeper.policies.admission import review
from sandkeeper.policies.admission.offline import Manifests, is_ours
from sandkeeper.policies.admission.shape import conform
from sandkeeper.policies.schemas import spec_schema
from tests.admission.judging import NOW, Lookups, by_labels, later, rule, stored, write
from tests.support.builders import claim, pod_template, policy, pool, sandbox, template, volume

# fmt: off
JUNK = [
    None, True, False, 0, -1, 1, 17, 2.0, 1.5, 2**63, 1e300, "", " ", "a", "30m", "/", "a\nb",
    "\u0663", "\x00", "x" * 300, "onEnable", "never", "In", "pool", later(-5), later(9),
    "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59",
    [], [None], [1], [[]], [{}], {}, {"": ""}, {"name": {}}, {"selector": []},
]
# fmt: on
TERM = {"key": "a", "operator": "In", "values": ["b"]}
MATCH = by_labels("matchPodConfig", a="b") | {
    "matchNamespace": {"selector": {"matchExpressions": [TERM]}}
}
METADATA = {"labels": {"sandbox.users.io/a": "b", "a": "b"}, "annotations": {"c": "d"}}
ENV = [{"name": "A", "value": "b"}]
CONTAINER = {
    "env": ENV,
    "ports": [{"name": "web"}],
    "resources": {"limits": {"cpu": "1"}},
}
TIMER = {"ttl": {"seconds": 60, "startPolicy": "onEnable"}, "volumeClaimTemplates": [volume()]}
RULES = [rule(match=MATCH), rule(deleteSandbox=True)]
POD = pod_template(container=CONTAINER, volumes=[{"name": "data"}], **METADATA)
ANNOTATIONS = {keys.EXTEND_BY: "1h", keys.NO_TTL: "false", keys.TTL_ENABLED_AT: later(-9)}
OBJECTS = [
    sandbox(
        annotations=ANNOTATIONS,
        podTemplate=POD,
        service=True,
        activityProbe={"http": {"port": "web", "path": "/", "idleSeconds": "/a", "busy": "/b"}},
        activityRules=RULES,
        **TIMER,
    ),
    sandbox("other", ttl={"shutdownAt": later(60)}, activityProbe={"jupyter": {"tokenEnv": "A"}}),
    template(
        podTemplate=POD,
        claimedPodMetadata=METADATA,
        envVarsInjectionPolicy="Allowed",
        volumeClaimTemplatesPolicy="Overrides",
        activityProbe={"podExec": {"script": "#!/bin/sh", "container": "main"}},
        **TIMER,
    ),
    pool(autoscaling={"maxReplicas": 3}, updateStrategy={"type": "RollingUpdate", "maxSurge": 1}),
    claim(annotations=ANNOTATIONS, additionalPodMetadata=METADATA, env=ENV, **TIMER),
    policy(ttl={"maxSeconds": 9000, "defaultSeconds": 60}, activityRules=RULES),
    policy("other", match=MATCH, activityProbe={"heartbeat": {}}, activityRules=RULES),
    template(
        "set-up",
        claimSetup={"container": "main", "directory": "/a", "envAsFile": True, "script": "true"},
        warnBeforeSeconds=60,
        keepVolumesSeconds=60,
    ),
    pool(
        "scheduled",
        template="set-up",
        schedule=[{"name": "a", "cron": "0 9 * * *", "durationSeconds": 600, "replicas": 2}],
    ),
    claim(
        "with-files",
        pool="scheduled",
        env=ENV,
        restoreFrom="claim",
        files=[
            {"path": "a", "value": "b"},
            {"path": "c", "secretKeyRef": {"name": "d", "key": "e"}},
        ],
    ),
    policy("limited", concurrency=[{"maxRunning": 1, "perLabel": "a", "whenFull": "Refuse"}]),
]


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from slots(value[key])


def damaged(obj, chance):
    obj = json.loads(json.dumps(obj))
    for _ in range(chance.randint(0, 3)):
        holder, key = chance.choice(list(slots(obj)))
        if chance.random() < 0.2:
            del holder[key]
        else:
            holder[key] = copy.deepcopy(chance.choice(JUNK))
    return obj


@pytest.mark.parametrize("seed", range(3))
def test_any_write_gets_a_verdict(seed):
    chance, outcomes = random.Random(seed), set()
    for _ in range(150):
        sound = chance.choice(OBJECTS)
        kind = {"kind": sound["kind"]}
        obj, old = damaged(sound, chance) | kind, None
        if chance.random() < 0.5:
            old = stored(sound, age=30) | {"spec": damaged(sound, chance).get("spec")}
        lookups, sent = Lookups([damaged(each, chance) for each in OBJECTS]), copy.deepcopy(obj)

        first = review.mutate(write(obj, old), lookups, NOW)
        verdict = review.validate(write(obj, old), lookups, NOW)

        assert obj == sent
        assert first.faults in ([], verdict.faults)
        assert all(str(each).isprintable() for each in verdict.faults + verdict.warnings)
        if not old and not verdict.faults:
            errors = Draft202012Validator(spec_schema(obj["kind"])).iter_errors(obj["spec"])
            assert {error.validator for error in errors} <= {"additionalProperties"}
        outcomes.add(bool(verdict.faults))
    assert outcomes == {True, False}


def test_the_walk_of_a_schema_agrees_with_a_general_validator():
    chance, outcomes = random.Random(0), set()
    for _ in range(600):
        sound = chance.choice(OBJECTS)
        spec = damaged({"spec": sound["spec"]} | {"a": 1, "b": 2, "c": 3}, chance).get("spec")
        general = Draft202012Validator(spec_schema(sound["kind"]))

        repaired, faults = conform(sound["kind"], sound | {"spec": spec}, strict=True)

        faults = [fault for fault in faults if "RFC 3339" not in fault.problem]
        assert not faults or not general.is_valid(spec)
        # A required number that is missing is reported, but no blank can stand in for it.
        only_missing = faults and all(fault.problem == "is missing" for fault in faults)
        assert general.is_valid(spec) or repaired["spec"] != spec or only_missing
        outcomes.add(bool(faults))
    assert outcomes == {True, False}


def test_any_set_of_manifests_gets_verdicts():
    chance, refused = random.Random(0), 0
    for _ in range(100):
        objects = [damaged(each, chance) for each in OBJECTS]
        manifests = Manifests(objects, "default")
        refused += sum(bool(manifests.judge(obj, NOW).faults) for obj in filter(is_ours, objects))
    assert 0 < refused < 100 * len(OBJECTS)
