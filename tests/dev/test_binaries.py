"""Fetching the cluster's programs."""

import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.tools import Tool

FETCH_HELM_4 = "from sandkeeper.dev import binaries; print(binaries.helm(4))"


@pytest.mark.slow
def test_first_uses_at_the_same_time_download_once(tmp_path):
    python = Tool(sys.executable, env={"XDG_CACHE_HOME": str(tmp_path)})

    with ThreadPoolExecutor() as threads:
        runs = list(threads.map(lambda _: python("-c", FETCH_HELM_4), range(3)))

    assert sum("Downloading" in run.stderr for run in runs) == 1
    (helm,) = {run.stdout.strip() for run in runs}
    assert Tool(helm)("version", "--short").stdout.startswith("v4.")


def test_with_no_network_the_error_says_what_to_check(tmp_path):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{refusing.getsockname()[1]}"
        env = {"XDG_CACHE_HOME": str(tmp_path), "HTTPS_PROXY": proxy, "NO_PROXY": ""}
        up = Tool(sys.executable, "-m", "sandkeeper", "dev", "up", env=env)

        failed = up("--dir", tmp_path / "cluster", check=False)

    assert failed.returncode == 1
    assert "could not fetch Kubernetes" in failed.stderr
    assert "HTTPS_PROXY" in failed.stderr
    assert "Traceback" not in failed.stderr
