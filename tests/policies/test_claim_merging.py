"""What a claim may add to its template."""

import pytest

from sandkeeper.policies.claims import inputs
from sandkeeper.policies.claims.inputs import DEFAULT_LABEL_DOMAINS
from sandkeeper.policies.conditions import Refusal
from sandkeeper.policies.kinds import Claim, Sandbox, view
from tests.support.builders import claim, template, volume


@pytest.mark.parametrize(
    ("part", "key", "value", "fault"),
    [
        ("labels", "sandbox.users.io/a", "b", None),
        ("labels", "team.sandbox.users.io/a", "", None),
        ("labels", "a", "b", "its prefix"),
        ("labels", "notsandbox.users.io/a", "b", "its prefix"),
        ("labels", "sandbox.users.io.example.com/a", "b", "its prefix"),
        ("labels", "sandbox.users.io/", "b", "a key is"),
        ("labels", "sandbox.users.io/a", "b" * 64, "not a label value"),
        ("labels", "sandbox.users.io/a", "b\n", "not a label value"),
        ("annotations", "plain", "any\ntext", None),
        ("annotations", "notk8s.io/a", "b", None),
        ("annotations", "cluster-autoscaler.kubernetes.io/safe-to-evict", "false", None),
        ("annotations", "kubernetes.io/a", "b", "reserved"),
        ("annotations", "X.K8S.io/a", "b", "reserved"),
        ("annotations", "extensions.agents.x-k8s.io/a", "b", "reserved"),
        ("annotations", "a b", "b", "a key is"),
    ],
)
def test_metadata(part, key, value, fault):
    asking = claim(additionalPodMetadata={part: {key: value}})

    faults = list(inputs.metadata_faults(view(asking), DEFAULT_LABEL_DOMAINS))

    assert [fault in detail for _, _, detail in faults] == ([True] if fault else [])


@pytest.mark.parametrize(
    ("setting", "domains"),
    [
        ("", DEFAULT_LABEL_DOMAINS),
        (" ,\n", DEFAULT_LABEL_DOMAINS),
        ("A.io,\nb.io", ("a.io", "b.io")),
    ],
)
def test_label_domains(setting, domains):
    assert inputs.label_domains(setting) == domains


def variable(name, value="new", **more):
    return {"name": name, "value": value, **more}


def inject(policy, *env):
    secret = {"name": "A", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}
    spec = {
        "containers": [
            {"name": "main", "env": [secret, variable("B", "old")]},
            {"name": "sourced", "envFrom": [{"secretRef": {"name": "s"}}]},
        ],
        "initContainers": [{"name": "init"}],
    }
    before = str(spec)
    result = inputs.with_env(
        spec, view(claim(env=env)), view(template(envVarsInjectionPolicy=policy))
    )
    assert str(spec) == before  # it belongs to the cache
    return {
        container["name"]: " ".join(
            f"{v['name']}={v.get('value')}" for v in container.get("env", ())
        )
        for container in result["containers"] + result["initContainers"]
    }


@pytest.mark.parametrize(
    ("policy", "given", "container", "expected"),
    [
        ("Allowed", variable("C"), "main", "A=None B=old C=new"),
        ("Allowed", variable("A", containerName="init"), "init", "A=new"),
        ("Overrides", variable("A"), "main", "A=new B=old"),
        ("Overrides", variable("C", ""), "main", "A=None B=old C="),
        ("Overrides", variable("A", containerName="sourced"), "sourced", "A=new"),
    ],
)
def test_a_variable_is_injected(policy, given, container, expected):
    assert inject(policy, given) == inject(policy) | {container: expected}


def test_the_last_of_two_overrides_wins_however_it_names_the_container():
    env = [variable("C", "1"), variable("B", "2", containerName="main"), variable("C", "3")]

    assert inject("Overrides", *env)["main"] == "A=None B=2 C=3"


