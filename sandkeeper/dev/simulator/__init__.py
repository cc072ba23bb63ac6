"""Simulated nodes: one process that acts as their kubelets and as a storage provisioner."""

import sys

from sandkeeper.dev.api import Api
from sandkeeper.dev.layout import Layout
from sandkeeper.dev.processes import Processes, Program
from sandkeeper.dev.simulator.nodes import node_names
from sandkeeper.policies.objects import dig, name


def start(layout: Layout, processes: Processes, nodes: int, *, runtime: bool = False) -> None:
    folder = [str(layout.state / "sandboxes")] if runtime else []
    kubeconfig = str(layout.state / "kubelets.kubeconfig")
    processes.define(
        "kubelets", Program([sys.executable, "-P", "-m", __name__, kubeconfig, str(nodes), *folder])
    )
    processes.start("kubelets")


def wait_usable(api: Api, processes: Processes, nodes: int) -> None:
    """Wait until a pod in the default namespace would start at once."""
    wanted = set(node_names(nodes))

    def registered() -> bool:
        return bool(api.list("StorageClass")) and wanted <= {name(n) for n in api.list("Node")}

    def prepared() -> bool:
        taints = [
            taint["key"]
            for node in api.list("Node")
            for taint in dig(node, "spec", "taints", default=())
            if name(node) in wanted
        ]
        account = api.find("ServiceAccount", "default")
        return account is not None and "node.kubernetes.io/not-ready" not in taints

    processes.wait_for("kubelets", registered, "the nodes to register")
    processes.wait_for("controller-manager", prepared, "the nodes to accept pods")
    processes.wait_for("scheduler", lambda: True, "the scheduler to run")
