"""Two releases in one namespace, installed by Helm. Their servers run as local processes."""

import json
import shlex

import pytest
from typer.testing import CliRunner

from sandkeeper.cli.app import app
from sandkeeper.dev import binaries
from sandkeeper.dev.api import ApiError
from sandkeeper.dev.cluster import Settings, temporary_cluster
from sandkeeper.dev.loopback import free_port
from sandkeeper.dev.operator import SANDKEEPER
from sandkeeper.dev.processes import Program
from sandkeeper.dev.waiting import wait_for
from sandkeeper.paths import CHART
from sandkeeper.policies.objects import dig, labels, name
from tests.chart.rendering import NAMESPACE, everything, of_kind, one, pool_values, refusal, render
from tests.chart.test_install import with_hook
from tests.support import builders
from tests.support.audit import Audit
from tests.support.kube import Kube
from tests.support.operator import LEASE, Process
from tests.support.tools import Tool

pytestmark = pytest.mark.xdist_group("several-releases")

CONFIGURATIONS = "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"
# By the namespace that each release serves, how its names begin.
PREFIXES = {"red": "sandkeeper", "blue": "sandkeeper-blue"}
PROBE = {"http": {"port": 8888, "lastActivity": "/last"}}


def values(watched, instance=""):
    return {
        "operator": {"instance": instance, "watchNamespaces": [watched]},
        "controller": {"replicas": 1, "allowedLabelDomains": [f"{watched}.example"]},
        "webhook": {"replicas": 1},
        "pools": {
            "idle": pool_values(namespace=watched, replicas=0, nodePlaceholder={"replicas": 1})
        },
    }


def start(cluster, prefix):
    """Run a release's servers with the arguments and accounts of their Deployments."""
    api, secure = cluster.api.within(NAMESPACE), f"127.0.0.1:{free_port()}"
    for kind in CONFIGURATIONS:
        found = api.get(kind, prefix)
        for hook in found["webhooks"]:
            path = hook["clientConfig"]["service"]["path"]
            hook["clientConfig"] = {"url": f"https://{secure}{path}"}
        api.replace(found)
    for component in ("controller", "webhook"):
        called, plain = f"{prefix}-{component}", f"127.0.0.1:{free_port()}"
        pod = api.get("Deployment", called)["spec"]["template"]["spec"]
        path = api.path("ServiceAccount", pod["serviceAccountName"], "token")
        user = {"token": api.request("POST", path, {"spec": {}})["status"]["token"]}
        config = cluster.folder / f"{called}.kubeconfig"
        cluster.layout.write_kubeconfig(config, api.access.server, user, NAMESPACE)
        flags = [f"--bind={secure}", f"--http-bind={plain}", "--host=127.0.0.1"]
        if component == "controller":
            flags = [f"--metrics-bind-address={plain}", "--health-probe-bind-address=0"]
        argv = [*SANDKEEPER, *pod["containers"][0]["args"], f"--kubeconfig={config}", *flags]
        cluster.processes.define(called, Program(argv, None, None, f"http://{plain}/metrics"))
        cluster.processes.start(called, wait=False)


def wait_leading(cluster, prefix):
    called = f"{prefix}-controller"
    cluster.processes.wait_for(
        called, lambda: '"leading"' in cluster.processes.log(called), "it to lead"
    )


def verdict(api, obj):
    try:
        api.create(obj, dryRun="All")
    except ApiError as error:
        return str(error)
    return "admitted"


