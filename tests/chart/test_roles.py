"""What the roles for users allow, as the API server judges it."""

import pytest

from sandkeeper.dev.api import ApiError
from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies.objects import name
from tests.chart.rendering import grant_gateway, of_kind, render
from tests.support import roles
from tests.support.builders import claim, pool, sandbox, template

CORE, EXTENSIONS = "agents.x-k8s.io", "extensions.agents.x-k8s.io"
READ = "get", "list", "watch"
WRITE = "create", "update", "patch", "delete", "deletecollection"


def each(verbs, group, *resources):
    return {(group, resource, verb) for resource in resources for verb in verbs}


TENANT = each(READ + WRITE, EXTENSIONS, "sandboxclaims")
AUTHOR = each(READ + WRITE, EXTENSIONS, "sandboxtemplates", "sandboxwarmpools")
AUTHOR |= each(("get", "update", "patch"), EXTENSIONS, "sandboxwarmpools/scale")
VIEWER = each(READ, EXTENSIONS, "sandboxclaims", "sandboxtemplates", "sandboxwarmpools")
VIEWER |= each(READ, CORE, "sandboxes") | each(READ, "sandkeeper.io", "sandboxpolicies")
VIEWER |= each(READ, "", "events")
RESTORE = each(["restore"], EXTENSIONS, "sandboxclaims")
RESTORER = RESTORE | each(("get", "list"), "", "persistentvolumeclaims")
GATEWAY_USER = each(["create"], CORE, "sandboxes/proxy")
BACKEND = TENANT | GATEWAY_USER | each(READ, CORE, "sandboxes")
BACKEND |= each(["create"], CORE, "sandboxes/link")


def rights(client):
    """Return each (group, resource, verb) that the client has in its namespace."""
    review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectRulesReview"}
    status = client.create(review | {"spec": {"namespace": client.namespace}})["status"]
    return {
        right
        for rule in status["resourceRules"]
        for group in rule["apiGroups"]
        for right in each(rule["verbs"], group, *rule["resources"])
    }


def forbidden(action, *arguments):
    with pytest.raises(ApiError) as refusal:
        action(*arguments)
    return refusal.value.code == 403


def test_each_role_grants_exactly_the_rights_in_the_manual(cluster, api):
    grant_gateway(cluster)
    everybody = rights(api.as_user("nobody"))

    assert rights(roles.tenant(api)) - everybody == TENANT
    assert rights(roles.template_author(api)) - everybody == AUTHOR
    assert rights(roles.viewer(api)) - everybody == VIEWER
    assert rights(roles.user_with(api, "sandkeeper-restorer")) - everybody == RESTORER
    assert rights(roles.user_with(api, "sandkeeper-gateway-user")) - everybody == GATEWAY_USER
    assert rights(roles.user_with(api, "sandkeeper-backend")) - everybody == BACKEND


def test_each_role_can_do_its_job_and_not_the_others(api, new_namespace):
    tenant, author, viewer = roles.tenant(api), roles.template_author(api), roles.viewer(api)
    script = {"podExec": {"script": "#!/bin/sh\ntrue\n"}}

    author.warm_pool()
    author.patch("SandboxWarmPool", "pool", {"spec": {"replicas": 0}}, "scale")
    tenant.create(claim(ttl={"seconds": 600}))
    tenant.wait_ready("SandboxClaim", "claim")
    tenant.annotate("SandboxClaim", "claim", {"agents.x-k8s.io/extend-by": "1h"})
    bound = name(viewer.sandbox_of("claim"))

    assert forbidden(tenant.get, "Sandbox", bound)
    assert forbidden(tenant.set_status, "SandboxClaim", "claim", {"ttlClock": None})
    assert forbidden(tenant.create, pool("own"))
    assert forbidden(tenant.within(new_namespace().namespace).create, claim())
    assert forbidden(author.create, claim("own"))
    assert forbidden(author.create, sandbox())
    assert forbidden(viewer.delete, "SandboxClaim", "claim")
    with pytest.raises(ApiError, match="pods/exec"):
        author.create(template("probed", activityProbe=script))
    tenant.delete("SandboxClaim", "claim")
    viewer.wait_gone("Sandbox", bound)


def test_the_built_in_roles_gain_these_rights_only_on_request(api):
    def ours(client):
        return {right for right in rights(client) if right[0] in (CORE, EXTENSIONS)}

    def apply(values):
        for role in of_kind(
            render(values | {"gateway": {"enabled": True, "auth": "token"}}), "ClusterRole"
        ):
            if role["metadata"]["labels"]["app.kubernetes.io/component"] == "user-role":
                api.apply(role)

    view, edit = roles.user_with(api, "view"), roles.user_with(api, "edit")
    viewing = {right for right in VIEWER if right[0] in (CORE, EXTENSIONS)}
    assert ours(view) == ours(edit) == set()

    try:
        apply({"userRoles": {"aggregate": True}})
        editing = TENANT | AUTHOR | RESTORE | BACKEND | viewing
        wait_for(lambda: ours(edit) == editing, "edit to gain the rights")
        wait_for(lambda: ours(view) == viewing, "view to gain the rights")
    finally:
        apply({})
    wait_for(lambda: not ours(edit) | ours(view), "both to lose the rights")
