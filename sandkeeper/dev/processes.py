"""Named background processes that outlive the command that started them.

Each process and its children hold a lock on its pid file. A process counts as running while that
file is locked. Any later command can test the lock, and so never signals a pid that the system has
given to another process.
"""

import fcntl
import json
import os
import signal
import subprocess
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TypeVar

from sandkeeper.dev.errors import DevError
from sandkeeper.dev.loopback import answers
from sandkeeper.dev.waiting import WaitTimeout, wait_for

T = TypeVar("T")

_STOP_SECONDS = 30
_STARTED = "--- started ---\n"
# The launcher writes the pid file from inside the new process. The process can then be found even
# if the command that started it dies at once.
_LAUNCHER = ["/bin/sh", "-c", 'echo $$ >"$0" && exec "$@"']


@dataclass(frozen=True)
class Program:
    argv: list[str]
    cwd: str | None = None
    ready_url: str | None = None
    metrics_url: str | None = None


class Processes:
    def __init__(self, records: Path, logs: Path) -> None:
        self._records = records
        self._logs = logs
        self._children: dict[str, subprocess.Popen[bytes]] = {}

    def define(self, name: str, program: Program) -> None:
        self._records.mkdir(parents=True, exist_ok=True)
        self._logs.mkdir(parents=True, exist_ok=True)
        (self._records / f"{name}.json").write_text(json.dumps(asdict(program)))

    def forget(self, name: str) -> None:
        self.stop(name)
        (self._records / f"{name}.json").unlink()

    def names(self) -> list[str]:
        return sorted(path.stem for path in self._records.glob("*.json"))

    def program(self, name: str) -> Program:
        if name not in self.names():
            raise DevError(f'no process is called "{name}"; there are: {", ".join(self.names())}')
        return Program(**json.loads((self._records / f"{name}.json").read_text()))

    def start(
        self, name: str, *flags: str, env: Mapping[str, str] | None = None, wait: bool = True
    ) -> None:
        """Start a defined program. `flags` and `env` are additions for this run alone."""
        program = self.program(name)
        if self.running(name):
            raise DevError(f"{name} is already running")
        with self._pid_file(name).open("w") as lock, self.log_file(name).open("a") as log:
            fcntl.flock(lock, fcntl.LOCK_EX)
            print(_STARTED, end="", file=log, flush=True)
            self._children[name] = subprocess.Popen(
                [*_LAUNCHER, lock.name, *program.argv, *flags],
                cwd=program.cwd,
                env={**os.environ, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
        if wait:
            self.wait_ready(name)

    def restart(self, name: str, *flags: str, env: Mapping[str, str] | None = None) -> None:
        self.stop(name)
        self.start(name, *flags, env=env)

    def stop(self, name: str) -> None:
        """Send SIGTERM, and kill what is left after a grace period."""
        self.signal(name, signal.SIGTERM)
        self.signal(name, signal.SIGCONT)
        with suppress(WaitTimeout):
            wait_for(lambda: not self.running(name), timeout=_STOP_SECONDS)
        self.kill(name)

    def kill(self, *names: str) -> None:
        groups = [self.pid(name) for name in names]
        for name in names:
            self.signal(name, signal.SIGKILL)
        wait_for(lambda: not any(map(self.running, names)), f"{', '.join(names)} to exit")
        for name in names:
            if child := self._children.pop(name, None):
                child.wait()
        # Wait only briefly for the process groups to vanish. A dead process stays listed until init
        # collects it, and the init of some containers never does.
        with suppress(WaitTimeout):
            wait_for(lambda: not any(_exists(group) for group in groups if group), timeout=3)

    def signal(self, name: str, number: int) -> None:
        if pid := self.pid(name):
            with suppress(ProcessLookupError):
                os.killpg(pid, number)

    def running(self, name: str) -> bool:
        try:
            with self._pid_file(name).open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except BlockingIOError:
            return True
        return False

    def pid(self, name: str) -> int | None:
        if not self.running(name):
            return None
        return int(wait_for(self._pid_file(name).read_text, f"the pid of {name}"))

    def wait_ready(self, name: str) -> None:
        if url := self.program(name).ready_url:
            self.wait_for(name, lambda: answers(url), f"{name} to be ready")

    def wait_for(self, name: str, check: Callable[[], T | None], what: str) -> T:
        """Wait for work that `name` does. If it exits or never does it, show the end of its log."""

        def check_while_running() -> T | None:
            if not self.running(name):
                raise DevError(f"{name} exited while we waited for {what}")
            return check()

        try:
            return wait_for(check_while_running, what)
        except DevError as error:
            raise DevError(f"{error}\n{self.tail(name)}") from None

    def log_file(self, name: str) -> Path:
        return self._logs / f"{name}.log"

    def log(self, name: str) -> str:
        """Return what the process has printed since it was last started."""
        return self.log_file(name).read_text(errors="replace").rpartition(_STARTED)[2]

    def tail(self, name: str, lines: int = 20) -> str:
        last = self.log(name).splitlines()[-lines:]
        return "\n  ".join([f"The end of {self.log_file(name)}:", *last])

    def _pid_file(self, name: str) -> Path:
        return self._records / f"{name}.pid"


def _exists(group: int) -> bool:
    try:
        os.killpg(group, 0)
    except OSError:
        return False
    return True
