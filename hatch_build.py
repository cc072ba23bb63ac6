"""The build hook: it puts the top folders in the package, and records the commit and the time."""

import json
import os
import runpy
import tempfile
import time
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# These are at the top of the repository, and a wheel installs them inside `sandkeeper`.
FOLDERS = ("chart", "controller", "examples", "policies", "webhook")


class Hook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        # An editable install reads the checkout. Copies of its files would only go stale.
        if version == "editable":
            return
        included = build_data["force_include"]
        if self.target_name == "wheel":
            included.update({folder: f"sandkeeper/{folder}" for folder in FOLDERS})
        source = runpy.run_path(str(Path(self.root, "sandkeeper/version.py")))
        # A wheel that is built from a source archive keeps the archive's stamp.
        if not source["STAMP"].exists():
            stamp = Path(self._scratch.name, source["STAMP"].name)
            # The image's build context has no .git, so the Dockerfile passes the commit in.
            commit = os.environ.get("SANDKEEPER_COMMIT") or source["origin"]()["commit"]
            stamp.write_text(json.dumps({"commit": commit, "date": _build_time()}))
            included[str(stamp)] = f"sandkeeper/{stamp.name}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()


def _build_time() -> str:
    """Return the present time, or SOURCE_DATE_EPOCH, which a reproducible build sets."""
    seconds = int(os.environ.get("SOURCE_DATE_EPOCH") or time.time())
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))
