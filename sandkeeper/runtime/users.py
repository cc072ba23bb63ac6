"""The users that commands and file calls run as."""

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from sandkeeper.runtime import linux
from sandkeeper.runtime.errors import Failure, invalid, quoted

T = TypeVar("T")


class User(NamedTuple):
    """Somebody other than the container's user, for whom None stands."""

    name: str
    uid: int
    gid: int
    groups: list[int]
    home: str


def find(name: str | None) -> User | None:
    if not name or name == str(os.getuid()):
        return None
    entries = (each for each in _table("/etc/passwd", 7) if name in (each[0], each[2]))
    entry = next(entries, None)
    uid = int(entry[2]) if entry else {"root": 0}.get(name)
    if uid == os.getuid():
        return None
    if uid is not None and os.getuid() != 0:
        raise cannot_become(name)
    if entry is None:
        raise invalid(f"user: the image's /etc/passwd has no {quoted(name)}; name no user")
    groups = [int(each[2]) for each in _table("/etc/group", 4) if entry[0] in each[3].split(",")]
    # The pod's own groups, such as its fsGroup, are what opens its volumes.
    groups += [group for group in os.getgroups() if group != 0]
    return User(entry[0], int(entry[2]), int(entry[3]), groups, entry[5])


def cannot_become(name: str) -> Failure:
    return Failure(
        "permission_denied",
        f"user: the container runs as uid {os.getuid()} and may not become {quoted(name)}; name "
        "no user, or run the container as root with the capabilities SETUID, SETGID and KILL",
    )


def names(table: str) -> dict[int, str]:
    return {int(each[2]): each[0] for each in _table(table, 4)}


async def acting_as(user: User | None, work: Callable[..., T], *arguments: Any) -> T:
    """Do file work in a thread, so that a slow volume holds up no other call."""

    def run() -> T:
        if user is None:
            return work(*arguments)
        try:
            if not linux.use_files_as(user.uid, user.gid):
                raise cannot_become(user.name)
            return work(*arguments)
        finally:
            linux.use_files_as(os.getuid(), os.getgid())

    running = asyncio.get_running_loop().run_in_executor(None, run)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        # The caller is about to close what the thread still uses.
        await asyncio.wait([running])
        running.exception()
        raise


def _table(path: str, columns: int) -> Iterator[list[str]]:
    """`pwd` would load the image's name service modules, which may be for another libc."""
    with suppress(OSError):
        for line in Path(path).read_text(errors="replace").splitlines():
            if len(fields := line.split(":")) >= columns and fields[2].isdecimal():
                yield fields
