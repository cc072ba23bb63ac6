import json

import pytest

from sandkeeper.policies import keys
from sandkeeper.policies.admission.messages import warning_lines
from sandkeeper.policies.schemas import UPSTREAM_RELEASE
from tests.admission.judging import HOUR, by_labels, fields, judge, later, lines, rule
from tests.support.builders import claim, pod_template, policy, pool, sandbox, template, volume

HEARTBEAT = {"heartbeat": {}}
SCRIPT = {"podExec": {"script": "#!/bin/sh\ntrue"}}
GPU = by_labels("matchPodConfig", gpu="true")
CAMPUS = policy("campus", ttl={"maxSeconds": 86400})
EXTEND_BY = f'metadata.annotations["{keys.EXTEND_BY}"]'
NO_TTL = f'metadata.annotations["{keys.NO_TTL}"]'
POOL = [pool(), template()]
AFTER_FINISH = {"ttlSecondsAfterFinished": 60}
SLOW = template(podTemplate=pod_template(container={"startupProbe": {"initialDelaySeconds": 60}}))


def volumes(count):
    return [volume(f"data-{number}") for number in range(count)]


def case(name, obj, expected, *others):
    return pytest.param(obj, others, expected, id=name)


def probed(**probe):
    return sandbox(activityProbe=probe)


def ruled(*rules, **fields):
    return sandbox(**{"activityProbe": HEARTBEAT, "activityRules": list(rules), **fields})


def extended(value, **fields):
    return sandbox(annotations={keys.EXTEND_BY: value}, **{"ttl": {"seconds": 60}, **fields})


def with_container(**container):
    return sandbox(podTemplate=pod_template(container=container))


