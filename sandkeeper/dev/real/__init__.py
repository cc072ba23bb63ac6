"""A local cluster with real kubelets and containerd, in private Linux namespaces."""

from pathlib import Path

from sandkeeper.dev.errors import DevError
from sandkeeper.dev.progress import say
from sandkeeper.dev.real import cluster, images, release
from sandkeeper.dev.real.cluster import down, enforce, gateway_url, load, running
from sandkeeper.dev.real.machine import unavailable

__all__ = ["down", "enforce", "gateway_url", "load", "running", "unavailable", "up"]


def up(folder: Path, nodes: int = 2, operator: bool = True) -> Path:
    """Start a cluster in `folder`, by default with the chart installed. Return its kubeconfig."""
    if reason := unavailable():
        raise DevError(f"real nodes cannot run here: {reason}")
    if running(folder):
        raise DevError(f"a cluster already runs in {folder}; `sandkeeper dev down` ends it")
    try:
        kubeconfig = cluster.boot(folder, nodes)
        images.load_stand_ins(folder)
        if operator:
            say("Building the image (a minute or two at first; then only what changed)")
            images.load_operator(folder, images.build_operator())
            images.load_python(folder, images.build_python())
            say("Installing the chart with helm")
            release.install(kubeconfig)
    except BaseException:
        down(folder)
        raise
    return kubeconfig
