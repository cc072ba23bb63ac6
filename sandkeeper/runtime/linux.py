"""The few system calls that Python does not wrap."""

import ctypes
import os

_libc = ctypes.CDLL(None, use_errno=True)
_PR_SET_CHILD_SUBREAPER = 36
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def adopt_orphans() -> None:
    """Keep every descendant below this process, as a container's first process does anyway."""
    _checked(_libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))


def reuse_freed_memory() -> None:
    """glibc would return each 256 KiB read to the kernel, and fault it in again for the next."""
    if mallopt := getattr(_libc, "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 1 << 20)
        mallopt(_M_TRIM_THRESHOLD, 4 << 20)


def use_files_as(uid: int, gid: int) -> bool:
    """Change who the calling thread alone is to the file system. Return whether that worked."""
    _libc.setfsgid(gid)
    _libc.setfsuid(uid)
    # Neither call reports a failure, but each returns the value that was in force.
    return (_libc.setfsuid(uid), _libc.setfsgid(gid)) == (uid, gid)


def new_inotify() -> int:
    return _checked(_libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))


def add_watch(inotify: int, path: str, mask: int) -> int:
    return _checked(_libc.inotify_add_watch(inotify, os.fsencode(path), mask), path)


def _checked(result: int, path: str | None = None) -> int:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), path)
    return result