# fmt: off
REFUSED = [
    case("duration-for-seconds", sandbox(ttl={"seconds": "30m"}),
         'spec.ttl.seconds: "30m" is not a whole number; write 1800, in seconds and without'),
    case("quoted-seconds", sandbox(ttl={"seconds": "60"}), "write 60, in seconds"),
    case("words-for-seconds", sandbox(ttl={"seconds": "1 hour"}), "write seconds, with no unit"),
    case("fraction", sandbox(ttl={"seconds": 1.5}), "1.5 is not a whole number"),
    case("boolean-for-seconds", sandbox(ttl={"seconds": True}), "true is not a whole number"),
    case("number-for-ttl", sandbox(ttl=3600), "spec.ttl: 3600 is not an object"),
    *(case(f"t5-{seconds}", sandbox(ttl={"seconds": seconds}),
           f"spec.ttl.seconds: {seconds} is out of range; write a number from 1 to 315360000")
      for seconds in (0, -1, 315360001, 2**63 - 1)),
    case("capital", sandbox(ttl={"seconds": 1, "startPolicy": "OnCreate"}), "; write onCreate"),
    case("no-zone", sandbox(ttl={"shutdownAt": "2027-01-04T18:00:00"}), "has no time zone; add Z"),
    *(case(f"time-{text}", sandbox(ttl={"shutdownAt": text}), "is not an RFC 3339 time")
      for text in ("2027-01-04", "2027-01-04 18:00:00Z", "2027-02-30T00:00:00Z", "01/04/2027", 5)),
    case("template-deadline", template(ttl={"shutdownAt": later(60)}), "use spec.ttl.seconds"),
    case("no-ttl-yes", sandbox(annotations={keys.NO_TTL: "yes"}), f'{NO_TTL}: "yes" is not "true"'),
    case("unquoted-annotation", extended(4600), "4600 is not a string; put it in quotes"),
    *(case(f"extend-{text}", extended(text), f'{EXTEND_BY}: "{text}" cannot be applied; write')
      for text in ("1M", "1.5h", "-5", "0", "", "1 hour", "9" * 12)),
    case("extend-no-timer", extended("60", ttl=None), "no timer runs"),
    case("extend-before-ready", extended("60", ttl={"seconds": 9, "startPolicy": "onReady"}),
         "no timer runs"),
    case("extend-a-template", template(annotations={keys.EXTEND_BY: "1h"}), "does nothing here"),
    case("future-claim", sandbox(annotations={keys.CLAIMED_AT: later(HOUR)}), "is in the future"),

    *(case(f"over-maximum-{build.__name__}", build(ttl={"seconds": 172800}),
           'spec.ttl.seconds: 172800 is over the 86400 that policy "campus" allows; '
           "set it to 86400 or less", CAMPUS)
      for build in (sandbox, template, claim)),
    case("deadline-over-maximum", sandbox(ttl={"shutdownAt": later(86401)}),
         f"ask for {later(86400)} or earlier", CAMPUS),
    case("maximum-by-the-templates-labels", claim(ttl={"seconds": 61}), "is over the 60",
         pool(), template(claimedPodMetadata={"labels": {"gpu": "true"}}),
         policy(match=GPU, ttl={"maxSeconds": 60})),
    case("maximum-by-the-namespaces-labels", sandbox(ttl={"seconds": 61}), "is over the 60",
         {"kind": "Namespace", "metadata": {"name": "default", "labels": {"tier": "free"}}},
         policy(match=by_labels("matchNamespace", tier="free"), ttl={"maxSeconds": 60})),
    case("default-over-maximum", policy(ttl={"defaultSeconds": 2, "maxSeconds": 1}),
         "spec.ttl.defaultSeconds: 2 is over maxSeconds"),

    case("no-probe-kind", probed(), "set exactly one of"),
    case("two-probe-kinds", probed(**HEARTBEAT, **SCRIPT), "has podExec and heartbeat"),
    case("heartbeat-true", probed(heartbeat=True), "true is not an object; write its fields"),
    case("no-shebang", probed(podExec={"script": "true"}), "has no shebang"),
    case("crlf-script", probed(podExec={"script": "#!/bin/sh\r\ntrue"}), "Windows line endings"),
    case("long-script", probed(podExec={"script": "#!" + "x" * 2047}), "has 2049 characters"),
    case("no-port", probed(http={}), "spec.activityProbe.http.port: is missing"),
    case("quoted-port", probed(http={"port": "8080"}), "from 1 to 65535 without quotes"),
    case("url-for-path", probed(http={"port": 1, "path": "http://x/"}), "is not a path"),
    case("dotted-pointer", probed(http={"port": 1, "idleSeconds": "a.b"}), "a JSON Pointer"),
    case("intervals-crossed", probed(probeIntervalSeconds=5, minProbeIntervalSeconds=6, **SCRIPT),
         "6 is over the probeIntervalSeconds of 5"),
    case("host-network", sandbox(podTemplate=pod_template(hostNetwork=True),
                                 activityProbe={"jupyter": {}}), "hostNetwork: true"),
    case("too-short-a-rule", ruled(rule(15)), "15 is out of range; write a number from 16"),
    case("rule-with-a-duration", ruled(rule("1h")), "write 3600"),
    case("rule-with-no-time", ruled({"effect": {"pauseSandbox": True}}), "Active: is missing"),
    case("rule-with-no-effect", ruled({"effect": {}}), "names no effect"),
    case("rule-with-no-probe", ruled(rule(), activityProbe=None), "no policy supplies one"),
    case("catch-all-first", ruled(rule(), rule(match=GPU)),
         "spec.activityRules[0]: matches everything, so rule 1 can never decide pauseSandbox"),
    case("unquoted-label-is-no-catch-all",
         ruled(rule(match=by_labels("matchPodConfig", gpu=True)), rule()), "put it in quotes"),
    case("bad-operator", policy(ttl={"maxSeconds": 1}, match={"matchNamespace": {"selector": {
             "matchExpressions": [{"key": "a", "operator": "in", "values": ["b"]}]}}}),
         '"in" is not an operator'),

    *(case(f"s2-{name[:6]}", sandbox(name, service=True), "use up to 63 lower-case letters")
      for name in ("a" * 64, "3b1f-x", "a.b")),
    case("pool", pool("3d"), "cannot name a Service", template(service=True)),
    case("template", template("a" * 239), "use 238 or fewer"),
    case("volume", sandbox("a" * 249, volumeClaimTemplates=[volume()]), "shorten one of them"),
    case("capital-reference", claim(pool="Python"), '"Python" is not a name'),
    case("volume-twice", sandbox(volumeClaimTemplates=[volume(), volume()]), "is used twice"),
    case("volume-size", sandbox(volumeClaimTemplates=[volume(size="1GB")]), "such as 10Gi"),
    case("memory", with_container(resources={"limits": {"memory": "2GB"}}),
         'containers[0].resources.limits.memory: "2GB" is not a quantity'),
    case("spaced-image", with_container(image="busybox "), "has spaces around it"),
    case("no-pod-template", sandbox(podTemplate=None), "spec.podTemplate: is missing"),
    case("pod-label", template(claimedPodMetadata={"labels": {"a": "b c"}}), "not a label value"),

    case("maximum-under-minimum", pool(replicas=5, autoscaling={"maxReplicas": 4}), "5 or more"),
    *(case(f"surge-{surge}", pool(updateStrategy={"type": "RollingUpdate", "maxSurge": surge}),
           "a percentage from 1% to 100%") for surge in (0, "0%", "2", 0.25)),
    case("too-many-values", claim(env=[1] * 10_000), "has over 10000 values"),
    case("too-deep", with_container(x=json.loads("[" * 70 + "]" * 70)), "nested over 64 levels"),
    *(case(f"volumes-{build.__name__}", build(volumeClaimTemplates=volumes(129)),
           "has 129 entries; keep it to 128") for build in (sandbox, template, claim)),
    case("failed-pod-policy", sandbox(failedPodPolicy="recreate"), "; write Recreate"),
    case("short-grace", pool(readinessGracePeriodSeconds=29), "write a number from 30"),
    case("grace-with-a-unit", pool(readinessGracePeriodSeconds="5m"), "write 300"),
    case("quoted-spread", template(spreadMembers="false"), "write true or false"),
    case("ready-timeout", claim(readyTimeoutSeconds="2m"), "write 120"),
    case("claim-label", claim(additionalPodMetadata={"labels": {"app": "x"}}), "sandbox.users.io"),
    case("secret-value-not-shown", claim(env=[{"name": "PIN", "value": 1234}]),
         "spec.env[0].value: the value is not a string"),
]

