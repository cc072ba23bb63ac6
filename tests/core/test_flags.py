"""The controller's command line, which is agent-sandbox's."""

import pytest

from sandkeeper.cli.controller import parse, settings_from
from sandkeeper.policies.objects import annotations, name
from tests.core.steps import SAFE_TO_EVICT, A
from tests.support.builders import claim, pool, sandbox, template

WITHOUT_EFFECT = """
    --api-connections=4 --sandbox-write-behind-window=1s --separate-watch-connection
    --sandbox-warm-pool-unschedulable-recheck-interval=1m --cache-label-selectors --enable-tracing
    --enable-pprof --enable-pprof-debug=false --enable-webhook=false --manage-webhook-certs
    --webhook-port=9443 --webhook-cert-dir=/certs --webhook-cert-name=a --webhook-key-name=b
    --webhook-service-name=c --webhook-namespace=d --pprof-block-profile-rate=1
    --pprof-mutex-profile-fraction=1 --zap-devel --zap-log-level=2
"""


@pytest.mark.parametrize(
    ("words", "field", "value"),
    [
        ("", "extensions", True),
        ("--extensions=false", "extensions", False),
        ("--extensions=false --extensions --leader-elect", "extensions", True),
        ("-leader-elect=0", "elect", False),
        ("--leader-election-namespace x", "lease_namespace", "x"),
        ("--kube-api-qps=50.000000", "qps", 50),
        ("--kube-api-qps -1", "qps", -1),
        ("--kube-api-burst=100", "burst", 100),
        ("--sandbox-concurrent-workers=7", "sandbox_workers", 7),
        ("--sandbox-claim-concurrent-workers=7", "claim_workers", 7),
        ("--sandbox-template-concurrent-workers=7", "template_workers", 7),
        ("--sandbox-warm-pool-concurrent-workers=7", "pool_workers", 7),
        ("--sandbox-warm-pool-max-batch-size=7", "max_batch", 7),
        ("--sandbox-warm-pool-max-refill-rate=0.5", "max_refill_rate", 0.5),
        ("--sandbox-warm-pool-replenish-delay=1m500ms", "replenish_delay", 60.5),
        ("", "stuck_after", 300),
        ("", "metrics_address", (None, 8080)),
        ("--metrics-bind-address=0", "metrics_address", None),
        ("--health-probe-bind-address=[::1]:9", "health_address", ("::1", 9)),
        ("--watch-namespaces=a,b,a", "watch_namespaces", ("a", "b")),
        ("--zap-log-level debug --cluster-domain=x", "cluster_domain", "x"),
    ],
)
def test_flags_are_read_as_go_reads_them(words, field, value):
    assert getattr(parse(words.split()), field) == value


def test_flags_that_mean_nothing_here_are_accepted_with_a_warning(capsys):
    assert parse(WITHOUT_EFFECT.split()) == parse([])

    assert capsys.readouterr().err.splitlines() == [
        f"warning: {word.partition('=')[0]} has no effect here" for word in WITHOUT_EFFECT.split()
    ]


@pytest.mark.parametrize(
    ("words", "error"),
    [
        ("--extension", "--extension is not a flag"),
        ("stray", "stray is not a flag"),
        ("--extensions=maybe", "is not true or false"),
        ("--sandbox-concurrent-workers=0", "1 or more"),
        ("--sandbox-warm-pool-replenish-delay=5", "is not a duration"),
        ("--metrics-bind-address=8080", "is not host:port"),
        ("--watch-namespaces=Team_A", "is not a namespace"),
    ],
)
def test_a_bad_flag_is_refused_with_the_reason(capsys, words, error):
    with pytest.raises(SystemExit):
        parse(words.split())

    assert error in capsys.readouterr().err


def test_run_by_hand_it_shares_the_lease_of_the_installed_controller(cluster, controller):
    settings, _ = settings_from([f"--kubeconfig={cluster.kubeconfig}"])

    assert (settings.namespace, settings.lease_namespace) == ("default", "sandkeeper-system")


def test_a_missing_kubeconfig_is_named(tmp_path):
    with pytest.raises(SystemExit, match="check --kubeconfig"):
        settings_from([f"--kubeconfig={tmp_path / 'none'}"])


def test_flags_change_what_the_controller_does(api, new_namespace, controller, audit):
    second, unwatched = new_namespace(), new_namespace()
    controller.stop()
    unwatched.create(sandbox())
    audit.mark()
    controller.start(
        f"--watch-namespaces={api.namespace},{second.namespace}",
        "--cluster-domain=corp.example",
        "--router-namespace=routers",
        "--enable-warm-pool-eviction=false",
        "--disable-claim-events",
        "--disable-claim-observability-annotations",
        "--leader-elect=false",
        "--kube-api-qps=200.0",
    )

    for where in (api, second):
        where.warm_pool(service=True)
        assert SAFE_TO_EVICT not in annotations(where.list("Pod")[0])
        bound = where.claim()
        assert bound["status"]["serviceFQDN"] == f"{name(bound)}.{where.namespace}.svc.corp.example"

    last = api.wait("SandboxClaim", "claim", annotations)
    assert annotations(last).keys() == {A + "claim-first-ready-at"}
    assert api.events("claim") == []
    assert "routers" in str(api.wait("NetworkPolicy", "template-network-policy")["spec"])
    assert "status" not in unwatched.get("Sandbox", "sandbox")
    assert {read.resource for read in audit.reads(namespace="")} == {
        "nodes",
        "namespaces",
        "sandboxpolicies",
    }


def test_without_extensions_only_sandboxes_are_served(api, controller):
    controller.restart("--extensions=false")

    others = [api.create(each) for each in (template(), pool(), claim())]
    api.create(sandbox())

    api.wait_ready("Sandbox", "sandbox")
    assert [api.get(each["kind"], name(each)) for each in others] == others
