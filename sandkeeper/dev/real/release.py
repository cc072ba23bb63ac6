"""Installing the chart, with the image that was loaded on the nodes."""

from pathlib import Path

from sandkeeper import paths
from sandkeeper.dev import binaries
from sandkeeper.dev.api import Api
from sandkeeper.dev.operator import admits
from sandkeeper.dev.real.cluster import HUB
from sandkeeper.dev.real.images import OPERATOR_REPOSITORY, OPERATOR_TAG
from sandkeeper.dev.real.machine import run
from sandkeeper.dev.waiting import wait_for

NAME, NAMESPACE = "sandkeeper", "sandkeeper-system"
GATEWAY_NAMESPACE = "agent-sandbox-system"
LOCAL_IMAGE = f"--set=image.repository={OPERATOR_REPOSITORY},image.tag={OPERATOR_TAG}"


def install(kubeconfig: Path) -> None:
    run(
        *(binaries.kubernetes() / "kubectl", "create", "namespace", GATEWAY_NAMESPACE),
        f"--kubeconfig={kubeconfig}",
    )
    run(
        *(binaries.helm(), "install", NAME, paths.CHART, LOCAL_IMAGE),
        *(f"--kubeconfig={kubeconfig}", f"--namespace={NAMESPACE}", "--create-namespace"),
        "--set=gateway.enabled=true,gateway.auth=none",
        f"--set=gateway.peers[0].ipBlock.cidr={HUB}/32",
        *("--wait", "--timeout=10m"),
    )
    wait_admitting(Api(kubeconfig))


def wait_admitting(api: Api) -> None:
    """Helm waits for the webhook's pods, and kube-proxy learns of them a moment later."""
    wait_for(lambda: admits(api), "the API server to reach the webhook")
