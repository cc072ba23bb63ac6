"""Runs one shell command with the claim's variables, and collects what it prints."""

import math
import os
import selectors
import shlex
import signal
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

MOST_OUTPUT_BYTES = 16 << 20
TIMED_OUT = 124  # the exit code of timeout(1)
_PIPE_BYTES = 1 << 20  # no pipe holds more, so one read empties it
_POLL_SECONDS = 0.05


def claim_variables(env_file: Path) -> dict[str, str]:
    """Read the file anew for each command, since it arrives with the claim and can be replaced."""
    try:
        words = shlex.split(os.fsdecode(env_file.read_bytes()))
    except FileNotFoundError:
        return {}
    return dict(word.split("=", 1) for word in words if "=" in word)


def run(command: str, seconds: float | None, folder: Path, env_file: Path) -> dict[str, object]:
    """Return when the shell exits, even if something that it started goes on running."""
    process = subprocess.Popen(
        ["/bin/sh", "-c", "--", command],
        cwd=folder,
        env=os.environ | claim_variables(env_file),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    assert process.stdout and process.stderr
    outputs = _Output(process.stdout), _Output(process.stderr)
    timed_out = not _follow(process, outputs, time.monotonic() + (seconds or math.inf))
    if timed_out:
        os.killpg(process.pid, signal.SIGKILL)
    code = process.wait()
    stdout, stderr = (output.finish() for output in outputs)
    exit_code = TIMED_OUT if timed_out else code if code >= 0 else 128 - code
    return {"stdout": stdout, "stderr": stderr, "exit_code": exit_code, "timed_out": timed_out}


class _Output:
    """The start of what a command writes to one pipe."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self.pipe, self._kept, self._total = pipe, bytearray(), 0
        os.set_blocking(pipe.fileno(), False)

    def read(self) -> bool:
        """Take what is waiting, and return whether the pipe is still open."""
        try:
            chunk = os.read(self.pipe.fileno(), _PIPE_BYTES)
        except BlockingIOError:
            return True
        self._kept += chunk[: MOST_OUTPUT_BYTES - len(self._kept)]
        self._total += len(chunk)
        return bool(chunk)

    def finish(self) -> str:
        self.read()
        threading.Thread(target=self._discard_the_rest, daemon=True).start()
        cut = self._total - len(self._kept)
        return self._kept.decode(errors="replace") + (f"\n[{cut} more bytes]\n" if cut else "")

    def _discard_the_rest(self) -> None:
        """A background process would be killed by its next write to a closed pipe."""
        with self.pipe:
            os.set_blocking(self.pipe.fileno(), True)
            while os.read(self.pipe.fileno(), _PIPE_BYTES):
                pass


def _follow(process: subprocess.Popen[bytes], outputs: tuple[_Output, ...], until: float) -> bool:
    """Read the outputs while the process runs, and return whether it ended in time."""
    with selectors.DefaultSelector() as open_pipes:
        for output in outputs:
            open_pipes.register(output.pipe, selectors.EVENT_READ, output)
        while process.poll() is None:
            if time.monotonic() >= until:
                return False
            if not open_pipes.get_map():
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_SECONDS)
                continue
            for key, _ in open_pipes.select(_POLL_SECONDS):
                if not key.data.read():
                    open_pipes.unregister(key.fileobj)
    return True
