"""`sandkeeper crds`, on a control plane of its own, since these tests replace and delete CRDs."""

import pytest
import yaml
from typer.testing import CliRunner

from sandkeeper.cli.app import app
from sandkeeper.dev.cluster import Settings, temporary_cluster
from sandkeeper.dev.loopback import free_port
from sandkeeper.policies.objects import annotations, dig, name, owner_reference, uid
from sandkeeper.policies.schemas import UPSTREAM_RELEASE
from sandkeeper.takeover import api as takeover_api
from sandkeeper.takeover import old_version
from sandkeeper.takeover.checks import chart_crds
from tests.support import builders
from tests.support.kube import Kube
from tests.takeover import old_crds, stand_in
from tests.takeover.hook import as_the_hook
from tests.takeover.old_crds import CRD
from tests.takeover.stand_in_webhook import Converter

pytestmark = pytest.mark.xdist_group("takeover")

SANDBOXES = "sandboxes.agents.x-k8s.io"


@pytest.fixture(scope="module")
def bare():
    with temporary_cluster(Settings(nodes=0, operator=False, audit=False)) as cluster:
        namespace = {"name": stand_in.NAMESPACE}
        cluster.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": namespace})
        yield cluster


@pytest.fixture
def api(bare):
    client = Kube(bare.kubeconfig)
    yield client
    old_crds.remove_all(client)
    client.within(stand_in.NAMESPACE).delete_all("Lease")


@pytest.fixture
def crds(bare):
    def run(*options):
        command = ["crds", f"--kubeconfig={bare.kubeconfig}", *options]
        return CliRunner().invoke(app, command, catch_exceptions=False)

    return run


@pytest.fixture
def converter(tmp_path):
    running = Converter(tmp_path)
    yield running
    running.stop()


@pytest.fixture
def old_records(api, converter):
    """A cluster that began before v0.5: three suspended Sandboxes still stored as v1alpha1."""
    old_crds.install(api, "v1alpha1", converter.config)
    spec = {"replicas": 0, "podTemplate": builders.pod_template()}
    made = [old_crds.create_old(api, "Sandbox", f"old-{n}", spec) for n in range(3)]
    old_crds.install(api, "v1beta1", converter.config)
    return made


def specs(api):
    return {name(crd): crd["spec"] for crd in api.list(CRD)}


def listing_v1alpha1(api):
    return {crd for crd, spec in specs(api).items() if old_version.UNSERVED in spec["versions"]}


def assert_taken_over(api, old_records):
    for ours in chart_crds():
        live = api.get(CRD, name(ours))
        # Were the API server to drop or add anything, Helm 4's next apply would conflict.
        served, *unserved = live["spec"]["versions"]
        assert [served] == ours["spec"]["versions"]
        assert unserved in ([], [old_version.UNSERVED])
        assert live["spec"]["conversion"] == {"strategy": "None"}
        assert live["status"]["storedVersions"] == ["v1beta1"]
    for old in old_records:
        found = old_crds.wait_readable(api, api.path("Sandbox", name(old)))
        assert (uid(found), found["spec"]["operatingMode"]) == (uid(old), "Suspended")
        assert found["spec"]["podTemplate"] == old["spec"]["podTemplate"]


def test_creates_the_crds_and_then_changes_nothing(api, crds):
    assert crds("--check").stdout == "Nothing stands in the way.\n"
    assert api.list(CRD) == []

    assert crds().output.count(": created") == 5
    assert crds().output.count(": unchanged") == 5
    assert_taken_over(api, [])
    assert listing_v1alpha1(api) == set()


def test_migrates_old_records_while_their_webhook_runs(
    api, crds, converter, old_records, monkeypatch
):
    monkeypatch.setattr(takeover_api, "PAGE_SIZE", 2)
    api.annotate(CRD, SANDBOXES, {"example.com/owner": "platform"})

    result = crds()
    converter.stop()

    assert result.exit_code == 0, result.output
    assert f"{SANDBOXES}: 3 stored as v1beta1" in result.output
    assert_taken_over(api, old_records)
    assert annotations(api.get(CRD, SANDBOXES))["example.com/owner"] == "platform"
    # Its managedFields still name v1alpha1, which must not stop a GitOps tool.
    api.apply(builders.sandbox("old-0", operatingMode="Suspended", labels={"applied": "yes"}))


def test_v1alpha1_is_listed_while_field_owners_name_it(api, crds, old_records):
    assert crds().exit_code == 0
    assert len(listing_v1alpha1(api)) == 4  # it was served until now

    assert crds().exit_code == 0
    assert listing_v1alpha1(api) == {SANDBOXES}

    [chart] = (ours for ours in chart_crds() if name(ours) == SANDBOXES)
    api.patch(CRD, SANDBOXES, {"spec": {"versions": chart["spec"]["versions"]}})
    assert f"{SANDBOXES}: updated" in crds().output
    assert listing_v1alpha1(api) == {SANDBOXES}

    api.delete_all("Sandbox")
    assert crds().exit_code == 0
    assert listing_v1alpha1(api) == set()


