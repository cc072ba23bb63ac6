"""Installing the chart, with the image that was loaded on the nodes."""

from pathlib import Path

from sandkeeper import paths
from sandkeeper.dev import binaries
from sandkeeper.dev.real.images import OPERATOR_REPOSITORY, OPERATOR_TAG
from sandkeeper.dev.real.machine import run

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
        *("--wait", "--timeout=10m"),
    )
