"""The rights that the chart gives to its CRD hook, for a command that runs outside a pod."""

import yaml

from sandkeeper import paths
from sandkeeper.dev import binaries
from sandkeeper.policies.objects import name
from tests.support.tools import Tool


def as_the_hook(api, cluster, folder):
    """Return a kubeconfig with the rights that the chart gives to its hook."""
    only = "--show-only=templates/crd-hook/rbac.yaml"
    rendered = Tool(binaries.helm())("template", paths.CHART, only, "--namespace=default").stdout
    objects = [api.apply(obj) for obj in yaml.safe_load_all(rendered) if obj]
    account = next(obj for obj in objects if obj["kind"] == "ServiceAccount")
    token = api.request("POST", api.path("ServiceAccount", name(account), "token"), {"spec": {}})
    user = {"token": token["status"]["token"]}
    return cluster.layout.write_kubeconfig(folder / "hook", api.access.server, user)
