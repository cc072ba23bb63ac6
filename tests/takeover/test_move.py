"""docs/migration.md on simulated nodes: from each release of agent-sandbox, and back again.

The handover of the Lease is in tests/scenarios/test_gitops.py and tests/real/test_move.py.
"""

import re

import pytest
from typer.testing import CliRunner

from sandkeeper.cli.app import app
from sandkeeper.dev.cluster import Settings, temporary_cluster
from sandkeeper.dev.operator import NAMESPACE
from sandkeeper.policies import keys
from sandkeeper.policies.objects import dig, labels, name, uid
from sandkeeper.verbs.checks import move
from sandkeeper.verbs.cluster import Cluster
from sandkeeper.verbs.doctor import gather
from tests.chart.rendering import one, render
from tests.real import old_world
from tests.support import barrier, builders, namespaces
from tests.support.kube import Kube
from tests.support.objects import is_deleting
from tests.support.operator import Controller
from tests.takeover import old_crds, stand_in
from tests.takeover.hook import as_the_hook
from tests.takeover.stand_in_webhook import Converter

pytestmark = pytest.mark.xdist_group("move")

MEMBERS = {"pool-first", "pool-other"}
KINDS = (*old_crds.KINDS, "Pod", "Service", "PersistentVolumeClaim", "NetworkPolicy")
TEAM = {"example.com/team": "a"}


@pytest.fixture
def old_cluster():
    with temporary_cluster(Settings(nodes=2, operator=False, audit=False)) as cluster:
        yield cluster


@pytest.fixture
def webhook(release, tmp_path):
    """The clientConfig of the release's conversion webhook. 1.0 has none."""
    converter = Converter(tmp_path)
    yield converter.config if release == old_crds.V05 else None
    converter.stop()


def leave_settings(admin, release):
    """Add agent-sandbox's ConfigMap, and its Deployment, already scaled to 0."""
    old, app_label = admin.within(stand_in.NAMESPACE), {"app": old_world.CONTROLLER}
    admin.create(old_world.manifest("v1", "Namespace", old.namespace))
    data = {"allowed-label-domains": "example.com\nexample.org\n"}
    if release == old_crds.V1:
        data |= {"sandbox-warm-pool-max-batch-size": "200", "disable-sandbox-events": "true"}
    old.create(old_world.manifest("v1", "ConfigMap", "agent-sandbox-config", data=data))
    args = ["--extensions", "--kube-api-qps=500", "--api-connections=4"]
    pod = builders.pod_template(labels=app_label, container={"args": args})
    spec = {"replicas": 0, "selector": {"matchLabels": app_label}, "template": pod}
    old.create(old_world.manifest("apps/v1", "Deployment", old_world.CONTROLLER, spec=spec))


def living(api):
    found = [obj for kind in KINDS for obj in api.list(kind)]
    return {(obj["kind"], name(obj), uid(obj)) for obj in found if not is_deleting(obj)}


def members(api):
    """The members, with all that either controller could judge them outdated by."""
    found = api.list("Sandbox", labelSelector=keys.POOL)
    return {name(each): (uid(each), labels(each), each["spec"]["podTemplate"]) for each in found}


def crds(kubeconfig, *options):
    return CliRunner().invoke(app, ["crds", f"--kubeconfig={kubeconfig}", *options])


def run_hook(kubeconfig, rendered):
    pod = one(rendered, "Job", "sandkeeper-crds")["spec"]["template"]["spec"]
    return crds(kubeconfig, *pod["containers"][0]["args"][1:])


