"""How values reach the controller: as flags, or through its ConfigMap."""

import pytest

from sandkeeper.cli.controller import parse
from sandkeeper.dev.values.schema import defaults
from tests.chart.rendering import of_kind, one, pod_spec, refusal, render


def flags(values):
    return pod_spec(render(values), "sandkeeper-controller")["containers"][0]["args"][1:]


@pytest.mark.parametrize(
    "changed",
    [
        {},
        {
            "clusterDomain": "example.org",
            "routerNamespace": "router",
            "maxRequestsInFlight": 64,
            "probeConcurrency": 1000000,
            "logLevel": "debug",
            "blockedCIDRs": ["240.0.0.0/4", "2001:db8::/32"],
            "sandboxEvents": False,
        },
    ],
    ids=["defaults", "changed"],
)
def test_the_controller_runs_with_what_the_values_say(changed):
    values = defaults()["controller"] | changed

    parsed = parse(flags({"controller": changed}))

    assert parsed.cluster_domain == values["clusterDomain"]
    assert parsed.router_namespace == values["routerNamespace"]
    assert parsed.max_in_flight == values["maxRequestsInFlight"]
    assert parsed.probe_concurrency == values["probeConcurrency"]
    assert parsed.log_level == values["logLevel"]
    assert list(parsed.blocked_cidrs) == values["blockedCIDRs"]
    assert parsed.no_sandbox_events is not values["sandboxEvents"]


def test_by_default_no_flag_hides_a_key_of_the_config_map():
    names = [flag.partition("=")[0] for flag in flags({})]

    assert names == ["--namespace", "--leader-election-namespace", "--runtime-image"]
    assert not of_kind(render(), "ConfigMap")


def test_a_key_that_only_agent_sandbox_uses_can_be_carried_over():
    objects = render({"controller": {"config": {"api-connections": 4}}})

    assert one(objects, "ConfigMap", "agent-sandbox-config")["data"] == {"api-connections": "4"}


def test_config_becomes_text_in_the_config_map_and_restarts_the_controller():
    config = {
        "kube-api-burst": 1000000,
        "kube-api-qps": 0.5,
        "disable-sandbox-events": True,
        "enable-warm-pool-eviction": False,
        "sandbox-warm-pool-max-refill-rate": 0,
        "sandbox-warm-pool-replenish-delay": "1m30s",
        "sandbox-concurrent-workers": None,
    }

    before = render({"controller": {"config": config}})
    after = render({"controller": {"config": config | {"kube-api-qps": 1}}})

    assert one(before, "ConfigMap", "agent-sandbox-config")["data"] == {
        "kube-api-burst": "1000000",
        "kube-api-qps": "0.5",
        "disable-sandbox-events": "true",
        "enable-warm-pool-eviction": "false",
        "sandbox-warm-pool-max-refill-rate": "0",
        "sandbox-warm-pool-replenish-delay": "1m30s",
    }
    old, new = (one(each, "Deployment", "sandkeeper-controller") for each in (before, after))
    assert old["spec"]["template"] != new["spec"]["template"]


@pytest.mark.parametrize(
    ("controller", "named"),
    [
        (
            {"sandboxEvents": False, "config": {"disable-sandbox-events": False}},
            "controller.sandboxEvents sets this too",
        ),
        (
            {"allowedLabelDomains": ["a.io"], "config": {"allowed-label-domains": "b.io"}},
            "controller.allowedLabelDomains sets this too",
        ),
        ({"config": {"kube-api-qbs": 5}}, "'kube-api-qbs'"),
        ({"config": {"log-level": "debug"}}, "'log-level'"),
        ({"blockedCIDRs": ["10.0.0.1"]}, "/controller/blockedCIDRs/0"),
    ],
)
def test_a_setting_that_would_not_apply_is_refused(controller, named):
    assert named in refusal({"controller": controller})


@pytest.mark.parametrize(("given", "wanted"), [("", "ours:2"), ("public:2", "public:2")])
def test_runtimes_come_from_the_operators_image_or_its_copy_which_is_pre_pulled(given, wanted):
    pod = {"spec": {"containers": [{"name": "main", "image": "theirs"}]}}
    values = {
        "image": {"repository": "ours", "tag": "2"},
        "runtime": {"image": given},
        "prePuller": {"enabled": True},
        "pools": {"a": {"template": {"runtime": {}, "podTemplate": pod}}},
    }

    (puller,) = of_kind(objects := render(values), "DaemonSet")

    assert f"--runtime-image={wanted}" in flags(values)
    assert [c["image"] for c in puller["spec"]["template"]["spec"]["containers"]] == [
        wanted,
        "theirs",
    ]
    assert of_kind(objects, "SandboxTemplate")[0]["spec"]["runtime"] == {}
