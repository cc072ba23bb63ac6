"""Giving a user one more right."""

from sandkeeper.dev.waiting import wait_for
from tests.support import roles


def grant(api, client, verb, resource, group="", names=()):
    rbac, metadata = "rbac.authorization.k8s.io", {"name": f"{client.user}-{verb}"}
    head = {"apiVersion": f"{rbac}/v1", "metadata": metadata}
    rule = {"apiGroups": [group], "resources": [resource], "verbs": [verb], "resourceNames": names}
    api.create(head | {"kind": "Role", "rules": [rule]})
    subjects = [{"kind": "User", "name": client.user}]
    api.create(
        head
        | {"kind": "RoleBinding", "roleRef": {"kind": "Role", **metadata}, "subjects": subjects}
    )
    if not names:
        wait_for(lambda: roles.may(client, verb, resource, group), "the right to take effect")
