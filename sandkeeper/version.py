"""Which version of Sandkeeper this is, and which commit it was built from.

The build hook loads this file before anything is installed, so it needs only the standard library.
"""

import json
import subprocess
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

UNKNOWN = "unknown"
# hatch_build.py writes this file into each wheel and source archive. A checkout does not have it.
STAMP = Path(__file__).with_name("build.json")


class BuildInfo(NamedTuple):
    version: str
    commit: str
    date: str


def build_info() -> BuildInfo:
    """Return the version, the commit and the time of the build, such as 2027-01-04T18:00:00Z.

    A checkout is never built, so it reports its current commit and the time of that commit.
    """
    return BuildInfo(version("sandkeeper"), **origin())


def origin() -> dict[str, str]:
    """Return `commit` and `date`, from the stamp of a build or else from git."""
    if STAMP.exists():
        return dict(json.loads(STAMP.read_text()))
    commit, date = _ask_git(STAMP.parents[1]) or (UNKNOWN, UNKNOWN)
    return {"commit": commit, "date": date}


def _ask_git(root: Path) -> list[str]:
    # Without this check, a copy of the source inside another repository would report its commit.
    if not (root / ".git").exists():
        return []
    shape = ["--format=%H %cd", "--date=format-local:%Y-%m-%dT%H:%M:%SZ", "--no-show-signature"]
    command = ["env", "TZ=UTC", "git", "log", "-1", *shape]
    return subprocess.run(command, cwd=root, capture_output=True, text=True).stdout.split()
