import json
import subprocess
from ipaddress import ip_address

import pytest
from cryptography import x509

from sandkeeper.dev.cluster import Settings, temporary_cluster
from sandkeeper.dev.loopback import free_port
from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies import keys
from sandkeeper.policies.objects import annotations, dig, labels, name, namespace, uid
from tests.chart.rendering import grant_gateway, of_kind, render
from tests.core.steps import core, wait_message
from tests.support import builders
from tests.support.audit import WRITES
from tests.support.kube import Kube
from tests.support.objects import condition, owner
from tests.takeover import old_crds, stand_in
from tests.verbs.idle import PROBE

GATEWAY = "sandkeeper-gateway"
SANDBOXES = "sandboxes.agents.x-k8s.io"
WEBHOOK = {"app.kubernetes.io/name": "sandkeeper", "app.kubernetes.io/component": "webhook"}


def results(report, *wanted):
    return {each["check"]: each["result"] for each in report["checks"] if each["result"] in wanted}


def deployment(name, labels, **pod):
    spec = {
        "selector": {"matchLabels": labels},
        "template": builders.pod_template(labels=labels, **pod),
    }
    metadata = {"name": name, "labels": labels}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}


def test_a_healthy_install_passes_and_nothing_is_written(api, admin, audit):
    api.warm_pool()
    audit.mark()

    report = admin.json("doctor", "-n", api.namespace)

    assert results(report, "warning", "blocker", "skipped") == {}
    assert report["installed"]
    assert ["dryRun=All" in e.uri for e in audit.entries(user="admin", verb=WRITES)] == [True]


def test_it_warns_of_pools_policies_and_probes_also_for_a_tenant(api, admin, tenant):
    broken = {"selector": {"matchExpressions": [{"key": "a", "operator": "Near"}]}}
    api.unchecked.create(builders.policy(match={"matchNamespace": broken}))
    api.create(builders.pool("lost", template="absent"))
    api.create(builders.sandbox("deaf", activityProbe=PROBE))
    api.wait_reason("SandboxPolicy", "policy", "InvalidConfiguration")
    api.wait("SandboxWarmPool", "lost", lambda found: condition(found, "Degraded"))
    api.wait("Sandbox", "deaf", lambda found: dig(found, "status", "activity", "lastProbe"))
    reader = tenant(["get", "list"], ["sandboxes", "sandboxclaims", "sandboxwarmpools"])

    assert results(admin.json("doctor"), "warning").keys() == {
        "Policies",
        "Pools",
        "Activity probes",
    }
    shown = reader("doctor").stdout
    assert f"{api.namespace}/lost" in shown
    assert "Fix: create the template" in shown
    assert "skipped  One controller leads" in shown
    assert "need more rights than you have" in shown


def test_it_finds_the_operator_down(api, admin, controller, webhook):
    api.create(deployment("sandkeeper-webhook", WEBHOOK, nodeSelector={"a": "b"}))
    api.wait_list("Pod", lambda pods: pods and condition(pods[0], "PodScheduled"))
    controller.crash()
    webhook.kill()

    shown = admin("doctor", code=1).stdout

    assert "blocker  One controller leads" in shown
    assert "blocker  The webhook answers" in shown
    assert "0 of 1 pods are Ready: 0/3 nodes are available" in shown


def test_it_finds_a_second_controller(api, admin):
    lease = stand_in.held_lease(3600)
    api.create(lease | {"metadata": {"name": stand_in.LEASE}})
    try:
        assert "more than one controller acts" in admin("doctor", code=1).stdout
    finally:
        api.delete("Lease", stand_in.LEASE)


@pytest.fixture
def bare():
    with temporary_cluster(Settings(nodes=0, operator=False, audit=False)) as cluster:
        yield cluster


@pytest.fixture
def converter(tmp_path):
    bundle = old_crds.write_certificate(tmp_path, x509.IPAddress(ip_address("127.0.0.1")))
    with stand_in.start_webhook(("127.0.0.1", 0), tmp_path) as server:
        yield {"url": f"https://127.0.0.1:{server.server_port}/convert", "caBundle": bundle}
        server.shutdown()