@pytest.mark.parametrize("release", [old_crds.V05, old_crds.V1])
def test_the_move_and_the_way_back_replace_no_pod_and_no_member(
    old_cluster, webhook, release, tmp_path
):
    admin = Kube(old_cluster.kubeconfig)
    api = namespaces.create(admin)
    old_world.populate(api, webhook, release, pod_labels=TEAM)
    leave_settings(admin, release)
    before, pooled = living(api), members(api)
    assert pooled.keys() == MEMBERS

    report = crds(old_cluster.kubeconfig, "--check")
    assert report.exit_code == 0, report.output
    assert f"1 would turn InvalidMetadata, such as {api.namespace}/bound" in report.stdout
    assert re.search("stay behind: allowed-label-domains, .*kube-api-qps", report.stdout)
    assert "no value of the chart carries over api-connections" in report.stdout
    assert "would lose it" not in report.stdout
    doctor = Cluster(old_cluster.kubeconfig, None, None)
    assert all(str(finding) in report.stdout for finding in move.left_behind(doctor))
    [checked] = (
        c for c in gather(doctor, everywhere=True)["checks"] if "left behind" in c["check"]
    )
    assert len(checked["findings"]) == 3
    assert crds(old_cluster.kubeconfig, "--storage-only").exit_code == 0

    hook = as_the_hook(admin, old_cluster, tmp_path)
    refused = run_hook(hook, render({}))
    assert refused.exit_code == 1
    assert "Blocker: bound claims: 1 would turn InvalidMetadata" in refused.stderr
    [values] = set(re.findall("`(controller: .*)`", report.stdout + refused.stderr))
    rendered = render(values)
    installed = run_hook(hook, rendered)
    assert installed.exit_code == 0, installed.output

    admin.apply(old_world.manifest("v1", "Namespace", NAMESPACE))
    ours = admin.within(NAMESPACE)
    ours.apply(one(rendered, "ConfigMap", "agent-sandbox-config"))
    deployment = one(rendered, "Deployment", "sandkeeper-controller")
    ours.apply(deployment | {"spec": deployment["spec"] | {"replicas": 0}})
    assert [each.problem for each in move.left_behind(doctor)] == [
        "no value of the chart carries over api-connections"
    ]
    old_crds.wait_readable(api, api.path("SandboxPolicy"))
    old_cluster.operator.start()
    old_cluster.operator.wait_usable()
    controller = Controller(old_cluster)

    api.wait("Sandbox", "pool-taken", lambda found: dig(found, "status", "firstReadyTime"))
    api.wait("SandboxWarmPool", "pool", lambda found: dig(found, "status", "readyReplicas") == 2)
    if release == old_crds.V1:
        api.wait_ready("Sandbox", "between-pods")
        api.wait_ready("Sandbox", "was-terminating")
        assert api.get("SandboxWarmPool", "pool")["spec"]["readinessGracePeriodSeconds"] == 600
        assert api.get("Sandbox", "between-pods")["spec"]["failedPodPolicy"] == "Recreate"
    barrier.settle(admin, controller)
    bound = api.wait_ready("SandboxClaim", "bound")
    assert bound["status"]["sandbox"]["serviceFQDN"].startswith(f"pool-taken.{api.namespace}.")
    assert not dig(api.get("SandboxWarmPool", "pool"), "status", "outdatedReplicas")
    assert TEAM.items() <= labels(api.get("Pod", "pool-taken")).items()
    assert before <= (moved := living(api))
    assert members(api) == pooled

    for process in ("controller", "webhook"):
        old_cluster.processes.stop(process)
    for kind in ("Mutating", "Validating"):
        admin.delete_all(f"{kind}WebhookConfiguration")
    for kind in old_crds.KINDS:
        old = old_crds.crd(kind, "v1beta1", webhook, release)
        admin.replace(old | {"metadata": admin.get(old_crds.CRD, name(old))["metadata"]})
    for kind in old_crds.KINDS:
        old_crds.wait_readable(api, api.path(kind))

    assert living(api) == moved
    assert members(api) == pooled
    assert api.get("SandboxClaim", "bound")["spec"] == bound["spec"]
    if release == old_crds.V1:
        assert api.get("Sandbox", "between-pods")["spec"]["failedPodPolicy"] == "Recreate"
        assert api.get("SandboxWarmPool", "pool")["spec"]["readinessGracePeriodSeconds"] == 600
