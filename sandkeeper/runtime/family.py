"""Finds the processes that a command has started, and signals them. Nothing else sends signals.

A daemon leaves its parent, its session and often its variables, but it keeps its resource limits.
So each command gets a number of its own, its mark, as the soft limit on its resident size, which
Linux has not enforced since 2.6. That needs no privilege and no cgroup.
"""

import os
import re
import resource
import signal
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

_FIRST_MARK = 1 << 60
_LIMIT = re.compile(rb"^Max resident set +([0-9]+)", re.MULTILINE)


class Process(NamedTuple):
    pid: int
    state: str
    parent: int
    started: int  # with the pid, it names one process for good
    cpu_ticks: int  # with those of the children that it has waited for


@contextmanager
def marking(mark: int) -> Iterator[None]:
    """Give this mark to a process that is started meanwhile."""
    before = resource.getrlimit(resource.RLIMIT_RSS)
    resource.setrlimit(resource.RLIMIT_RSS, (_FIRST_MARK + mark, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_RSS, before)


def mark_of(pid: int) -> int | None:
    with suppress(OSError):
        found = _LIMIT.search(Path(f"/proc/{pid}/limits").read_bytes())
        if found and int(found[1]) > _FIRST_MARK:
            return int(found[1]) - _FIRST_MARK
    return None


def descendants(marks: dict[int, int]) -> dict[int | None, list[Process]]:
    """This process's live descendants by their command's mark, parents first.

    `marks` has the commands' own processes. Those of the template's `command` have no mark.
    """
    children = defaultdict(list)
    for entry in os.scandir("/proc"):
        if entry.name.isdigit() and (process := _read(int(entry.name))):
            children[process.parent].append(process)
    found = defaultdict(list)
    pending = [(child, marks.get(child.pid)) for child in children.pop(os.getpid(), ())]
    for process, inherited in pending:  # it grows as we go
        mark = inherited or mark_of(process.pid)
        if process.state != "Z":
            found[mark].append(process)
        pending += [(child, mark) for child in children.pop(process.pid, ())]
    return dict(found)


def send(process: Process, number: signal.Signals) -> None:
    """Signal a descendant, unless it has ended and another process has its pid."""
    now = _read(process.pid)
    if now and now.started == process.started:
        # What `sudo` has started is out of our reach.
        with suppress(ProcessLookupError, PermissionError):
            os.kill(process.pid, number)


def send_to_child(pid: int, number: signal.Signals) -> None:
    if (process := _read(pid)) and process.parent == os.getpid():
        send(process, number)


def stop(find: Callable[[], list[Process]]) -> list[Process]:
    """Stop what `find` returns, and what that starts meanwhile. Return each as it was before."""
    seen: dict[tuple[int, int], Process] = {}
    for _ in range(100):  # only a process that we may not signal can keep this going
        fresh = [each for each in find() if (each.pid, each.started) not in seen]
        if not fresh:
            break
        for process in fresh:
            seen[process.pid, process.started] = process
            send(process, signal.SIGSTOP)
    return list(seen.values())


def kill(find: Callable[[], list[Process]]) -> None:
    for process in stop(find):
        send(process, signal.SIGKILL)


def _read(pid: int) -> Process | None:
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        # A process whose first thread has ended shows as a zombie while the others run.
        state = "S" if fields[0] == b"Z" and int(fields[17]) > 1 else fields[0].decode()
        return Process(pid, state, int(fields[1]), int(fields[19]), sum(map(int, fields[11:15])))
    except (OSError, IndexError):
        return None
