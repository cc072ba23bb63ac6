"""What a person sees."""

import json

import pytest

from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies import keys
from sandkeeper.policies.objects import annotations, dig
from sandkeeper.policies.times import parse_time
from tests.support.builders import claim, pod_template, policy, pool, sandbox, template, volume

APPLY = ("apply", "-f", "-")


def refusal(done):
    """The lines of a refusal by the webhook."""
    assert done.returncode == 1, done.stdout
    return done.stderr.partition("denied the request: \n")[2].splitlines()


@pytest.mark.parametrize("flags", [(), ("--dry-run=server",)])
def test_every_fault_is_listed_at_once(api, kubectl, flags):
    api.create(policy("campus", only=api.namespace, ttl={"maxSeconds": 86400}))
    container = {"imagePullPolcy": "Always", "volumeMounts": [{"name": "x", "mountPath": "/x"}]}
    obj = sandbox(
        ttl={"seconds": 172800, "startPolicy": "OnCreate"},
        activityProbe={"heartbeat": {}, "probeIntervalSeconds": "30m"},
        podTemplate=pod_template(container=container),
        volumeClaimTemplates=[volume() | {"spec": {"accessModes": ["ReadWriteOnce"]}}],
    )

    lines = refusal(kubectl(*APPLY, *flags, stdin=obj, check=False))

    assert sorted(lines) == [
        'spec.activityProbe.probeIntervalSeconds: "30m" is not a whole number; '
        "write 1800, in seconds and without quotes",
        "spec.podTemplate.spec.containers[0].imagePullPolcy: is not a field; "
        "see kubectl explain pod.spec",
        'spec.podTemplate.spec.containers[0].volumeMounts[0].name: Not found: "x"',
        'spec.ttl.seconds: 172800 is over the 86400 that policy "campus" allows; '
        "set it to 86400 or less",
        'spec.ttl.startPolicy: "OnCreate" is not one of onCreate, onReady, onEnable, never, '
        "disable; write onCreate",
        "spec.volumeClaimTemplates[0].spec.resources[storage]: Required value",
    ]
    assert api.list("Sandbox") == []


def test_what_people_type_is_refused_with_its_cause(kubectl):
    head = "apiVersion: extensions.agents.x-k8s.io/v1beta1\nkind: SandboxClaim\n"
    typed = {
        "ttl: {shutdownAt: 2037-01-04T18:00:00}": '"2037-01-04T18:00:00" has no time zone',
        "ttl: {shutdownAt: 2037-01-04}": '"2037-01-04" is not an RFC 3339 time',
        "ttl: {seconds: 1:30}": '"1:30" is not a whole number',
        "ttl: {seconds: 0}": "0 is out of range",
        "ttl: 1h": '"1h" is not an object',
        "ttl: {seconds: 5, startPolicy: off}": "false is not one of onCreate",
        "readyTimeoutSeconds: 2m": "write 120",
        "ttl: {second: 5}": 'unknown field "spec.ttl.second"',
    }
    manifests = "---\n".join(
        f"{head}metadata: {{name: c{index}}}\nspec:\n  warmPoolRef: {{name: p}}\n  {field}\n"
        for index, field in enumerate(typed)
    )

    done = kubectl(*APPLY, stdin=manifests, check=False)

    assert [cause for cause in typed.values() if cause not in done.stderr] == []
    assert done.stdout == ""


def test_a_dry_run_shows_defaults_and_warnings_and_stores_nothing(api, kubectl):
    obj = claim(ttl={"seconds": 60}, annotations={"agents.x-k8s.io/extendBy": "1h"})

    done = kubectl(*APPLY, "--dry-run=server", "-ojson", stdin=obj)

    assert json.loads(done.stdout)["spec"]["ttl"] == {"seconds": 60, "startPolicy": "onCreate"}
    assert done.stderr.splitlines() == [
        'Warning: metadata.annotations["agents.x-k8s.io/extendBy"]: is not known, so it does '
        "nothing; did you mean agents.x-k8s.io/extend-by?",
        'Warning: spec.warmPoolRef.name: SandboxWarmPool "pool" is not in namespace '
        f'"{api.namespace}"; create it or correct the name',
    ]
    assert api.list("SandboxClaim") == []


def test_a_misspelt_annotation_on_a_plain_claim_gets_its_warning(api, kubectl):
    api.create(claim())

    done = kubectl("annotate", "sandboxclaim", "claim", "agents.k8s.io/no-ttl-apply=true")

    assert f"did you mean {keys.NO_TTL}?" in done.stderr


def test_an_extension_in_capitals_works_and_one_too_many_names_the_policy(api, kubectl):
    api.create(policy("campus", only=api.namespace, ttl={"maxSeconds": 7200}))
    created = api.create(sandbox(ttl={"seconds": 3600}))["metadata"]["creationTimestamp"]
    annotate = ("annotate", "sandbox", "sandbox")

    kubectl(*annotate, f"{keys.EXTEND_BY}=1H")
    extended = api.wait("Sandbox", "sandbox", lambda obj: keys.EXTEND_BY not in annotations(obj))

    assert parse_time(extended["spec"]["ttl"]["shutdownAt"]) == parse_time(created) + 7200
    [line] = refusal(kubectl(*annotate, f"{keys.EXTEND_BY}=1s", check=False))
    assert 'is past the 7200 seconds that policy "campus" allows' in line
    edit = ("patch", "sandbox", "sandbox", "--type=merge", '-p={"spec":{"ttl":{"seconds":5}}}')
    [line] = refusal(kubectl(*edit, check=False))
    assert "remove spec.ttl.shutdownAt in the same edit" in line


