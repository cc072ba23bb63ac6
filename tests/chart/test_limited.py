"""The operator with only the rights of the limited mode."""

import pytest

from sandkeeper.dev.api import ApiError
from sandkeeper.policies.objects import name
from tests.chart.rendering import of_kind, one, pod_spec, render
from tests.support.builders import claim, pod_template, sandbox, volume

SERVERS = "sandkeeper-controller", "sandkeeper-webhook"


@pytest.fixture
def limited(api, controller):
    """Swap the cluster-wide rights for Roles in the test's namespace, with no exec or Secrets."""
    values = {"operator": {"watchNamespaces": [api.namespace]}}
    values["controller"] = {"rbac": {"podExec": False, "readSecrets": False}}
    objects = render(values, "--no-hooks")
    for obj in of_kind(objects, "Role", "RoleBinding"):
        if obj["metadata"]["namespace"] == api.namespace:
            api.create(obj)
    controller.stop()
    for each in SERVERS:
        api.delete("ClusterRoleBinding", each)
    try:
        controller.start(*pod_spec(objects, SERVERS[0])["containers"][0]["args"][1:])
        yield
    finally:
        for each in SERVERS:
            api.apply(one(render(), "ClusterRoleBinding", each))


def test_only_the_named_namespace_is_served(api, new_namespace, limited, controller):
    elsewhere = new_namespace()
    elsewhere.create(claim())
    api.warm_pool(service=True, volumeClaimTemplates=[volume()])

    bound = api.claim(ttl={"seconds": 3600})

    assert api.find("Service", name(bound))
    assert api.list("NetworkPolicy")
    with pytest.raises(ApiError, match="nodeSelecter"):
        api.create(sandbox(podTemplate=pod_template(nodeSelecter={})))
    assert "status" not in elsewhere.get("SandboxClaim", "claim")
    assert "forbidden" not in controller.log().lower()