def test_it_lists_what_blocks_a_move_until_each_fix_is_made(bare, converter, person):
    api, admin = Kube(bare.kubeconfig), person(bare, "default")
    assert "install the chart" in admin("doctor").stdout
    assert "this cluster has no SandboxWarmPool" in admin("status", code=1).stderr
    old_crds.install(api, "v1alpha1", converter)
    old_crds.create_old(api, "Sandbox", "old", {"podTemplate": builders.pod_template()})
    old_crds.install(api, "v1beta1", converter)
    api.annotate(old_crds.CRD, SANDBOXES, {"argocd.argoproj.io/tracking-id": "old"})
    api.create(deployment("agent-sandbox-controller", {"app": "old"}))
    api.create(stand_in.held_lease(3600) | {"metadata": {"name": stand_in.LEASE}})

    shown = admin("doctor", code=1).stdout

    for problem, fix in {
        "v1alpha1 records may remain": "sandkeeper crds --storage-only",
        "converts by agent-sandbox's webhook": "move every client to v1beta1",
        "it is still running": "scale deployment agent-sandbox-controller --replicas 0",
        "removing its ArgoCD application would delete it": "Prune=false,Delete=false",
        "it is not installed yet": "controller.leaderElectionNamespace=default",
    }.items():
        assert fix in shown.partition(problem)[2].splitlines()[1]
    assert "3 blockers" in shown

    admin("crds", "--storage-only")
    protected = {"argocd.argoproj.io/sync-options": "Prune=false,Delete=false"}
    api.annotate(old_crds.CRD, SANDBOXES, protected)
    api.patch("Deployment", "agent-sandbox-controller", {"spec": {"replicas": 0}})
    api.wait(
        "Deployment",
        "agent-sandbox-controller",
        lambda d: d["status"].get("observedGeneration") == 2 and "replicas" not in d["status"],
    )

    assert admin.json("doctor")["ok"]

    api.create(deployment("sandkeeper-webhook", WEBHOOK))  # an install whose hook never ran
    shown = admin("doctor", code=1).stdout
    assert "it lacks fields of this release" in shown
    assert "it is not served" in shown
    assert "objects are stored unchecked" in shown

    api.delete("Deployment", "sandkeeper-webhook")  # an uninstall that leaves a Sandbox
    api.delete("Lease", stand_in.LEASE)
    assert admin.json("doctor")["ok"]  # as in a move, between the two controllers
    admin("crds")
    shown = admin("doctor", code=1).stdout
    assert "blocker  Sandkeeper is installed" in shown
    assert "so nothing expires; left behind: 1 Sandbox object" in shown
    api.delete("Sandbox", "old")
    assert admin.json("doctor")["ok"]


def test_the_webhook_is_tried_in_a_namespace_that_it_watches(api, admin, new_namespace, audit):
    watched, kind = new_namespace().namespace, "ValidatingWebhookConfiguration"
    term = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": [watched]}

    def select(selector):
        edit = {"op": "add", "path": "/webhooks/0/namespaceSelector", "value": selector}
        api.patch(kind, "sandkeeper", [edit])

    select({"matchExpressions": [term]})
    try:
        admin("doctor")
        select({})
        api.annotate(kind, "sandkeeper", {"sandkeeper.io/watch-namespaces": f"{watched},other"})
        admin("doctor")
    finally:
        select({})
        api.annotate(kind, "sandkeeper", {"sandkeeper.io/watch-namespaces": None})

    trials = audit.entries(user="admin", verb="create", resource="sandboxclaims")
    assert [each.namespace for each in trials] == [watched, watched]


def restored(obj):
    """The object as a backup tool creates it again: with no UID, owner or status."""
    kept = {key: obj["metadata"].get(key) for key in ("name", "labels", "annotations")}
    return {key: obj[key] for key in ("apiVersion", "kind", "spec")} | {"metadata": kept}


