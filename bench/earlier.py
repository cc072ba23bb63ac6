"""The controller of the commit that `--against` names, from the git history, as a baseline."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def checked_out(commit: str) -> Iterator[dict[str, str]]:
    """Yield the environment in which the controller starts from that commit's code."""
    git = ["git", "-C", str(Path(__file__).parents[1]), "archive", "--end-of-options", commit]
    archive = subprocess.run(git, stdout=subprocess.PIPE, check=True).stdout
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield {"PYTHONPATH": folder}
