"""Installed outside the checkout, the command brings all that it needs."""

import shutil
import sys
from pathlib import Path

from sandkeeper.dev.cluster import Cluster
from sandkeeper.paths import CHART
from tests.support.kube import Kube
from tests.support.tools import Tool

CHECKOUT = CHART.parent
uv = Tool(Path(sys.executable).with_name("uv"))


def wheel(tmp_path):
    # With no option, uv builds the wheel from the source archive, which checks that too.
    uv("build", "--out-dir", tmp_path / "dist", CHECKOUT)
    return next((tmp_path / "dist").glob("*.whl"))


def git_url(tmp_path):
    """Commit the work tree elsewhere, so that uncommitted changes are tested too."""
    repository = tmp_path / "repository"
    shutil.copytree(
        CHECKOUT,
        repository,
        symlinks=True,
        ignore=shutil.ignore_patterns(".git", ".venv", ".*_cache"),
    )
    git = Tool("git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.com")
    git("init")
    git("add", ".")
    git("commit", "--no-gpg-sign", "--no-verify", "--message", "Work tree")
    return f"git+{repository.as_uri()}"


def test_a_git_url_installs_the_same_files_as_the_wheel(tmp_path):
    def installed(source):
        target = tmp_path / f"from-{source.__name__}"
        options = f"--python={sys.executable}", "--no-deps", f"--target={target}"
        uv("pip", "install", *options, source(tmp_path))
        return {
            path.relative_to(target) for path in target.rglob("*") if not path.match("uv_*.json")
        }

    files = installed(git_url)

    assert Path("sandkeeper/chart/Chart.yaml") in files
    assert files == installed(wheel)


def test_an_installed_command_serves_a_claim(tmp_path):
    venv, folder = tmp_path / "venv", tmp_path / "cluster"
    uv("venv", "--python", sys.executable, venv)
    versions = CHECKOUT / "requirements-dev.lock"
    uv("pip", "install", "--python", venv, "--constraints", versions, wheel(tmp_path))
    installed = Tool(venv / "bin" / "sandkeeper", "dev")

    try:
        installed("up", "--dir", folder, "--nodes", 1, cwd=tmp_path)
        assert Cluster(folder).processes.program("controller").argv[0].startswith(str(venv))
        api = Kube(folder / "kubeconfig")
        api.warm_pool()
        assert api.claim()["metadata"]["labels"]["agents.x-k8s.io/launch-type"] == "warm"
    finally:
        installed("down", "--dir", folder, cwd=tmp_path)