WARNED = [
    case("seconds-beside-deadline", sandbox(ttl={"seconds": 5, "shutdownAt": later(9)}),
         "spec.ttl.seconds: 5 is ignored beside spec.ttl.shutdownAt"),
    case("never-beside-deadline", sandbox(ttl={"startPolicy": "never", "shutdownAt": later(9)}),
         '"never" is ignored'),
    case("empty-ttl", sandbox(ttl={}), "sets no timer"),
    case("past-deadline", sandbox(ttl={"shutdownAt": later(0)}), "is in the past"),
    case("past-shutdown-time", claim(lifecycle={"shutdownTime": later(-1)}), "in the past", *POOL),
    case("template-keeps-no-volumes", claim(ttl={"seconds": 5}),
         'spec.ttl: will delete the volumes too ("data")',
         pool(), template(volumeClaimTemplates=[volume()], keepVolumesSeconds=0)),
    case("nothing-to-keep", sandbox(keepVolumesSeconds=5), "has no volume to keep"),
    *(case(f"volumes-and-{way}", claim(lifecycle={"shutdownTime": later(9), "shutdownPolicy": way}),
           'spec.lifecycle.shutdownTime: will delete the volumes too ("data")',
           pool(), template(volumeClaimTemplates=[volume()])) for way in ("Retain", "Delete")),
    case("volumes-and-a-sandboxs-expiry",
         sandbox(shutdownTime=later(9), shutdownPolicy="Delete", volumeClaimTemplates=[volume()]),
         "spec.shutdownTime: will delete the volumes"),
    case("never-finishes", claim(lifecycle=AFTER_FINISH), "will hardly ever fire", *POOL),
    case("never-fails", claim(lifecycle=AFTER_FINISH), "will never fire",
         pool(), template(failedPodPolicy="Recreate")),
    case("recreate-past-a-deadline",
         sandbox(failedPodPolicy="Recreate", podTemplate=pod_template(activeDeadlineSeconds=9)),
         "starts the pod again each time"),
    case("grace-before-the-probe", pool(readinessGracePeriodSeconds=60), "which waits 60 s", SLOW),
    case("spread-beside-its-own",
         template(spreadMembers=True, podTemplate=pod_template(topologySpreadConstraints=[{}])),
         "spec.spreadMembers: does nothing"),
    case("volumes-with-the-templates", claim(volumeClaimTemplates=[volume()]), "makes 129 volumes",
         pool(), template(volumeClaimTemplates=volumes(128), volumeClaimTemplatesPolicy="Allowed")),
    case("field-of-a-newer-crd", sandbox(ttl={"seconds": 5, "novelty": 1}), UPSTREAM_RELEASE),
    case("no-pool", claim(), 'SandboxWarmPool "pool" is not in namespace "default"'),
    case("no-template", pool(), 'SandboxTemplate "template" is not in namespace'),
    case("pool-with-no-template", claim(), 'SandboxTemplate of pool "pool"', pool()),
    *(case(f"misspelt-{key}", sandbox(annotations={key: "1"}), f"did you mean {meant}?")
      for key, meant in [
          ("agents.x-k8s.io/extendBy", keys.EXTEND_BY),
          ("agents.k8s.io/extend-by", keys.EXTEND_BY),
          ("extend-by", keys.EXTEND_BY),
          ("sandkeeper.io/no-ttl-apply", keys.NO_TTL),
          ("sandkeeper.io/last_activity", keys.LAST_ACTIVITY),
          ("sandkeeper.io/empty-volumes", keys.EMPTY_VOLUME),
      ]),
    case("empty-volume-on-a-claim", claim(annotations={keys.EMPTY_VOLUME: "data"}),
         "only as an annotation of a Sandbox", *POOL),
    case("empty-volume-by-its-pvc",
         sandbox(annotations={keys.EMPTY_VOLUME: "data-sandbox"}, volumeClaimTemplates=[volume()]),
         "is not one of its volumes"),
    case("opt-out-as-label", sandbox(labels={keys.NO_TTL: "true"}), "does nothing here"),
    case("extend-in-a-manifest", extended("1H"), "extends again each time"),
    case("audit", sandbox(ttl={"seconds": 2}), "once it is enforced",
         policy(mode="Audit", ttl={"maxSeconds": 1})),
    case("opt-out-under-maximum", sandbox(annotations={keys.NO_TTL: "True"}), "nothing opts out",
         CAMPUS),
    case("short-rule", ruled(rule(2 * HOUR - 1), activityProbe=SCRIPT), "under twice the probe"),
    case("policy-with-no-probe", policy(activityRules=[rule()]), "skip Sandboxes that have no"),
    case("no-selector", policy(ttl={"maxSeconds": 1}, match={"matchNamespace": {}}), "everything"),
    case("empty-policy", policy(), "does nothing"),
    case("port-name", probed(http={"port": "web"}), "not the name of a container port"),
    case("container-name", probed(podExec={"script": "#!", "container": "x"}), "not a container"),
    case("token-variable", probed(jupyter={"tokenEnv": "s3cret"}), "tokenEnv: is not the name"),
    case("claim", claim("3d"), "cannot name a Service", pool(), template(service=True)),
    case("unused-surge", pool(updateStrategy={"maxSurge": 1}), "is ignored", template()),
    case("size", pool(replicas=100000), "check the number", template()),
    case("env", claim(env=[{"name": "A", "value": "b"}]), "EnvVarsInjectionRejected", *POOL),
    case("volumes", claim(volumeClaimTemplates=[volume()]), "VolumeClaimTemplatesError", *POOL),
]

