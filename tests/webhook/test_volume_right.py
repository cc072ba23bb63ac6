"""Reading another sandbox's volume needs the right to restore it."""

import pytest

from sandkeeper.dev.api import ApiError
from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies import keys
from sandkeeper.policies.objects import name
from tests.support import roles
from tests.support.builders import claim, pod_template, template, volume
from tests.webhook.rights import grant

CLAIMS = "extensions.agents.x-k8s.io"
SNAPSHOTS = "snapshot.storage.k8s.io"
A_SANDBOXS = "reads a sandbox's files, which you may not restore"


def filled(**source):
    return [volume() | {"spec": volume()["spec"] | source}]


def copy_of(source, kind="PersistentVolumeClaim", **more):
    return claim(
        "copy", volumeClaimTemplates=filled(dataSource={"kind": kind, "name": source} | more)
    )


def pvc(called, **metadata):
    head = {"apiVersion": "v1", "kind": "PersistentVolumeClaim"}
    return head | {"metadata": {"name": called, **metadata}, "spec": volume()["spec"]}


def kept(api):
    marks = {"labels": {keys.KEPT_FOR: "set"}, "annotations": {keys.KEPT_NAME: "thesis"}}
    return name(api.create(pvc("data-thesis", **marks)))


def refusal(user, obj):
    try:
        user.create(obj, dryRun="All")
    except ApiError as error:
        return error.message
    return ""


def test_a_tenant_copies_only_the_volumes_that_they_may_restore(api):
    api.warm_pool(volumeClaimTemplates=[volume()], volumeClaimTemplatesPolicy="Overrides")
    running = f"data-{name(api.claim('essay'))}"
    api.create(pvc("dataset"))
    tenant, thesis = roles.tenant(api), copy_of(kept(api))

    assert A_SANDBOXS in refusal(tenant, thesis)
    assert A_SANDBOXS in refusal(tenant, copy_of(running))
    assert "may not restore" in refusal(tenant, copy_of("data-later"))
    assert "PersistentVolumeClaim/dataset" in refusal(tenant, copy_of("dataset"))
    assert "essay" not in refusal(tenant, copy_of(running))

    grant(api, tenant, "restore", "sandboxclaims", CLAIMS, ["thesis", "VolumeSnapshot/golden"])

    wait_for(lambda: not refusal(tenant, thesis), "the right to take effect")
    assert refusal(tenant, copy_of("golden", "VolumeSnapshot", apiGroup=SNAPSHOTS)) == ""
    assert "may not restore" in refusal(tenant, copy_of(running))


def test_each_field_is_checked_also_in_an_edit_and_no_other_volume_needs_the_webhook(api, webhook):
    tenant, source = roles.tenant(api), {"kind": "PersistentVolumeClaim", "name": kept(api)}
    tenant.create(claim(volumeClaimTemplates=[volume()]))
    ways = {
        "dataSource": source,
        "dataSourceRef": source,
        "volumeName": "pv-1",
        "selector": {"matchLabels": {"a": "b"}},
    }

    for field, value in ways.items():
        spec = {"volumeClaimTemplates": filled(**{field: value})}
        assert f"[0].spec.{field}: " in refusal(tenant, claim("new", **spec))
        with pytest.raises(ApiError, match="may not restore"):
            tenant.patch("SandboxClaim", "claim", {"spec": spec})
    assert "needs spec.restoreFrom" in refusal(tenant, claim("new", restoreSet="set"))
    with webhook.stopped():
        assert "failed calling webhook" in refusal(tenant, copy_of(source["name"]))
        assert refusal(tenant, claim("new", volumeClaimTemplates=[volume()])) == ""


def test_a_template_mounts_no_other_sandboxs_volume(api):
    def mounting(called):
        volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": called}}]
        return template(podTemplate=pod_template(volumes=volumes))

    author, editor = roles.template_author(api), roles.template_author(api)
    api.create(pvc("dataset"))
    grant(api, editor, "create", "persistentvolumeclaims")

    assert A_SANDBOXS in refusal(author, mounting(kept(api)))
    assert "may not restore" in refusal(author, mounting("data-later"))
    assert refusal(author, mounting("dataset")) == ""
    assert refusal(editor, mounting("data-later")) == ""


@pytest.fixture
def snapshots(api):
    """The kind, with no driver. Its removal also shows that only our own CRDs are guarded."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    approval = {"api-approved.kubernetes.io": "unapproved, for a test"}
    crd = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"volumesnapshots.{SNAPSHOTS}", "annotations": approval},
        "spec": {
            "group": SNAPSHOTS,
            "scope": "Namespaced",
            "names": {"kind": "VolumeSnapshot", "plural": "volumesnapshots"},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }
    api.create(crd)
    wait_for(lambda: api.serves("VolumeSnapshot"), "snapshots to be served")
    yield
    api.delete(crd["kind"], name(crd))
    api.wait_gone(crd["kind"], name(crd))


def test_a_snapshot_is_whose_its_volume_is(api, snapshots):
    tenant, refusals = roles.tenant(api), []
    for source in (kept(api), name(api.create(pvc("dataset")))):
        head = {"apiVersion": f"{SNAPSHOTS}/v1", "kind": "VolumeSnapshot"}
        spec = {"source": {"persistentVolumeClaimName": source}}
        api.create(head | {"metadata": {"name": source}, "spec": spec})
        refusals.append(refusal(tenant, copy_of(source, "VolumeSnapshot", apiGroup=SNAPSHOTS)))

    assert A_SANDBOXS in refusals[0]
    assert "VolumeSnapshot/dataset" in refusals[1]