def test_refuses_while_the_webhook_is_down_and_its_fix_works(api, crds, converter, old_records):
    # Read once, so that the API server's cache could hide that the records are still old.
    old_crds.wait_readable(api, api.path("Sandbox"))
    converter.stop()
    before = specs(api)

    refused = crds()

    assert refused.exit_code == 1
    assert "start agent-sandbox's controller again" in refused.stderr
    assert specs(api) == before
    assert "v1alpha1" in api.get(CRD, SANDBOXES)["status"]["storedVersions"]

    converter.start()
    old_crds.wait_readable(api, api.path("Sandbox"))
    assert "run `sandkeeper crds --storage-only` before you stop" in crds("--check").output
    assert crds("--storage-only").exit_code == 0
    assert specs(api) == before
    converter.stop()
    assert crds().exit_code == 0
    assert_taken_over(api, old_records)


@pytest.mark.parametrize("options", [[], ["--storage-only"], ["--check"]], ids=str)
def test_refuses_old_records_whose_webhook_was_unplugged(api, crds, old_records, options):
    api.patch(CRD, SANDBOXES, {"spec": {"conversion": {"strategy": "None", "webhook": None}}})
    before = specs(api)

    refused = crds(*options)

    assert refused.exit_code == 1
    assert "restore agent-sandbox's CRD and controller" in refused.output
    assert specs(api) == before
    assert "v1alpha1" in api.get(CRD, SANDBOXES)["status"]["storedVersions"]


def test_renews_owner_references_or_says_who_may(api, crds, bare, old_records, tmp_path):
    foreign = owner_reference(api.get("ServiceAccount", "default"), controller=False)
    metadata = {"name": "child", "ownerReferences": [foreign, owner_reference(old_records[0])]}
    spec = {"clusterIP": "None"}
    api.create({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})
    assert "Warning: owner references: 1 name v1alpha1" in crds("--check").output
    before = specs(api)

    refused = crds(f"--kubeconfig={as_the_hook(api, bare, tmp_path)}")

    assert refused.exit_code == 1
    assert "run `sandkeeper crds --storage-only` as a cluster administrator" in refused.stderr
    assert specs(api) == before
    assert "owner references: 1 renewed" in crds("--storage-only").output
    current = owner_reference(api.get("Sandbox", "old-0"))
    assert api.get("Service", "child")["metadata"]["ownerReferences"] == [foreign, current]
    assert crds(f"--kubeconfig={tmp_path / 'hook'}").exit_code == 0
    assert_taken_over(api, old_records)


def test_refuses_a_release_that_still_stores_v1alpha1(api, crds, converter):
    old_crds.install(api, "v1alpha1", converter.config)
    before = specs(api)

    refused = crds()

    assert refused.exit_code == 1
    assert refused.stderr.count("it stores v1alpha1") == 4
    assert specs(api) == before


def test_refuses_to_drop_a_field_that_an_object_uses(api, crds, converter):
    later = old_crds.crd("Sandbox", "v1beta1", converter.config)
    spec = dig(later["spec"]["versions"][0], "schema", "openAPIV3Schema", "properties")
    spec["spec"] = spec["spec"] | old_crds.OPEN
    api.create(later)
    api.wait(CRD, SANDBOXES, lambda _: api.serves("Sandbox"))
    api.create(builders.sandbox("new", snapshotFrom="monday"))

    refused = crds()

    assert refused.exit_code == 1
    assert (
        f"follows agent-sandbox {UPSTREAM_RELEASE} and does not know spec.snapshotFrom; "
        "1 would lose it, such as default/new"
    ) in refused.stderr
    api.patch("Sandbox", "new", {"spec": {"snapshotFrom": None}})
    assert crds().exit_code == 0


def test_a_later_releases_default_and_status_are_named_and_do_not_block(api, crds):
    later = old_crds.crd("Sandbox", "v1beta1", None, old_crds.V1)
    schema = dig(later["spec"]["versions"][0], "schema", "openAPIV3Schema", "properties")
    schema["spec"]["properties"]["resizing"] = {"type": "string", "default": "Never"}
    api.create(later)
    api.wait(CRD, SANDBOXES, lambda _: api.serves("Sandbox"))
    api.create(builders.sandbox("new", resizing="InPlace"))
    api.set_status("Sandbox", "new", {"resizes": 1})
    assert "Blocker" in crds("--check").stdout

    api.patch("Sandbox", "new", {"spec": {"resizing": None}})  # the CRD puts its default back
    report = crds("--check")

    assert report.exit_code == 0
    assert "not know spec.resizing; 1 would lose it" in report.stdout
    assert "not know status.resizes; 1 would lose it" in report.stdout
    assert crds().exit_code == 0


@pytest.fixture
def old(api):
    client = api.within(stand_in.NAMESPACE)
    yield client
    client.delete_all("Deployment")
    client.delete_all("ConfigMap", labelSelector="test")