CLEAN = [
    *(case(f"ttl-{start}", sandbox(ttl={"seconds": 315360000, "startPolicy": start}), None)
      for start in ("onCreate", "onReady", "onEnable", "never", "disable")),
    case("offset", sandbox(ttl={"shutdownAt": "2027-01-04T14:00:01.5+02:00"}), None),
    *(case(f"opt-out-{text}", sandbox(annotations={keys.NO_TTL: text}), None)
      for text in ("true", "True", "false")),
    case("at-maximum", sandbox(ttl={"seconds": 86400}), None, CAMPUS),
    case("deadline-at-maximum", claim(ttl={"shutdownAt": later(86400)}), None, CAMPUS, *POOL),
    case("other-namespace", sandbox(ttl={"seconds": 2}), None,
         policy(only="other", ttl={"maxSeconds": 1})),
    case("other-pods", sandbox(ttl={"seconds": 2}), None, policy(match=GPU, ttl={"maxSeconds": 1})),
    case("probe-from-policy", ruled(rule(), activityProbe=None), None,
         policy(activityProbe=SCRIPT)),
    case("exemption-alone", sandbox(activityRules=[{"effect": {"pauseSandbox": False}}]), None),
    case("twice-the-interval", ruled(rule(match=GPU), rule(), activityProbe=SCRIPT), None),
    case("heartbeat-has-no-interval", ruled(rule(16)), None),
    case("no-service", sandbox("3b." + "a" * 70), None),
    case("longest-service", sandbox("a" * 63, service=True), None),
    case("long-pool", pool("a" * 63), None, template(service=True)),
    case("foreign-annotation", sandbox(annotations={"example.com/extend": "1"}), None),
    case("most-volumes", sandbox(volumeClaimTemplates=volumes(128)), None),
    case("recreate", template(failedPodPolicy="Recreate", spreadMembers=True), None),
    case("grace", pool(readinessGracePeriodSeconds=61), None, SLOW),
    case("expiry-keeps-a-sandboxs-volumes",
         sandbox(shutdownTime=later(9), volumeClaimTemplates=[volume()]), None),
    case("ttl-keeps-volumes", sandbox(ttl={"seconds": 5}, volumeClaimTemplates=[volume()]), None),
    case("ttl-keeps-the-templates-volumes", claim(ttl={"seconds": 5}), None,
         pool(), template(volumeClaimTemplates=[volume()])),
    case("rule-keeps-volumes", ruled(rule(deleteSandbox=True), volumeClaimTemplates=[volume()]),
         None),
    case("policy-keeps-volumes", sandbox(volumeClaimTemplates=[volume()]), None, CAMPUS),
    case("volumes-deleted-on-purpose",
         template(ttl={"seconds": 5}, volumeClaimTemplates=[volume()], keepVolumesSeconds=0), None),
    case("expiry-with-kept-volumes", claim(lifecycle={"shutdownTime": later(9)}), None,
         pool(), template(volumeClaimTemplates=[volume()], keepVolumesSeconds=5)),
    case("keeps-nothing", sandbox(keepVolumesSeconds=0), None),
    case("empty-volume",
         sandbox(annotations={keys.EMPTY_VOLUME: "data"}, volumeClaimTemplates=[volume()]), None),
    case("paused-claim", claim(operatingMode="Suspended"), None, *POOL),
    case("may-be-disrupted",
         claim(additionalPodMetadata={"annotations": {keys.DO_NOT_DISRUPT: "false"}}), None, *POOL),
    case("job", claim(lifecycle=AFTER_FINISH), None,
         pool(), template(podTemplate=pod_template(restartPolicy="Never"))),
    case("finish-beside-a-ttl", claim(lifecycle=AFTER_FINISH, ttl={"seconds": 5}), None, *POOL),
]
# fmt: on