class Counted(str):
    """A name that counts how often it is compared."""

    comparisons = 0
    __hash__ = str.__hash__

    def __eq__(self, other):
        Counted.comparisons += 1
        return str.__eq__(self, other)


@pytest.mark.parametrize("policy", ["Allowed", "Overrides"])
def test_each_variable_is_compared_with_few_others(policy):
    containers = [{"name": f"c{n}"} for n in range(500)]
    env = [variable(Counted(f"V{n}"), containerName=Counted("c499")) for n in range(500)]
    Counted.comparisons = 0

    spec = inputs.with_env(
        {"containers": containers},
        view(claim(env=env)),
        view(template(envVarsInjectionPolicy=policy)),
    )

    assert len(spec["containers"][-1]["env"]) == 500
    assert Counted.comparisons <= 5 * 500


@pytest.mark.parametrize(
    ("policy", "env", "reason", "text"),
    [
        (None, [variable("C")], "EnvVarsInjectionRejected", "not allowed by the template policy"),
        (
            "Allowed",
            [variable("C", containerName="sourced")],
            "EnvVarsInjectionRejected",
            'rejected: container "sourced" uses EnvFrom sources; ',
        ),
        ("Allowed", [variable("B")], "InvalidConfiguration", '"B" is already set'),
        ("Allowed", [variable("C")] * 2, "InvalidConfiguration", "spec.env[1]"),
        (
            "Overrides",
            [variable("C", containerName="x")],
            "InvalidConfiguration",
            "use one of: main, sourced, init",
        ),
    ],
)
def test_a_variable_is_refused(policy, env, reason, text):
    with pytest.raises(Refusal) as refused:
        inject(policy, *env)

    assert refused.value.reason == reason
    assert text in refused.value.message


def merge(policy, *names):
    given = template(
        volumeClaimTemplates=[volume("a"), volume("b")], volumeClaimTemplatesPolicy=policy
    )
    asking = claim(volumeClaimTemplates=[volume(name, "9Gi") for name in names])
    return inputs.merged_volumes(view(asking), view(given))


def test_volumes_are_appended_or_replaced_in_place():
    assert merge(None) == [volume("a"), volume("b")]
    assert merge("Allowed", "c") == [volume("a"), volume("b"), volume("c", "9Gi")]
    assert merge("Overrides", "c", "a") == [volume("a", "9Gi"), volume("b"), volume("c", "9Gi")]


@pytest.mark.parametrize(
    ("policy", "names", "text"),
    [
        (None, ["c"], "volume claim templates are disallowed by the template"),
        ("Allowed", ["a"], "overriding volume claim templates is forbidden by the template: "),
        ("Overrides", ["c", "c"], "claim: invalid volume claim templates: "),
        ("Overrides", [""], "claim: invalid volume claim templates: "),
    ],
)
def test_a_volume_is_refused(policy, names, text):
    with pytest.raises(Refusal, match=f"^failed to merge volume claim templates: {text}"):
        merge(policy, *names)


@pytest.mark.parametrize(
    ("domains", "has", "refused"),
    [
        pytest.param(DEFAULT_LABEL_DOMAINS, None, True, id="by-default"),
        pytest.param(("cni.cncf.io",), None, False, id="an-allowed-domain"),
        pytest.param(DEFAULT_LABEL_DOMAINS, "a", False, id="bound-with-it-already"),
        pytest.param(DEFAULT_LABEL_DOMAINS, "b", True, id="bound-with-another-value"),
    ],
)
def test_an_annotation_that_changes_the_pods_network(domains, has, refused):
    key = "k8s.v1.cni.cncf.io/networks"
    asking = {"spec": {"additionalPodMetadata": {"annotations": {key: "a"}}}}
    bound = has and {"spec": {"podTemplate": {"metadata": {"annotations": {key: has}}}}}

    assert any(inputs.metadata_faults(Claim(asking), domains, bound and Sandbox(bound))) is refused