def test_an_opt_out_in_capitals_stops_the_timer(api, kubectl):
    api.create(sandbox(ttl={"seconds": 3600}))
    api.wait("Sandbox", "sandbox", lambda obj: dig(obj, "status", "expiryTime"))

    kubectl("annotate", "sandbox", "sandbox", f"{keys.NO_TTL}=True")

    assert api.wait("Sandbox", "sandbox", lambda obj: "expiryTime" not in obj["status"])


def test_kubernetes_own_words_on_the_pod_are_passed_on(api, kubectl):
    labels = {"pod-security.kubernetes.io/warn": "baseline"}
    api.patch("Namespace", api.namespace, {"metadata": {"labels": labels}})
    mount = {"volumeMounts": [{"name": "data", "mountPath": "/data"}]}
    mounting = pod_template(container=mount)
    objects = [
        template("own-volume", podTemplate=mounting, volumeClaimTemplates=[volume()]),
        template("claims-volume", podTemplate=mounting, volumeClaimTemplatesPolicy="Allowed"),
        template("number", podTemplate=pod_template(nodeSelector={"gpus": 2})),
        template("quantity", podTemplate=pod_template(overhead={"memory": "1GB"})),
        template("host", podTemplate=pod_template(hostPID=True)),
    ]

    done = kubectl(*APPLY, stdin=objects, check=False)

    stored = {each["metadata"]["name"] for each in api.list("SandboxTemplate")}
    assert stored == {"own-volume", "claims-volume", "host"}
    assert "only a claim that brings this volume can start" in done.stderr
    assert "spec.podTemplate.spec.nodeSelector: has a JSON number where string" in done.stderr
    assert "spec.podTemplate.spec: has a bad quantity" in done.stderr
    assert 'Warning: spec.podTemplate.spec: would violate PodSecurity "baseline' in done.stderr


def test_a_dry_run_that_says_nothing_of_the_pod_admits_with_a_warning(api, kubectl):
    quota = {"metadata": {"name": "none"}, "spec": {"hard": {"count/podtemplates": "0"}}}
    api.create({"apiVersion": "v1", "kind": "ResourceQuota", **quota})
    api.wait("ResourceQuota", "none", lambda obj: dig(obj, "status", "used"))

    done = kubectl(*APPLY, stdin=template())

    assert "Warning: not checked: the pod spec" in done.stderr


def test_setting_pod_exec_needs_the_right_to_exec(api, kubectl):
    author = ("--as=author", "--as-group=authors")

    def grant(name, resource):
        kubectl("create", "role", name, "--verb=create", f"--resource={resource}")
        kubectl("create", "rolebinding", name, f"--role={name}", "--group=authors")
        kind, _, subresource = resource.partition("/")
        ask = ("auth", "can-i", "create", kind, f"--subresource={subresource}", *author)
        wait_for(lambda: kubectl(*ask, check=False).returncode == 0, "the right to take effect")

    probed = template(activityProbe={"podExec": {"script": "#!/bin/sh"}})
    create = ("create", "-f", "-", *author)
    grant("templates", "sandboxtemplates")

    [line] = refusal(kubectl(*create, stdin=probed, check=False))
    assert f'user "author" may not exec in namespace "{api.namespace}"' in line

    grant("exec", "pods/exec")
    kubectl(*create, stdin=probed)


@pytest.mark.parametrize("flags", [(), ("--server-side",)])
def test_applying_again_or_replacing_changes_nothing(api, kubectl, flags):
    rules = [{"config": {"secondsSinceActive": 7200}, "effect": {"pauseSandbox": True}}]
    activity = {"activityProbe": {"jupyter": {}}, "activityRules": rules}
    objects = [
        template(ttl={"seconds": 3600}, **activity),
        claim(pool="absent", ttl={"seconds": 3600, "startPolicy": "onEnable"}),
    ]

    def state():
        found = [api.get(obj["kind"], obj["metadata"]["name"]) for obj in objects]
        stamps = [annotations(obj).get(keys.TTL_ENABLED_AT) for obj in found]
        return [(obj["spec"], obj["metadata"]["generation"]) for obj in found], stamps

    kubectl(*APPLY, *flags, stdin=objects)
    first = state()
    kubectl(*APPLY, *flags, stdin=objects)
    kubectl(*APPLY, *flags, "--dry-run=server", stdin=objects)
    assert state() == first
    for obj in objects:
        replace(api, obj)

    assert state() == first
    assert api.get("SandboxTemplate", "template")["spec"]["activityRules"] == rules
    assert first[1][1] is not None


def replace(api, obj):
    """As `kubectl replace`, which fails if the controller writes between its read and its write."""
    api.patch(
        obj["kind"],
        obj["metadata"]["name"],
        [
            {"op": "replace", "path": "/spec", "value": obj["spec"]},
            {"op": "add", "path": "/metadata/annotations", "value": {}},
        ],
    )


@pytest.mark.parametrize("flags", [(), ("--server-side",)])
def test_defaults_leave_with_the_block_that_they_were_added_to(api, kubectl, flags):
    kubectl(*APPLY, *flags, stdin=template(ttl={"seconds": 5}, activityProbe={"jupyter": {}}))

    kubectl(*APPLY, *flags, stdin=template(activityProbe={"http": {"port": 80}}))

    spec = api.get("SandboxTemplate", "template")["spec"]
    assert "ttl" not in spec
    assert spec["activityProbe"].keys() == {"http", "probeIntervalSeconds"}


def test_objects_may_come_in_any_order(api, kubectl):
    done = kubectl(*APPLY, stdin=[claim(ttl={"seconds": 3600}), pool(), template()])

    assert done.stderr.count("create it or correct the name") == 2
    assert api.wait_ready("SandboxClaim", "claim")
