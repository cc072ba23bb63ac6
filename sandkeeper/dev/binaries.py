"""Kubernetes, etcd and Helm from conda-forge, fetched on first use into the user's cache."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from sandkeeper.dev.errors import DevError
from sandkeeper.dev.waiting import locked

KUBERNETES_VERSION = "1.34.3"
NGINX = "nginx=1.31"


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sandkeeper"


def kubernetes() -> Path:
    """Return the folder that holds the control plane, etcd, kubelet, kubectl and Helm 3."""
    parts = [f"kubernetes-{part}={KUBERNETES_VERSION}" for part in ("server", "node", "client")]
    specs = [*parts, "kubernetes-helm=3.19", "etcd"]
    return _fetch(f"Kubernetes {KUBERNETES_VERSION}, etcd and Helm", specs)


def helm(major: int = 3) -> Path:
    """Return the path of Helm 3 or Helm 4."""
    return (kubernetes() if major == 3 else _fetch("Helm 4", ["kubernetes-helm=4"])) / "helm"


def actionlint() -> Path:
    """Return the path of the checker for GitHub workflows."""
    return _fetch("actionlint", ["actionlint"]) / "actionlint"


def prometheus() -> Path:
    """Return the path of the Prometheus server, for the tests of the dashboard and the alerts."""
    return _fetch("Prometheus", ["prometheus"]) / "prometheus"


def nginx() -> Path:
    """Return the path of the gateway's proxy. The one in `bin` is only a script around it."""
    return _fetch("nginx", [NGINX]).with_name("sbin") / "nginx"


def caddy() -> Path:
    """Return the path of Caddy, which the benchmark compares the gateway with."""
    return _fetch("Caddy", ["caddy=2.11"]) / "caddy"


def wrk() -> Path:
    """Return the path of the benchmark's load generator."""
    return _fetch("wrk", ["wrk"]) / "wrk"


def _fetch(title: str, specs: list[str]) -> Path:
    prefix = cache_folder() / f"tools-{hashlib.sha256(' '.join(specs).encode()).hexdigest()[:12]}"
    complete = prefix / ".complete"
    if not complete.exists():
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with locked(prefix.with_suffix(".lock"), f"downloading {title}"):
            if not complete.exists():
                shutil.rmtree(prefix, ignore_errors=True)  # left by an interrupted download
                _install(title, specs, prefix)
                complete.touch()
    return prefix / "bin"


def _install(title: str, specs: list[str], prefix: Path) -> None:
    command = [sys.executable, "-P", "-m", "sandkeeper.dev.download", title, str(prefix), *specs]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        raise DevError(
            f"could not fetch {title} from conda-forge: {done.stdout.strip()}\n"
            "Check the network and the free disk space. Behind a proxy, set HTTPS_PROXY, "
            "and SSL_CERT_FILE if it has a CA of its own."
        )
