"""The controller's command line, which is agent-sandbox's."""

import pytest

from sandkeeper.cli.controller import parse, settings_from, tuning_from
from sandkeeper.dev.loopback import answers, fetch
from sandkeeper.dev.operator import NAMESPACE
from sandkeeper.dev.waiting import wait_for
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
        ("--sandbox-claim-warm-candidate-grace-period=.5s", "network_wait", 0.5),
        ("", "request_metrics", True),
        ("--disable-sandbox-events", "no_sandbox_events", True),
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
        ("--instance=blue", "--instance needs --watch-namespaces"),
        ("--sandbox-claim-warm-candidate-grace-period=0s", "is not a duration above 0"),
        ("--sandbox-warm-pool-replenish-delay=9999999h", "292 years"),
        ("--kube-api-qps=nan", "is not a number"),
        ("--log-level=loud", "is not debug, info"),
        ("--tls-min-version=1.2", "is not one of VersionTLS10"),
        ("--tls-cipher-suites=TLS_RSA_WITH_RC4_128_SHA", "is not a supported cipher suite"),
    ],
)
def test_a_bad_flag_is_refused_with_the_reason(capsys, words, error):
    with pytest.raises(SystemExit):
        parse(words.split())

    assert error in capsys.readouterr().err


def test_the_config_map_tunes_what_the_command_line_does_not(capsys):
    config = {
        "allowed-label-domains": "example.com",
        "kube-api-qps": "50\n",
        "kube-api-burst": "20",
        "disable-claim-events": "true",
        "cluster-domain": "corp.example",
        "api-connections": "4",
    }

    assert tuning_from(config, ["-kube-api-burst", "10"]) == {"qps": 50, "no_events": True}

    assert capsys.readouterr().err.splitlines() == [
        f"warning: the key {key} of the ConfigMap agent-sandbox-config {what}"
        for key, what in (
            ("kube-api-burst", "is overridden by --kube-api-burst"),
            ("cluster-domain", "has no effect here; give --cluster-domain on the command line"),
            ("api-connections", "has no effect here"),
        )
    ]


def test_a_bad_value_in_the_config_map_names_its_key():
    with pytest.raises(SystemExit, match=r"key kube-api-burst of the ConfigMap .* 'many' is not"):
        tuning_from({"kube-api-burst": "many"}, [])


@pytest.fixture
def tuned(api):
    home = api.within(NAMESPACE)
    data = {"enable-warm-pool-eviction": "false", "enable-rest-client-metrics": "false"}
    metadata = {"name": "agent-sandbox-config"}
    home.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
    yield
    home.delete("ConfigMap", "agent-sandbox-config")


def test_it_waits_for_its_config_map_and_then_follows_it(api, cluster, controller, proxy, tuned):
    controller.stop()
    health = cluster.processes.program("controller").ready_url.replace("readyz", "healthz")

    with proxy.fail(503, resource="configmaps"):
        controller.start("--enable-rest-client-metrics", wait=False)
        wait_for(lambda: answers(health), "the liveness probe to pass")
        assert "waiting to read the ConfigMap" in controller.log()
    controller.wait_leading()

    with proxy.fail(500, verb="create", resource="pods", times=1):
        api.warm_pool()
    assert SAFE_TO_EVICT not in annotations(api.list("Pod")[0])
    for measure in ("request_duration", "rate_limiter_duration"):
        assert controller.metric(f"rest_client_{measure}_seconds_sum", verb="POST") > 0
    for measure in ("request", "response"):
        assert controller.metric(f"rest_client_{measure}_size_bytes_sum", verb="POST") > 100
    assert controller.metric("rest_client_request_retries_total", verb="POST", code="500") == 1


def metrics_page(cluster):
    return fetch(cluster.processes.program("controller").metrics_url)


def test_a_missing_certificate_stops_the_start(cluster, tmp_path):
    words = ["--metrics-secure-serving", f"--metrics-cert-dir={tmp_path}"]

    with pytest.raises(SystemExit, match=r"needs a matching tls\.crt and tls\.key"):
        settings_from([f"--kubeconfig={cluster.kubeconfig}", *words])


def test_run_by_hand_it_shares_the_lease_of_the_installed_controller(cluster, controller):
    settings, _ = settings_from([f"--kubeconfig={cluster.kubeconfig}"])

    assert (settings.namespace, settings.lease_namespace) == ("default", "sandkeeper-system")


def test_a_missing_kubeconfig_is_named(tmp_path):
    with pytest.raises(SystemExit, match="check --kubeconfig"):
        settings_from([f"--kubeconfig={tmp_path / 'none'}"])


def test_flags_change_what_the_controller_does(api, new_namespace, cluster, controller, audit):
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
        "--enable-rest-client-metrics=false",
    )

    for where in (api, second):
        where.warm_pool(service=True)
        assert SAFE_TO_EVICT not in annotations(where.list("Pod")[0])
        bound = where.claim()
        assert bound["status"]["serviceFQDN"] == f"{name(bound)}.{where.namespace}.svc.corp.example"

    last = api.wait("SandboxClaim", "claim", annotations)
    assert annotations(last).keys() == {A + "claim-first-ready-at"}
    assert api.events("claim") == []
    assert "rest_client_request_" not in metrics_page(cluster)
    assert controller.metric("rest_client_requests_total")
    assert "routers" in str(api.wait("NetworkPolicy", "template-network-policy")["spec"])
    assert "status" not in unwatched.get("Sandbox", "sandbox")
    assert {read.resource for read in audit.reads(namespace="")} == {
        "nodes",
        "namespaces",
        "sandboxpolicies",
        "servicecidrs",
    }


def test_without_extensions_only_sandboxes_are_served(api, controller):
    controller.restart("--extensions=false")

    others = [api.create(each) for each in (template(), pool(), claim())]
    api.create(sandbox())

    api.wait_ready("Sandbox", "sandbox")
    assert [api.get(each["kind"], name(each)) for each in others] == others
