"""What values become, and which are refused."""

import re

import pytest

from sandkeeper.dev import binaries
from sandkeeper.paths import CHART
from tests.chart.rendering import (
    EVERYTHING,
    everything,
    of_kind,
    one,
    pod_spec,
    pool_values,
    refusal,
    render,
    template,
)
from tests.support.tools import Tool

TEMPLATE = "template: {podTemplate: {spec: {containers: [{name: main, image: app}]}}}"


def pool(spec=None, **fields):
    return {"pools": {"p": pool_values(spec, **fields)}}


def with_template(**fields):
    return pool(template=pool_values()["template"] | fields)


@pytest.mark.parametrize("major", [3, 4])
def test_strict_lint_is_clean(major):
    lint = Tool(binaries.helm(major), "lint", "--strict", CHART)

    for flags in ([], [f"--values={EVERYTHING}"]):
        assert "0 chart(s) failed" in lint(*flags).stdout


def test_helm_3_and_4_render_the_same_objects():
    old, new = (sorted(map(str, render(everything(), major=major))) for major in (3, 4))

    assert old == new


@pytest.mark.parametrize(("version", "accepted"), [("1.30.9", False), ("1.31.2-gke.1", True)])
def test_the_oldest_kubernetes(version, accepted):
    assert (template({}, f"--kube-version={version}", check=False).returncode == 0) == accepted


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"nodePlaceHolder": {}}, "'nodePlaceHolder' not allowed"),
        ({"controller": {"replica": 1}}, "'replica' not allowed"),
        ({"controller": {"replicas": None}}, "missing property 'replicas'"),
        ({"tolerations": [{"efect": "NoSchedule"}]}, "'efect' not allowed"),
        ("image: {tag: 1.10}", "/image/tag': got number, want string"),
        ('operator: {enabled: "false"}', "/operator/enabled': got string"),
        (pool(replicas=-1), "/pools/p/replicas"),
        (pool(updateStrategy={"type": "Rolling"}), "/pools/p/updateStrategy/type"),
        (pool({"nodeSelecter": {}}), "'nodeSelecter' not allowed"),
        (pool({"container": {"env": [{"name": "PORT", "value": 80}]}}), "/env/0/value"),
        (pool({"container": {"resources": {"limits": {"memory": "2GB"}}}}), "/limits/memory"),
        (with_template(ttl={"seconds": "30m"}), "/ttl/seconds"),
        (with_template(ttl={"shutdownAt": "2030-01-01T00:00:00Z"}), "'shutdownAt' not allowed"),
        ({"policies": {"p": {"ttl": {"maxSecond": 1}}}}, "'maxSecond' not allowed"),
        ({"pools": {"Python": pool_values()}}, "'Python' does not match"),
        (f"pools: {{on: {{{TEMPLATE}}}}}", "pools.true: YAML reads on"),
        (f"pools: {{3.10: {{{TEMPLATE}}}}}", "pools.3.1: YAML reads"),
        (pool(namespace="b") | {"operator": {"watchNamespaces": ["a"]}}, "pools.p.namespace"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_a_mistake_is_refused_by_name(values, named):
    assert named in refusal(values)


def test_large_integers_stay_integers():
    values = with_template(ttl={"seconds": 315360000})
    values["pools"]["p"] |= {"replicas": 1000000, "nodePlaceholder": {"replicas": 1000000}}
    values["policies"] = {"p": {"graceSeconds": 10000000}}
    values["controller"] = {"probeConcurrency": 1000000}
    lowest = -2000000000
    values["nodePlaceholder"] = {
        "priority": lowest,
        "autoscalerCutoff": lowest,
        "priorityClassName": "lowest",
    }

    text = template(values).stdout

    assert not re.search(r"\de\+\d", text)
    for line in ('"seconds": 315360000', '"graceSeconds": 10000000', "value: -2000000000"):
        assert line in text
    assert text.count("replicas: 1000000\n") == 2


@pytest.mark.parametrize("word", ["123", "on", "1e3", "null"])
def test_names_stay_strings(word):
    values = {
        "pools": {word: pool_values(namespace=word, nodePlaceholder={})},
        "policies": {word: {}},
        "operator": {"watchNamespaces": [word]},
    }

    text = template(values, release=word, namespace=word).stdout

    assert not re.search(rf"(: |- |\[){word}(\n|]|}})", text)
    made = one(render(values, release=word, namespace=word), "SandboxWarmPool", word)
    assert made["metadata"]["namespace"] == made["spec"]["sandboxTemplateRef"]["name"] == word


def test_text_is_never_templated_or_changed():
    text = '#!/bin/sh\n---\necho "{{ .Release.Name }}: é" \\\n  # kind: Secret \n\tend\n'
    values = with_template(activityProbe={"podExec": {"script": text}})
    values["controller"] = {
        "extraArgs": [text],
        "podAnnotations": {"note": text},
        "extraEnv": [{"name": "NOTE", "value": text}],
    }

    objects = render(values)

    assert one(objects, "SandboxTemplate", "p")["spec"] == values["pools"]["p"]["template"]
    pod = one(objects, "Deployment", "sandkeeper-controller")["spec"]["template"]
    (container,) = pod["spec"]["containers"]
    assert pod["metadata"]["annotations"]["note"] == text
    assert container["args"][-1] == container["env"][0]["value"] == text


def test_a_pool_renders_replicas_unless_they_are_null():
    pools = {"zero": {"replicas": 0}, "null-size": {"replicas": None}, "absent": {}}
    values = {"pools": {key: pool_values(**fields) for key, fields in pools.items()}}

    found = of_kind(render(values), "SandboxWarmPool")

    sizes = {each["metadata"]["name"]: each["spec"].get("replicas", "none") for each in found}
    assert sizes == {"zero": 0, "null-size": "none", "absent": "none"}


def test_null_removes_a_pool_or_policy():
    values = everything() | {"pools": {"python": None}, "policies": {"ceiling": None}}

    assert not of_kind(render(values), "SandboxWarmPool", "SandboxPolicy", "DaemonSet")


def test_blank_lists_and_maps_count_as_empty():
    blank = "pools:\npolicies:\nnodeSelector:\ntolerations:\nimagePullSecrets:\n"
    blank += "prePuller: {enabled: true}\noperator: {watchNamespaces: }\ncontroller: {extraArgs: }"

    assert render(blank) == render()


def test_pools_inherit_placement_unless_they_have_their_own():
    values = everything()
    values["pools"]["gpu"] = pool_values({"nodeSelector": {"gpu": "yes"}})

    objects = render(values)

    python, gpu = (
        one(objects, "SandboxTemplate", name)["spec"]["podTemplate"]["spec"]
        for name in ("python", "gpu")
    )
    assert python["nodeSelector"] == values["nodeSelector"]
    assert gpu["nodeSelector"] == {"gpu": "yes"}
    assert python["tolerations"] == gpu["tolerations"] == values["tolerations"]
    assert "nodeSelector" not in pod_spec(objects, "sandkeeper-controller")


def test_a_release_without_the_operator_has_only_pools_policies_and_balloons():
    objects = render(everything() | {"operator": {"enabled": False}, "gateway": {}})

    components = {obj["metadata"]["labels"]["app.kubernetes.io/component"] for obj in objects}
    assert components == {"pool", "policy", "placeholder", "pre-puller"}


DIGEST = "sha256:" + "0123456789abcdef" * 4


@pytest.mark.parametrize(
    ("image", "reference"),
    [
        ({"repository": "localhost:5000/a", "tag": "1.10"}, "localhost:5000/a:1.10"),
        ({"digest": DIGEST}, f"sandkeeper@{DIGEST}"),
        ({"tag": "1", "digest": DIGEST}, f"sandkeeper:1@{DIGEST}"),
        ({"tag": f"1@{DIGEST}"}, f"sandkeeper:1@{DIGEST}"),
        ({"repository": "a@sha256", "tag": DIGEST.removeprefix("sha256:")}, f"a@{DIGEST}"),
    ],
)
def test_an_image_is_named_as_the_values_name_it(image, reference):
    spec = pod_spec(render({"image": image}), "sandkeeper-webhook")

    assert spec["containers"][0]["image"] == reference


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"image": {"repository": "example.com/a:1"}}, "put that in image.tag"),
        ({"image": {"repository": f"a@{DIGEST}"}}, "or image.digest"),
        ({"image": {"tag": DIGEST}}, "put the digest in image.digest"),
        ({"nodePlaceholder": {"enabled": True, "image": {"tag": ""}}}, "image.tag: it is empty"),
    ],
)
def test_an_image_that_no_node_could_pull_is_refused(values, named):
    assert named in refusal(values)


