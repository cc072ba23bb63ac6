"""Which of agent-sandbox's settings stay behind, and the values that carry them over."""

import pytest
import yaml

from sandkeeper import flags
from sandkeeper.takeover import settings


@pytest.mark.parametrize(
    ("words", "given"),
    [
        ("/manager --a=1 -b 2 --c --d", {"a": "1", "b": "2", "c": "true", "d": "true"}),
        ("--kube-api-qps -1 --a= stray", {"kube-api-qps": "-1", "a": ""}),
        ("--a=1 --a=x=y", {"a": "x=y"}),
    ],
)
def test_a_command_line_is_split_into_flags(words, given):
    assert flags.given_in(words.split()) == given


def test_the_controllers_own_flags_win_over_its_config_map():
    containers = [
        {"name": "proxy", "args": ["--kube-api-burst=1"]},
        {"name": "agent-sandbox-controller", "args": ["--kube-api-qps=50"]},
    ]
    deployment = {"spec": {"template": {"spec": {"containers": containers}}}}

    found = settings.of(deployment, {"data": {"kube-api-qps": "9", "kube-api-burst": "20\n"}})

    assert found == {"kube-api-qps": "50", "kube-api-burst": "20"}


@pytest.mark.parametrize(
    ("old", "new", "differing", "unsupported"),
    [
        ({"kube-api-qps": "50"}, {}, ["kube-api-qps"], []),
        ({"kube-api-qps": "50"}, {"kube-api-qps": "50.0"}, [], []),
        ({"sandbox-warm-pool-readiness-grace-period": "300s"}, {}, [], []),
        ({"extensions": "true", "metrics-bind-address": ":8443"}, {}, [], []),
        ({"api-connections": "4", "next-year": "1"}, {}, [], ["api-connections", "next-year"]),
        ({"kube-api-burst": "many"}, {}, [], ["kube-api-burst"]),
        ({"metrics-cert-dir": "/certs"}, {}, [], ["metrics-cert-dir"]),
    ],
)
def test_only_a_setting_that_would_change_is_named(old, new, differing, unsupported):
    assert list(settings.differing(old, new)) == differing
    assert settings.unsupported(old) == unsupported


def test_a_subdomain_of_an_allowed_domain_is_covered():
    wanted = ["a.example.com", "example.com", "badexample.com"]

    assert settings.uncovered(wanted, ["example.com"]) == ["badexample.com"]


def test_each_setting_goes_to_the_value_that_the_chart_has_for_it():
    carried = {
        "cluster-domain": "odd: {domain}",
        "disable-sandbox-events": "true",
        "kube-api-qps": "50",
        "tls-min-version": "VersionTLS13",
    }

    assert yaml.safe_load(settings.chart_values(carried, ["example.com"])) == {
        "controller": {
            "allowedLabelDomains": ["example.com"],
            "clusterDomain": "odd: {domain}",
            "sandboxEvents": False,
            "config": {"kube-api-qps": "50"},
            "extraArgs": ["--tls-min-version=VersionTLS13"],
        }
    }