@pytest.mark.parametrize(
    ("maker", "values", "reason", "exit_code"),
    [
        pytest.param("someone", "", "DependenciesReady", 0, id="hand-made-config-map"),
        pytest.param("sandkeeper", "", "DependenciesReady", 1, id="value-removed"),
        pytest.param("sandkeeper", "example.org", "DependenciesReady", 1, id="value-changed"),
        pytest.param("sandkeeper", "example.com", "DependenciesReady", 0, id="value-kept"),
        pytest.param("sandkeeper", "", "InvalidMetadata", 0, id="refused-already"),
    ],
)
def test_the_hook_refuses_only_values_that_would_break_a_bound_claim(
    api, old, crds, maker, values, reason, exit_code
):
    old_crds.install(api, "v1beta1", None, old_crds.V1)
    marks = {"app.kubernetes.io/name": maker, "test": "yes"}
    metadata = {"name": "agent-sandbox-config", "labels": marks}
    data = {"allowed-label-domains": "example.com"}
    old.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
    api.create(builders.claim(additionalPodMetadata={"labels": {"ml.example.com/team": "a"}}))
    ready = {"type": "Ready", "status": "True", "reason": reason}
    api.set_status("SandboxClaim", "claim", {"sandbox": {"name": "x"}, "conditions": [ready]})

    result = crds(f"--namespace={old.namespace}", f"--allowed-label-domains={values}")

    assert result.exit_code == exit_code, result.output
    assert ("ml.example.com]" in result.stderr) == (exit_code == 1)


def test_refuses_to_run_beside_a_controller_that_holds_no_lease(old, crds):
    pod = builders.pod_template(labels={"a": "b"}, container={"args": ["--leader-elect=false"]})
    spec = {"selector": {"matchLabels": {"a": "b"}}, "template": pod}
    metadata = {"name": "agent-sandbox-controller"}
    old.create({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec})

    refused = crds(f"--leader-election-namespace={old.namespace}")

    assert refused.exit_code == 1
    assert "scale it to 0 before you install" in refused.stderr


def test_it_changes_the_cluster_of_the_context_and_names_it(api, bare, crds, tmp_path):
    config = yaml.safe_load(bare.kubeconfig.read_text())
    wanted = config["current-context"]
    nowhere = f"https://127.0.0.1:{free_port()}"
    config["clusters"].append({"name": "other", "cluster": {"server": nowhere}})
    other = config["contexts"][0]["context"] | {"cluster": "other"}
    config["contexts"].append({"name": "other", "context": other})
    (tmp_path / "two").write_text(yaml.safe_dump(config | {"current-context": "other"}))

    done = crds(f"--kubeconfig={tmp_path / 'two'}", f"--context={wanted}")
    unknown = crds("--context=absent")

    assert done.stderr == f"Changing the cluster at {api.access.server}\n"
    assert len(api.list(CRD)) == 5
    assert unknown.exit_code == 1
    assert "absent" in unknown.stderr


@pytest.mark.parametrize(
    ("seconds_left", "ours", "exit_code"),
    [
        pytest.param(3600, "sandkeeper-system", 1, id="held-elsewhere"),
        pytest.param(3600, stand_in.NAMESPACE, 0, id="shared"),
        pytest.param(1, "sandkeeper-system", 0, id="expired"),
    ],
)
def test_refuses_to_run_beside_another_controller(api, crds, seconds_left, ours, exit_code):
    lease = stand_in.held_lease(seconds_left)
    if seconds_left == 1:
        lease["spec"]["renewTime"] = "2020-01-01T00:00:00.000000Z"
    api.create(lease)

    result = crds(f"--leader-election-namespace={ours}")

    assert result.exit_code == exit_code
    assert ("set controller.leaderElectionNamespace to agent-sandbox-system" in result.stderr) == (
        exit_code == 1
    )
    assert len(api.list(CRD)) == (0 if exit_code else 5)


def test_check_names_the_crds_that_an_uninstall_or_prune_would_delete(api, crds, converter):
    old_crds.install(api, "v1beta1", converter.config)
    by_argocd, by_helm, protected, _ = (crd_name for crd_name, _ in old_crds.KINDS.values())
    tracked = {"argocd.argoproj.io/tracking-id": "old:apiextensions.k8s.io/x:y"}
    kept = {"argocd.argoproj.io/sync-options": "Delete=false, Prune=false"}
    api.annotate(CRD, by_argocd, tracked)
    api.annotate(CRD, by_helm, {"meta.helm.sh/release-name": "old"})
    api.annotate(CRD, protected, tracked | kept)

    result = crds("--check")

    assert result.exit_code == 0
    assert result.output.count("Warning:") == 2
    assert f"{by_argocd}: removing its ArgoCD application" in result.output
    assert f"{by_helm}: `helm uninstall old`" in result.output


def test_says_when_there_is_no_kubeconfig(tmp_path):
    (tmp_path / "empty").touch()

    result = CliRunner().invoke(app, ["crds", f"--kubeconfig={tmp_path / 'empty'}"])

    assert result.exit_code == 1
    assert "Set KUBECONFIG, or give --kubeconfig" in result.stderr
