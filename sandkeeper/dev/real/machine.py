"""What real nodes need of this machine, and running its programs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from sandkeeper.dev.errors import DevError

CNI_PLUGINS = Path("/usr/lib/cni")
PACKAGE_OF = {
    "buildah": "buildah",
    "busybox": "busybox-static",
    "conntrack": "conntrack",
    "containerd": "containerd",
    "ip": "iproute2",
    "ipset": "ipset",
    "iptables": "iptables",
    "mmdebstrap": "mmdebstrap",
    "nft": "nftables",
    "openssl": "openssl",
    "runc": "runc",
    "unshare": "util-linux",
    str(CNI_PLUGINS / "ptp"): "containernetworking-plugins",
}


def search_path() -> str:
    return os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"])


def unavailable() -> str | None:
    """Say why real nodes cannot run on this machine and what to do, or None if they can."""
    if sys.platform != "linux":
        return "they need Linux"
    if os.geteuid() != 0:
        return "they need root; run the command with sudo"
    missing = [
        package
        for program, package in PACKAGE_OF.items()
        if not shutil.which(program, path=search_path())
    ]
    if missing:
        return f"programs are missing; run `apt-get install {' '.join(missing)}`"
    try:
        run("unshare", "--net", "--mount", "--cgroup", "--pid", "--fork", "--mount-proc", "true")
    except DevError:
        return "this machine refuses new namespaces; use a virtual machine, not a container"
    return None


def run(*command: str | Path, **options: Any) -> str:
    """Return a program's output, or raise DevError with the end of its complaints."""
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False, **options
    )
    if done.returncode:
        complaints = "\n".join((done.stderr or done.stdout).splitlines()[-20:])
        raise DevError(f"`{' '.join(map(str, command))}` failed:\n{complaints}")
    return str(done.stdout).strip()