def test_it_prints_the_command_that_joins_a_restored_claim_and_its_sandbox(
    api, admin, cluster, new_namespace, tmp_path
):
    api.warm_pool()
    pairs = {"warm": api.claim("warm")}
    api.patch("SandboxWarmPool", "pool", {"spec": {"replicas": 0}})
    api.wait_list("Sandbox", lambda found: len(found) == 1)
    pairs["cold"] = api.claim("cold")
    into = new_namespace()
    into.create(restored(api.get("SandboxTemplate", "template")))
    for called, sandbox in pairs.items():
        claim = api.wait("SandboxClaim", called, lambda c: keys.FIRST_READY_AT in annotations(c))
        into.create(restored(api.get("Sandbox", name(sandbox))))
        into.create(restored(claim))
        into.wait_reason("SandboxClaim", called, "SandboxMissing")
        into.wait_ready("Sandbox", name(sandbox))
    into.create(builders.sandbox("private"))  # no claim ever had it
    into.create(builders.claim("forged", annotations={keys.SANDBOX_NAME: "private"}))
    pods = {called: uid(into.get("Pod", name(sandbox))) for called, sandbox in pairs.items()}
    admin.kubeconfig = admin.kubeconfig.rename(tmp_path / "my $HOME's config")

    report = admin.json("doctor", "-n", into.namespace)

    [found] = [each["findings"] for each in report["checks"] if each["check"] == "Restored claims"]
    assert [each["subject"] for each in found] == [f"{into.namespace}/{c}" for c in sorted(pairs)]
    shown = admin("doctor", "-n", into.namespace).stdout
    environment = {"PATH": cluster.env()["PATH"], "HOME": str(tmp_path)}
    for line in (line for line in shown.splitlines() if "`kubectl " in line and "patch" in line):
        subprocess.run(line.split("`")[1], shell=True, check=True, env=environment)
    for called, sandbox in pairs.items():
        claim, joined = into.wait_ready("SandboxClaim", called), into.sandbox_of(called)
        assert name(joined) == name(sandbox)
        assert owner(joined)["uid"] == labels(joined)[keys.CLAIM_UID] == uid(claim)
        assert uid(into.get("Pod", name(sandbox))) == pods[called]
    assert "ok       Restored claims" in admin("doctor", "-n", into.namespace).stdout


@pytest.fixture
def gateway(cluster, api):
    """The chart's gateway in the test's namespace, as pods that are Ready and run nothing."""
    grant_gateway(cluster)
    values = {"gateway": {"enabled": True, "auth": "none"}}
    objects = render(values | {"controller": {"routerNamespace": api.namespace}})
    for obj in of_kind(objects, "ServiceAccount", "Deployment", "Service", "NetworkPolicy"):
        if namespace(obj) == api.namespace:
            api.create(obj)
    api.wait("Deployment", GATEWAY, lambda found: dig(found, "status", "readyReplicas") == 2)
    yield
    api.delete("Deployment", GATEWAY)


def about_the_gateway(report):
    return {
        each["check"]: [finding["subject"] for finding in each["findings"]]
        for each in report["checks"]
        if "gateway" in each["check"]
    }


def test_it_names_the_templates_that_shut_the_gateway_out(api, admin, gateway):
    from_here = {"ingress": [{"from": [{"podSelector": {}}]}]}
    api.create(builders.template("open", networkPolicy=from_here))
    api.create(builders.template("unmanaged", networkPolicyManagement="Unmanaged"))
    api.create(builders.template("closed", networkPolicy={"ingress": []}))
    api.wait_list("NetworkPolicy", lambda found: len(found) == 3)

    report = admin.json("doctor", "-n", api.namespace)

    assert about_the_gateway(report) == {
        "The gateway runs": [],
        "The gateway is confined": [],
        "Templates admit the gateway": [f"{api.namespace}/closed"],
    }
    fix = report["checks"][-1]["findings"][0]["fix"]
    rule = json.loads(fix[fix.index("{") :])
    api.patch("SandboxTemplate", "closed", {"spec": {"networkPolicy": {"ingress": [rule]}}})
    api.wait("NetworkPolicy", "closed-network-policy", lambda found: "ingress" in found["spec"])
    assert results(admin.json("doctor", "-n", api.namespace), "warning") == {}


