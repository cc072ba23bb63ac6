"""The controller of the commit that `--against` names, from the git history, as a baseline."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from bench.rig import Run


@contextmanager
def checked_out(run: Run) -> Iterator[dict[str, str]]:
    """Yield the environment in which the controller starts from that commit's code.

    Meanwhile no controller gets a flag that the commit does not know.
    """
    git = ["git", "-C", str(Path(__file__).parents[1]), "archive", "--end-of-options", run.against]
    archive = subprocess.run(git, stdout=subprocess.PIPE, check=True).stdout
    processes, today = run.local.processes, run.local.processes.program("controller")
    flags = {word: word[2:].partition("=")[0] for word in today.argv if word.startswith("--")}
    newer = {word for word, flag in flags.items() if f'"{flag}"'.encode() not in archive}
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        argv = [word for word in today.argv if word not in newer]
        processes.define("controller", replace(today, argv=argv))
        try:
            yield {"PYTHONPATH": folder}
        finally:
            processes.define("controller", today)
