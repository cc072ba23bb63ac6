"""Clients that have only the rights of one of the chart's roles for users."""

import secrets

from sandkeeper.dev.waiting import wait_for

_RBAC = "rbac.authorization.k8s.io"


def tenant(api):
    """Return a client that may read and write claims in `api.namespace`, and nothing else."""
    return user_with(api, "sandkeeper-tenant")


def template_author(api):
    """Return a client that may read and write templates and pools in `api.namespace`."""
    return user_with(api, "sandkeeper-template-author")


def viewer(api):
    """Return a client that may read Sandkeeper's objects and Events in `api.namespace`."""
    return user_with(api, "sandkeeper-viewer")


def user_with(api, *roles):
    """Bind ClusterRoles to a new user in `api.namespace`, and return that user's client.

    The user's name is `client.user`, for `kubectl --as`.
    """
    user = f"user-{secrets.token_hex(4)}"
    client = api.as_user(user)
    client.user = user
    for role in roles:
        api.create(
            {
                "apiVersion": f"{_RBAC}/v1",
                "kind": "RoleBinding",
                "metadata": {"name": f"{user}-{role}"},
                "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": role},
                "subjects": [{"apiGroup": _RBAC, "kind": "User", "name": user}],
            }
        )
        _wait_in_force(client, api.get("ClusterRole", role))
    return client


def may(client, verb, resource, group=""):
    """Whether the API server allows the client a verb on a resource, such as "pods/exec"."""
    resource, _, subresource = resource.partition("/")
    asked = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
    review = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectAccessReview",
        "spec": {"resourceAttributes": asked | {"namespace": client.namespace}},
    }
    return client.create(review)["status"]["allowed"]


def _wait_in_force(client, role):
    rule = role["rules"][0]
    right = rule["verbs"][-1], rule["resources"][0], rule["apiGroups"][0]
    wait_for(lambda: may(client, *right), f"the binding of {role['metadata']['name']} to apply")
