"""File work that both protocols share. Each function blocks, and is run by `users.acting_as`."""

import errno
import io
import itertools
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sandkeeper.runtime.errors import Failure, invalid, quoted

PARTIAL_PREFIX = ".sandkeeper-upload-"
_ATTRIBUTE_PREFIX = "user.e2b."
_MAX_PATH_BYTES = 4095
_SORTED_ENTRIES = 10_000


class Entry(NamedTuple):
    path: Path
    status: os.stat_result  # of a link's target, if that exists
    link: str | None
    metadata: dict[str, str]

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.status.st_mode)


def locate(path: str, directory: str, home: str) -> Path:
    """The file that this path names in a command."""
    try:
        size = len(os.fsencode(path))
    except UnicodeError:
        raise invalid("path: it is not valid Unicode") from None
    if "\0" in path or size > _MAX_PATH_BYTES:
        raise invalid(f"path: it has a NUL character, or over {_MAX_PATH_BYTES} bytes")
    return Path(home + path[1:] if path == "~" or path.startswith("~/") else Path(directory, path))


def entry(path: Path) -> Entry:
    status, link, metadata = path.lstat(), None, {}
    with suppress(OSError):
        if stat.S_ISLNK(status.st_mode):
            link = str(path.readlink())
            status = path.stat()
        for name in os.listxattr(path):
            if name.startswith(_ATTRIBUTE_PREFIX):
                value = os.getxattr(path, name).decode(errors="replace")
                metadata[name.removeprefix(_ATTRIBUTE_PREFIX)] = value
    return Entry(path, status, link, metadata)


def entries(folder: Path, depth: int = 1) -> Iterator[Entry]:
    """Each folder's entries are in order of name, unless they are too many to hold."""
    if not stat.S_ISDIR(folder.stat().st_mode):
        raise invalid(f"path: {quoted(str(folder))} is not a directory")
    with os.scandir(folder) as found:
        while names := sorted(each.name for each in itertools.islice(found, _SORTED_ENTRIES)):
            for name in names:
                # A command may delete it meanwhile, and a folder below may be closed to this user.
                with suppress(FileNotFoundError, PermissionError):
                    if not name.startswith(PARTIAL_PREFIX):
                        yield (each := entry(folder / name))
                        if depth > 1 and each.is_folder and not each.link:
                            yield from entries(each.path, depth - 1)


def open_to_read(path: Path) -> io.FileIO:
    _require_regular(path, path.stat())
    return io.FileIO(os.open(path, os.O_RDONLY | os.O_NONBLOCK))


def make_folder(path: Path) -> Entry:
    if path.is_dir():
        raise Failure("already_exists", f"{quoted(str(path))} exists already")
    path.mkdir(parents=True)
    return entry(path)


def move(source: Path, destination: Path) -> Entry:
    source.lstat()
    destination.parent.mkdir(parents=True, exist_ok=True)
    try:
        source.rename(destination)
    except OSError as error:
        if error.errno != errno.EXDEV or destination.is_dir():
            raise
        _move_between_volumes(source, destination)
    return entry(destination)


def _move_between_volumes(source: Path, destination: Path) -> None:
    """A full disk must cost neither the source nor the file that it would replace."""
    partial = _partial_beside(destination)
    try:
        if source.is_dir() and not source.is_symlink():
            shutil.copytree(source, partial, symlinks=True)
        else:
            shutil.copy2(source, partial, follow_symlinks=False)
        partial.rename(destination)
    finally:
        remove(partial)
    remove(source)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


class Upload:
    """Replaces a file only once all of it has come, so that a failure leaves the old one."""

    def __init__(self, path: Path, metadata: dict[str, str]) -> None:
        self._asked, self._metadata = path, metadata
        self._path = Path(os.path.realpath(path))  # a link is written through, as by a command
        self._partial = _partial_beside(self._path)
        self._file: io.BufferedWriter | None = None

    def write(self, pieces: list[bytes], is_last: bool) -> None:
        try:
            file = self._file or self._open()
            file.writelines(pieces)
            if is_last:
                file.close()
                self._partial.replace(self._path)
                self._file = None
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._asked)) from None

    def discard(self) -> None:
        if self._file:
            with suppress(OSError):
                self._file.close()
            self._partial.unlink(missing_ok=True)

    def _open(self) -> io.BufferedWriter:
        old = None
        with suppress(FileNotFoundError):
            old = self._path.stat()
            _require_regular(self._asked, old)
            os.close(os.open(self._path, os.O_WRONLY))  # a rename would not ask for this right
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._file = self._partial.open("xb")
        if old:
            with suppress(PermissionError):
                os.fchown(self._file.fileno(), old.st_uid, old.st_gid)
            os.fchmod(self._file.fileno(), old.st_mode & 0o777)
        for key, value in self._metadata.items():
            os.setxattr(self._file.fileno(), _ATTRIBUTE_PREFIX + key, os.fsencode(value))
        return self._file


def _partial_beside(path: Path) -> Path:
    return path.parent / (PARTIAL_PREFIX + secrets.token_hex(8))


def _require_regular(path: Path, status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        kind = "a directory" if stat.S_ISDIR(status.st_mode) else "a pipe, a socket or a device"
        raise invalid(f"path: {quoted(str(path))} is {kind}; name a file")
