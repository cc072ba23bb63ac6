"""What a pod runs around the runtime's start. It loads little, since a pod waits for each step.

install TARGET       in our image: copy the runtime to a volume
seed SOURCE TARGET   in the sandbox's image: copy what that has in the working directory
wait                 in the sandbox: return once the runtime listens
"""

import os
import shutil
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from sandkeeper.runtime import contract

_WAIT_SECONDS = 120
_CHOWN, _DAC_OVERRIDE = 1, 2


def install(target: str) -> None:
    for part in Path(contract.BUNDLE).iterdir():
        shutil.copytree(part, Path(target, part.name), dirs_exist_ok=True)


def seed(source: str, target: str) -> None:
    """The volume that makes the directory writable would hide the image's own files there."""
    done, partial = Path(target), Path(f"{target}.partial")
    if done.exists():  # init containers run again after a node's restart, and the work is here
        return
    shutil.rmtree(partial, ignore_errors=True)
    if os.path.isdir(source):
        _copy(Path(os.path.realpath(source)), partial)
    partial.mkdir(exist_ok=True)
    partial.chmod(partial.stat().st_mode | 0o700)
    partial.rename(done)


def _copy(source: Path, target: Path) -> None:
    try:
        if source.is_dir() and not source.is_symlink():
            children = list(source.iterdir())
            target.mkdir()
            for child in children:
                _copy(child, target / child.name)
            shutil.copystat(source, target)
        elif source.is_symlink() or source.is_file():
            shutil.copy2(source, target, follow_symlinks=False)
    except PermissionError:
        print(f"{source} is left out, since uid {os.getuid()} may not read it", file=sys.stderr)
    # Root without these two capabilities could not write to what it has given away.
    if _has_capabilities(_CHOWN | _DAC_OVERRIDE):
        with suppress(OSError):
            found = source.lstat()
            os.lchown(target, found.st_uid, found.st_gid)


@cache
def _has_capabilities(wanted: int) -> bool:
    status = Path("/proc/self/status").read_text()
    return int(status.partition("CapEff:")[2].split()[0], 16) & wanted == wanted


def wait() -> None:
    deadline = time.monotonic() + _WAIT_SECONDS
    while time.monotonic() < deadline:
        with socket.socket() as attempt:
            if attempt.connect_ex(("127.0.0.1", contract.PORT)) == 0:
                return
        time.sleep(0.02)
    sys.exit(f"The runtime did not listen within {_WAIT_SECONDS} s")


if __name__ == "__main__":
    steps: dict[str, Callable[..., None]] = {"install": install, "seed": seed, "wait": wait}
    steps[sys.argv[1]](*sys.argv[2:])