@pytest.mark.parametrize(("obj", "others", "expected"), REFUSED)
def test_one_mistake_gives_one_fault(obj, others, expected):
    [line] = lines(judge(obj, *others).faults)

    assert expected in line


@pytest.mark.parametrize(("obj", "others", "expected"), WARNED)
def test_what_is_probably_unmeant_gives_one_warning(obj, others, expected):
    verdict = judge(obj, *others)

    [line] = lines(verdict.warnings)
    assert expected in line
    assert verdict.faults == []


@pytest.mark.parametrize(("obj", "others", "expected"), CLEAN)
def test_sound_objects_pass_in_silence(obj, others, expected):
    verdict = judge(obj, *others)

    assert lines(verdict.faults + verdict.warnings) == []


def test_faults_of_type_and_of_meaning_are_listed_together():
    obj = sandbox(
        "3d",
        service=True,
        ttl={"seconds": 172800, "startPolicy": "OnReady"},
        activityProbe={"podExec": {"script": "true", "timeoutSeconds": "1m"}},
    )

    assert sorted(fields(judge(obj, CAMPUS).faults)) == [
        "metadata.name",
        "spec.activityProbe.podExec.script",
        "spec.activityProbe.podExec.timeoutSeconds",
        "spec.ttl.seconds",
        "spec.ttl.startPolicy",
    ]


def test_many_warnings_fit_with_the_most_important_first():
    misspelt = {f"{keys.SANDKEEPER}key-{number}": "" for number in range(80)}
    ends = {"shutdownTime": later(9), "shutdownPolicy": "Delete"}
    obj = sandbox(annotations=misspelt, volumeClaimTemplates=[volume()], **ends)

    shown = warning_lines(judge(obj))

    assert shown[0] == "not checked: the fields of pod specs"
    assert "will delete the volumes" in shown[1]
    assert shown[-1] == f"and {82 - len(shown) + 1} more"
    assert sum(map(len, shown)) < 4096
