"""How the user can run Sandkeeper again, for messages that suggest a next command."""

import shlex
import shutil
import sys
from pathlib import Path


def command() -> str:
    """Return the shell words that start Sandkeeper, which is often not on the PATH."""
    if shutil.which("sandkeeper"):
        return "sandkeeper"
    if Path(sys.argv[0]).name == "__main__.py":
        return shlex.join([sys.executable, "-m", "sandkeeper"])
    return shlex.quote(sys.argv[0])