def test_it_finds_the_gateway_unconfined_and_out_of_reach(api, admin, gateway, monkeypatch):
    binding = "ValidatingAdmissionPolicyBinding", GATEWAY
    url = f"http://127.0.0.1:{free_port()}"
    monkeypatch.setenv("SANDKEEPER_GATEWAY", url)
    api.delete("NetworkPolicy", GATEWAY)
    api.patch("Service", "sandbox-router-svc", {"spec": {"selector": {"app": "another"}}})
    api.patch(*binding, {"spec": {"validationActions": ["Warn"]}})
    try:
        report = admin.json("doctor", "-n", api.namespace, code=1)
    finally:
        api.patch(*binding, {"spec": {"validationActions": ["Deny"]}})

    assert about_the_gateway(report) == {
        "The gateway runs": [f"Service {api.namespace}/sandbox-router-svc"],
        "The gateway is confined": [
            f"ValidatingAdmissionPolicy {GATEWAY}",
            f"NetworkPolicy {api.namespace}/{GATEWAY}",
        ],
        "Templates admit the gateway": [],
        "The gateway answers": [url],
    }


def test_it_names_a_crd_that_lost_a_version_which_objects_name(bare, converter, person):
    api, admin = Kube(bare.kubeconfig), person(bare, "default")
    old_crds.install(api, "v1alpha1", converter)
    old_crds.create_old(api, "Sandbox", "old", {"podTemplate": builders.pod_template()})
    old_crds.install(api, "v1beta1", converter)
    admin("crds")
    api.create(deployment("sandkeeper-webhook", WEBHOOK))
    served, _ = api.get(old_crds.CRD, SANDBOXES)["spec"]["versions"]
    api.patch(old_crds.CRD, SANDBOXES, {"spec": {"versions": [served]}})

    assert "objects name v1alpha1, which it does not list" in admin("doctor", code=1).stdout
    admin("crds")
    assert "v1alpha1" not in admin("doctor", code=1).stdout


def test_the_pool_the_claim_and_doctor_name_a_missing_default_storage_class(api, admin):
    def set_default(value):
        marks = {"storageclass.kubernetes.io/is-default-class": value}
        api.annotate("StorageClass", "standard", marks)

    def is_classless():
        trial = core("PersistentVolumeClaim", "trial", builders.volume()["spec"])
        return "storageClassName" not in api.create(trial, dryRun="All")["spec"]

    cause = "no default StorageClass"
    set_default("false")
    try:
        wait_for(is_classless, "the API server to forget the default")
        api.create(builders.template(volumeClaimTemplates=[builders.volume()]))
        api.create(builders.pool())
        api.create(builders.claim())
        wait_message(api, "SandboxClaim", "claim", cause)
        api.wait(
            "SandboxWarmPool", "pool", lambda found: cause in str(condition(found, "Degraded"))
        )
        checks = {each["check"]: each["findings"] for each in admin.json("doctor")["checks"]}
    finally:
        set_default("true")

    for [finding] in (checks["Pools"], checks["Claims"]):
        assert cause in finding["problem"]
        assert "storageClassName" in finding["fix"]
    api.wait_ready("SandboxClaim", "claim")


def test_it_names_a_namespace_that_cannot_pull_the_runtime(api, admin):
    pod = builders.pod_template(annotations=builders.steer("Manual"))
    api.create(builders.sandbox(podTemplate=pod, runtime={}))
    installer = api.wait("Pod", "sandbox")["spec"]["initContainers"][0]
    waiting = {"state": {"waiting": {"reason": "ImagePullBackOff"}}, "ready": False, "imageID": ""}
    status = {"name": installer["name"], "image": installer["image"], "restartCount": 0} | waiting
    api.set_status("Pod", "sandbox", {"initContainerStatuses": [status]})

    report = admin.json("doctor", "-n", api.namespace)

    assert results(report, "warning", "blocker") == {"The runtime's image": "warning"}
    assert f"cannot pull {installer['image']}" in json.dumps(report)