def misspelt():
    return builders.sandbox(podTemplate=builders.pod_template(nodeSelecter={}))


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    settings = Settings(nodes=1, operator=False)
    with temporary_cluster(settings, tmp_path_factory.mktemp("releases")) as cluster:
        for each in (NAMESPACE, "unserved", *PREFIXES):
            cluster.api.create(
                {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": each}}
            )
        helm = Tool(binaries.helm(), f"--namespace={NAMESPACE}", env=cluster.env())
        helm("install", "first", CHART, "--no-hooks", "--values=-", stdin=json.dumps(values("red")))
        start(cluster, "sandkeeper")
        wait_leading(cluster, "sandkeeper")
        # The second release's CRD Job must not take the first one's Lease for a rival's.
        file = cluster.folder / "blue.json"
        file.write_text(json.dumps(values("blue", "blue")))
        with_hook(cluster, helm, "install", "second", CHART, f"--values={file}")
        start(cluster, "sandkeeper-blue")
        wait_leading(cluster, "sandkeeper-blue")
        for each in PREFIXES:
            api = cluster.api.within(each)
            wait_for(lambda api=api: "nodeSelecter" in verdict(api, misspelt()), "a webhook")
        yield cluster


@pytest.fixture
def red(shared):
    return Kube(shared.kubeconfig).within("red")


@pytest.fixture
def blue(red):
    return red.within("blue")


def command(cluster, *words):
    return CliRunner().invoke(
        app, [*words, f"--kubeconfig={cluster.kubeconfig}"], catch_exceptions=False
    )


def findings(cluster, check=None):
    report = json.loads(command(cluster, "doctor", "-o", "json").stdout)
    checks = [each for each in report["checks"] if check in (None, each["check"])]
    return [finding for each in checks for finding in each["findings"]]


def with_everything(instance):
    given, watched = everything(), instance or "red"
    given["operator"] = {"instance": instance, "watchNamespaces": [watched]}
    given["controller"] = given.get("controller", {}) | {"routerNamespace": f"{watched}-router"}
    given["pools"] = {key: pool | {"namespace": watched} for key, pool in given["pools"].items()}
    monitors = "dashboard", "prometheusRule", "serviceMonitor"
    given["monitoring"] = {each: {"enabled": True} for each in monitors}
    return given | {"policies": {}}  # their names are the user's choice


@pytest.mark.parametrize("home", [NAMESPACE, "elsewhere"])
def test_no_object_of_one_release_has_the_name_or_selects_the_pods_of_another(home):
    first = render(with_everything(""), release="first")
    second = render(with_everything("blue"), release="second", namespace=home)

    def keys(objects):
        return {(obj["kind"], dig(obj, "metadata", "namespace"), name(obj)) for obj in objects}

    assert keys(first) & keys(second) == set()
    for selecting, other in ((first, second), (second, first)):
        pods = [labels(each["spec"]["template"]) for each in of_kind(other, "Deployment")]
        for obj in of_kind(selecting, "Service", "Deployment", "DaemonSet", "PodDisruptionBudget"):
            selector = obj["spec"]["selector"].get("matchLabels", obj["spec"]["selector"])
            assert not any(selector.items() <= pod.items() for pod in pods), name(obj)


def test_the_alerts_of_an_instance_look_at_its_own_servers():
    rules = json.dumps(one(render(with_everything("blue")), "PrometheusRule", "sandkeeper-blue"))

    assert rules.count(r"sandkeeper_leader{job=\"sandkeeper-blue-controller\"}") == 2
    assert r"up{job=\"sandkeeper-blue-webhook\"}" in rules


def test_an_instance_must_list_its_namespaces():
    assert "operator.watchNamespaces: it is empty" in refusal({"operator": {"instance": "blue"}})


def test_each_leads_on_its_own_lease_and_serves_its_own_namespace(shared, red, blue):
    audit, unserved = Audit(shared.layout.audit_log, red), red.within("unserved")
    unserved.create(builders.claim())

    for api in (red, blue):
        api.warm_pool()
        api.claim(
            additionalPodMetadata={"labels": {f"{api.namespace}.example/a": "b"}},
            ttl={"seconds": 3600},
        )

    assert {name(each) for each in red.within(NAMESPACE).list("Lease")} == {
        LEASE,
        "sandkeeper-blue",
    }
    assert "status" not in unserved.get("SandboxClaim", "claim")
    for served, prefix in PREFIXES.items():
        writes = audit.writes(f"system:serviceaccount:{NAMESPACE}:{prefix}-controller")
        assert {each.namespace for each in writes} == {served}
        assert "forbidden" not in shared.processes.log(f"{prefix}-controller").lower()
    # Neither release allows the label domain of the other's claim, and neither need.
    assert findings(shared) == []
    hook = "crds", "--check", f"--leader-election-namespace={NAMESPACE}", "--watch-namespaces=red"
    assert command(shared, *hook, "--allowed-label-domains=red.example").exit_code == 0
    assert command(shared, *hook, "--allowed-label-domains=blue.example").exit_code == 1


def test_a_network_policy_admits_the_probes_of_its_own_controller(red, blue):
    for api in (red, blue):
        api.create(builders.template("probed", activityProbe=PROBE))
        rule = api.wait("NetworkPolicy", "probed-network-policy")["spec"]["ingress"][-1]
        deployment = api.within(NAMESPACE).get(
            "Deployment", f"{PREFIXES[api.namespace]}-controller"
        )

        assert rule["from"][0]["podSelector"] == deployment["spec"]["selector"]


def test_each_webhook_judges_its_own_namespace_and_both_judge_policies(shared, red, blue):
    webhooks = [Process(shared, f"{prefix}-webhook") for prefix in PREFIXES.values()]

    def asked(api, obj):
        before = [each.metric("sandkeeper_webhook_reviews_total") for each in webhooks]
        said = verdict(api, obj)
        after = [each.metric("sandkeeper_webhook_reviews_total") for each in webhooks]
        return said == "admitted", [now > was for was, now in zip(before, after, strict=True)]

    broken = {"selector": {"matchExpressions": [{"key": "a", "operator": "Near"}]}}

    assert asked(red, misspelt()) == (False, [True, False])
    assert asked(blue, misspelt()) == (False, [False, True])
    assert asked(red.within("unserved"), misspelt()) == (True, [False, False])
    assert asked(red, builders.policy()) == (True, [True, True])
    assert "Near" in verdict(red, builders.policy(match={"matchNamespace": broken}))


def test_a_policy_holds_in_both_and_its_status_adds_up_and_rests(shared, red, blue):
    match = {"matchPodConfig": {"selector": {"matchLabels": {"limited": "yes"}}}}
    limited = builders.pod_template(labels={"limited": "yes"})
    red.create(builders.policy("one-each", match=match, concurrency=[{"maxRunning": 1}]))
    for api, count in ((red, 2), (blue, 3)):
        api.wait(
            "SandboxPolicy",
            "one-each",
            lambda p: len(dig(p, "status", "operators", default=())) == 2,
        )
        api.create_all(
            [builders.sandbox(f"limited-{n}", podTemplate=limited) for n in range(count)]
        )

    def counts(policy):
        return policy["status"]["matched"], policy["status"]["waiting"]

    rested = red.wait("SandboxPolicy", "one-each", lambda policy: counts(policy) == (5, 3))

    for prefix, share in zip(PREFIXES.values(), (2, 3), strict=True):
        assert rested["status"]["operators"][prefix]["matched"] == share
        controller = Process(shared, f"{prefix}-controller")
        own = {"policy": "one-each", "state": "matched"}
        wait_for(
            lambda c=controller, n=share, o=own: c.metric("sandkeeper_policy_sandboxes", **o) == n
        )
    # Each controller has answered a later policy, twice over, and so has seen that status.
    for later in ("later", "last"):
        red.create(builders.policy(later, only="unserved"))
        red.wait(
            "SandboxPolicy", later, lambda p: len(dig(p, "status", "operators", default=())) == 2
        )
    assert red.get("SandboxPolicy", "one-each") == rested


@pytest.mark.parametrize(
    ("watched", "problem", "fix"),
    [
        ("red,blue", "both serve blue,", "take blue out of operator.watchNamespaces"),
        (None, "both serve blue,", f"{NAMESPACE}/first watches every namespace"),
    ],
)
def test_doctor_names_an_overlap(shared, red, watched, problem, fix):
    configuration, key = (CONFIGURATIONS[1], "sandkeeper"), "sandkeeper.io/watch-namespaces"
    red.annotate(*configuration, {key: watched})
    try:
        (found,) = findings(shared, "Releases do not overlap")
    finally:
        red.annotate(*configuration, {key: "red"})

    assert found["subject"] == f"releases {NAMESPACE}/first and {NAMESPACE}/second"
    assert problem in found["problem"]
    assert fix in found["fix"]
    assert found["blocks"]


def test_doctor_removes_the_counts_of_a_release_that_is_gone(shared, red):
    red.create(builders.policy("stale", only="unserved"))
    red.set_status("SandboxPolicy", "stale", {"operators": {"sandkeeper-gone": {"matched": 7}}})
    red.wait("SandboxPolicy", "stale", lambda policy: policy["status"].get("matched") == 7)

    (found,) = findings(shared, "Policies")
    Tool(binaries.kubernetes() / "kubectl", f"--cache-dir={shared.folder / 'cache'}")(
        *shlex.split(found["fix"].split("`")[1])[1:]
    )

    red.wait("SandboxPolicy", "stale", lambda policy: policy["status"]["matched"] == 0)


def test_doctor_names_the_release_whose_servers_are_down(shared):
    """This test comes last, since it leaves them down."""
    shared.processes.kill("sandkeeper-blue-controller", "sandkeeper-blue-webhook")
    shared.api.within(NAMESPACE).delete("Lease", "sandkeeper-blue")

    subjects = {each["subject"] for each in findings(shared) if each["blocks"]}

    assert subjects == {"Lease sandkeeper-blue", "the webhook of the instance blue"}
