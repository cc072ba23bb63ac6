"""A claim's pod metadata, variables and volumes. tests/policies has the full tables."""

import pytest

from sandkeeper.dev.operator import NAMESPACE
from sandkeeper.policies.objects import annotations, labels, name
from sandkeeper.policies.size import MAX_VALUES
from tests.core.steps import SAFE_TO_EVICT, A, edit, launch_type, members, owned_by, said
from tests.support.builders import claim, pod_template, pool, volume
from tests.support.objects import is_true, readiness
from tests.support.roles import tenant

TEAM = "sandbox.users.io/team"


def test_additional_metadata_reaches_the_pod_and_follows_edits(api):
    api.warm_pool(podTemplate=pod_template(labels={"sandbox.users.io/tier": "free"}))
    extra = {"labels": {TEAM: "a", "sandbox.users.io/tier": "free"}}
    extra["annotations"] = {"example.com/note": "x", SAFE_TO_EVICT: "false"}

    bound = api.claim(additionalPodMetadata=extra)

    pod = api.get("Pod", name(bound))
    assert launch_type(bound) == "warm"
    assert extra["labels"].items() <= labels(pod).items()
    assert extra["annotations"].items() <= annotations(pod).items()

    edit(api, "SandboxClaim", "claim", additionalPodMetadata={"labels": {TEAM: "b"}})
    api.wait("Pod", name(bound), lambda found: labels(found)[TEAM] == "b")
    edit(api, "SandboxClaim", "claim", additionalPodMetadata=None)
    bare = api.wait("Pod", name(bound), lambda found: TEAM not in labels(found))
    assert not annotations(bare).keys() & extra["annotations"].keys()
    assert labels(bare)["sandbox.users.io/tier"] == "free"


def test_a_bad_edit_is_reported_and_keeps_the_sandbox(api):
    api.warm_pool()
    bound = api.claim()

    edit(api.unchecked, "SandboxClaim", "claim", additionalPodMetadata={"labels": {"app": "x"}})

    refused = api.wait_reason("SandboxClaim", "claim", "InvalidMetadata")
    assert refused["status"]["sandbox"]["name"] == name(bound)
    assert "app" not in labels(api.get("Pod", name(bound)))
    edit(api, "SandboxClaim", "claim", additionalPodMetadata=None)
    api.wait_ready("SandboxClaim", "claim")


def test_variables_force_a_cold_start_and_reach_their_containers(api):
    given = pod_template(
        container={"env": [{"name": "A", "value": "old"}, {"name": "B", "value": "kept"}]},
        initContainers=[{"name": "setup", "image": "setup"}],
    )
    api.warm_pool(podTemplate=given, envVarsInjectionPolicy="Overrides")
    pooled = members(api)
    env = [{"name": "A", "value": "new"}, {"name": "C", "value": "1", "containerName": "setup"}]

    assert launch_type(api.claim(env=env)) == "cold"

    spec = api.get("Pod", "claim")["spec"]
    assert spec["containers"][0]["env"] == [env[0], {"name": "B", "value": "kept"}]
    assert spec["initContainers"][0]["env"] == [{"name": "C", "value": "1"}]
    assert members(api) == pooled


def test_volumes_force_a_cold_start_and_join_the_templates(api):
    api.warm_pool(volumeClaimTemplates=[volume("home")], volumeClaimTemplatesPolicy="Allowed")

    assert launch_type(api.claim(volumeClaimTemplates=[volume("data")])) == "cold"

    mounted = api.get("Pod", "claim")["spec"]["volumes"]
    assert [v["persistentVolumeClaim"]["claimName"] for v in mounted] == [
        "home-claim",
        "data-claim",
    ]


def test_a_refused_claim_says_why_and_takes_no_member(api):
    api.warm_pool(podTemplate=pod_template(labels={TEAM: "fixed"}))
    pooled = members(api)
    cases = {
        "InvalidMetadata": (
            {"additionalPodMetadata": {"labels": {"app": "x"}}},
            'invalid additionalPodMetadata: failed to validate label "app": ',
        ),
        "InvalidConfiguration": (
            {"additionalPodMetadata": {"labels": {TEAM: "other"}}},
            f'spec.additionalPodMetadata.labels: the template sets "{TEAM}" to another value',
        ),
        "EnvVarsInjectionRejected": (
            {"env": [{"name": "A", "value": "1"}]},
            "environment variable injection rejected: "
            "environment variable injection is not allowed by the template policy",
        ),
        "VolumeClaimTemplatesError": (
            {"volumeClaimTemplates": [volume()]},
            "failed to merge volume claim templates: "
            "volume claim templates are disallowed by the template",
        ),
    }

    for reason, (fields, message) in cases.items():
        made = api.unchecked.create(claim(reason.lower(), **fields))
        assert said(api.wait_reason("SandboxClaim", name(made), reason))[2].startswith(message)
        assert owned_by(api, made) == []

    assert [name(api.claim())] == pooled


