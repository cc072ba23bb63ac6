"""The controller of version 0.1.0, taken from the git history, as a baseline."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

COMMIT = "895ce6a"


@contextmanager
def checked_out() -> Iterator[dict[str, str]]:
    """Yield the environment in which the controller starts from that version's code."""
    git = ["git", "-C", str(Path(__file__).parents[1]), "archive", COMMIT]
    archive = subprocess.run(git, stdout=subprocess.PIPE, check=True).stdout
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield {"PYTHONPATH": folder}
