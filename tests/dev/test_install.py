"""Installed outside the checkout, the command brings all that it needs and nothing else."""

import json
import shutil
import sys
from datetime import UTC, datetime
from email import message_from_string
from pathlib import Path

import pytest

from sandkeeper.dev.cluster import Cluster
from sandkeeper.paths import CHART
from sandkeeper.version import build_info
from tests.support.kube import Kube
from tests.support.tools import Tool

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("install")]

CHECKOUT = CHART.parent
FOLDERS = ("chart", "controller", "examples", "policies", "webhook")
uv = Tool(Path(sys.executable).with_name("uv"))
THE_MANUALS_IMPORT = """
import json
from sandkeeper.dev.cluster import Settings, temporary_cluster
from sandkeeper.version import build_info
print(json.dumps(build_info()._asdict()))
"""


def git(repository, *arguments):
    author = "-c", "user.name=test", "-c", "user.email=test@example.com"
    return Tool("git", "-C", repository, *author)(*arguments).stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The work tree, committed elsewhere, so that uncommitted changes are tested too."""
    folder = tmp_path_factory.mktemp("source") / "repository"
    ignored = shutil.ignore_patterns(".git", ".venv", ".*_cache", "__pycache__")
    shutil.copytree(CHECKOUT, folder, symlinks=True, ignore=ignored)
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "commit", "--no-gpg-sign", "--no-verify", "--message", "Work tree")
    return folder


@pytest.fixture(scope="module", params=["wheel", "git"])
def venv(request, repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    source = f"git+{repository.as_uri()}"
    if request.param == "wheel":
        # With no option, uv builds the wheel from the source archive, which checks that too.
        uv("build", "--out-dir", folder / "dist", repository)
        [source] = (folder / "dist").glob("*.whl")
    uv("venv", "--python", sys.executable, folder / "venv")
    versions = CHECKOUT / "requirements-dev.lock"
    uv("pip", "install", "--python", folder / "venv", "--constraints", versions, source)
    return folder / "venv"


@pytest.fixture
def users_folder(tmp_path):
    """A folder whose own modules have the names of the repository's top folders."""
    for name in ("policies", "controller", "webhook"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the wrong module was imported')")
    return tmp_path


def test_it_installs_every_file_and_one_package(venv, repository):
    [info] = venv.glob("lib/*/site-packages/sandkeeper-*.dist-info")
    record = {line.partition(",")[0] for line in (info / "RECORD").read_text().splitlines()}
    own = set(git(repository, "ls-files", "sandkeeper").split())
    links = {f"sandkeeper/{folder}" for folder in FOLDERS}
    moved = {f"sandkeeper/{path}" for path in git(repository, "ls-files", *FOLDERS).split()}

    installed = {path for path in record if not path.startswith((info.name, "../../../bin/"))}
    assert installed == (own - links) | moved | {"sandkeeper/build.json"}
    metadata = message_from_string((info / "METADATA").read_text())
    assert metadata["License-Expression"] == "Apache-2.0"
    assert (info / "licenses/LICENSE").read_text() == (CHECKOUT / "LICENSE").read_text()


def test_it_can_be_imported_and_knows_its_commit(venv, repository, users_folder):
    shown = Tool(venv / "bin/python")("-c", THE_MANUALS_IMPORT, cwd=users_folder).stdout

    build = json.loads(shown)
    assert build["version"] == build_info().version
    assert build["commit"] == git(repository, "rev-parse", "HEAD").strip()
    assert datetime.fromisoformat(build["date"]) <= datetime.now(UTC)


def test_an_installed_command_serves_a_claim(venv, users_folder):
    folder = users_folder / "cluster"
    as_module = Tool(venv / "bin/python", "-m", "sandkeeper", "dev")
    as_script = Tool(venv / "bin/sandkeeper", "dev")

    try:
        as_script("up", "--dir", folder, "--nodes", 1, cwd=users_folder)
        assert str(folder) in as_module("env", "--dir", folder, cwd=users_folder).stdout
        assert Cluster(folder).processes.program("controller").argv[0].startswith(str(venv))
        api = Kube(folder / "kubeconfig")
        api.warm_pool()
        assert api.claim()["metadata"]["labels"]["agents.x-k8s.io/launch-type"] == "warm"
    finally:
        as_module("down", "--dir", folder, cwd=users_folder)