def test_the_size_limit_refuses_a_new_claim_and_spares_a_bound_one(api):
    api.warm_pool(replicas=0, envVarsInjectionPolicy="Allowed")
    user = tenant(api)
    wide = {"annotations": {f"{n:x}": "" for n in range(MAX_VALUES + 1)}}
    env = [{"name": f"V{n}", "value": ""} for n in range(20_000)]

    for each, fields in {"notes": {"additionalPodMetadata": wide}, "env": {"env": env}}.items():
        made = user.create(claim(each, **fields))
        message = said(user.wait_reason("SandboxClaim", each, "InvalidConfiguration"))[2]
        assert message.endswith("labels and annotations included; move bulk data to a ConfigMap")
        assert owned_by(api, made) == []

    user.create(claim())
    user.wait_ready("SandboxClaim", "claim")
    edit(user, "SandboxClaim", "claim", additionalPodMetadata=wide)
    assert "edits to it are not applied" in api.wait_event("claim", "MetadataTooLarge")["message"]
    assert is_true(user.wait("SandboxClaim", "claim", readiness), "Ready")
    assert annotations(api.get("Pod", "claim")).keys().isdisjoint(wide["annotations"])


def test_a_claim_cannot_give_its_pod_another_network(api):
    api.warm_pool(replicas=0)
    user, second = tenant(api), {"annotations": {"k8s.v1.cni.cncf.io/networks": "inside"}}
    user.create(claim("bound"))
    user.wait_ready("SandboxClaim", "bound")

    user.create(claim("new", additionalPodMetadata=second))
    edit(user, "SandboxClaim", "bound", additionalPodMetadata=second)

    for each in ("new", "bound"):
        refused = user.wait_reason("SandboxClaim", each, "InvalidMetadata")
        assert "changes the pod's network" in said(refused)[2]
    assert "inside" not in str(api.list("Sandbox"))


def test_a_reference_that_is_no_name_is_refused_without_a_request(api, proxy):
    user, texts = tenant(api), ["", "..", "a/b", "a?watch=1", "A", "a" * 254]
    api.unchecked.create(pool(template="..", updateStrategy={"type": "Recreate"}))
    cases = [(claim(f"c{n}", pool=text), "spec.warmPoolRef.name") for n, text in enumerate(texts)]
    cases += [(claim("hinted", annotations={A + "sandbox-name": "../x"}), 'sandbox-name"]')]
    cases += [(claim("sound"), 'SandboxWarmPool "pool": spec.sandboxTemplateRef.name')]

    for made, field in cases:
        refused = user.wait_reason("SandboxClaim", name(user.create(made)), "InvalidConfiguration")
        assert f"{field}: " in said(refused)[2]
        assert "is not a name; use up to 253" in said(refused)[2]

    api.wait_reason("SandboxWarmPool", "pool", "InvalidConfiguration", "Degraded")
    reads = proxy.requests(verb=("get", "list"), namespace=api.namespace)
    assert {read.name for read in reads} <= {"pool", "sound"}


def test_a_refusal_clears_when_the_template_allows_it(api):
    api.warm_pool(replicas=0)
    api.unchecked.create(claim(env=[{"name": "A", "value": "1"}]))
    api.wait_reason("SandboxClaim", "claim", "EnvVarsInjectionRejected")

    edit(api, "SandboxTemplate", "template", envVarsInjectionPolicy="Allowed")

    assert is_true(api.wait_ready("SandboxClaim", "claim"), "Ready")


@pytest.fixture
def own_label_domain(api):
    home = api.within(NAMESPACE)
    before = home.find("ConfigMap", "agent-sandbox-config")
    config = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "agent-sandbox-config"}}
    home.apply(config | {"data": {"allowed-label-domains": "example.com,\nexample.org"}})
    yield
    home.delete("ConfigMap", "agent-sandbox-config")
    if before:
        home.apply(config | {"data": before.get("data", {})})


def test_the_config_map_replaces_the_allowed_label_domains(api, controller, own_label_domain):
    controller.restart("--log-level=info")  # with a flag, it is started afresh after the test
    api.warm_pool(replicas=0)

    for each, key in {"ours": "team.example.org/a", "default": TEAM}.items():
        api.unchecked.create(claim(each, additionalPodMetadata={"labels": {key: "x"}}))

    api.wait_ready("SandboxClaim", "ours")
    refused = api.wait_reason("SandboxClaim", "default", "InvalidMetadata")
    assert "example.com or example.org" in said(refused)[2]