@pytest.mark.parametrize("major", [3, 4])
def test_awkward_text_arrives_unchanged_wherever_it_stands(major):
    texts = ["end\n\n", "\n  start", " a \n \n", "a\r\nb", "no", "1_000", "0o7", "~", "'\"", "😀"]
    texts += ["a  b " * 40, "a\n---\nb\n", "<no value>"]
    pools = {}
    for index, text in enumerate(texts):
        # workingDir is the last key of the rendered object, where Helm trims blank lines.
        spec = {"container": {"args": [text], "workingDir": text}}
        pools[f"p{index}"] = pool_values(spec, annotations={"z": text})

    objects = render({"pools": pools}, major=major)

    for key, given in pools.items():
        made = one(objects, "SandboxTemplate", key)
        assert made["spec"] == given["template"]
        assert made["metadata"]["annotations"]["z"] == given["annotations"]["z"]


def test_the_fields_of_agent_sandbox_1_0_reach_the_pool_and_its_template():
    objects = render(everything())

    assert one(objects, "SandboxWarmPool", "python")["spec"]["readinessGracePeriodSeconds"] == 600
    spec = one(objects, "SandboxTemplate", "python")["spec"]
    assert (spec["failedPodPolicy"], spec["spreadMembers"]) == ("Recreate", False)
    assert "/readinessGracePeriodSeconds" in refusal(pool(readinessGracePeriodSeconds=29))


def test_a_schedule_reaches_the_pool():
    given = everything()["pools"]["python"]["schedule"]

    assert one(render(everything()), "SandboxWarmPool", "python")["spec"]["schedule"] == given
    assert "'zone' not allowed" in refusal(pool(schedule=[given[0] | {"zone": "UTC"}]))


def test_pools_roll_their_members_unless_they_name_another_strategy():
    given = {"null": None, "surge": {"maxSurge": 3}, "stay": {"type": "OnReplenish"}}
    pools = {key: pool_values(updateStrategy=strategy) for key, strategy in given.items()}

    found = of_kind(render({"pools": pools | {"absent": pool_values()}}), "SandboxWarmPool")

    assert {each["metadata"]["name"]: each["spec"].get("updateStrategy") for each in found} == {
        "absent": {"type": "RollingUpdate"},
        "null": {"type": "RollingUpdate"},
        "surge": {"type": "RollingUpdate", "maxSurge": 3},
        "stay": {"type": "OnReplenish"},
    }
