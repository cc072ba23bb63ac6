"""Reports changes under a folder."""

import asyncio
import itertools
import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from sandkeeper.runtime import files, linux
from sandkeeper.runtime.errors import Failure, invalid, quoted

_HEADER = struct.Struct("iIII")
_MODIFY, _ATTRIB, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 2, 4, 0x40, 0x80, 0x100, 0x200
_OVERFLOW, _IGNORED, _IS_FOLDER = 0x4000, 0x8000, 0x40000000
_KINDS = {
    _MODIFY: "WRITE",
    _ATTRIB: "CHMOD",
    _MOVED_FROM: "RENAME",
    _MOVED_TO: "CREATE",
    _CREATE: "CREATE",
    _DELETE: "REMOVE",
}
_MAX_FOLDERS = 8192


class Watcher:
    """Events wait in the kernel's bounded queue until they are asked for."""

    def __init__(self, root: Path, *, recursive: bool, with_entries: bool) -> None:
        self.root, self._recursive, self.with_entries = root, recursive, with_entries
        self._folders: dict[int, Path] = {}
        self._after_upload = False
        self._inotify = linux.new_inotify()

    def start(self) -> None:
        if not files.entry(self.root).is_folder:
            raise invalid(f"path: {quoted(str(self.root))} is not a directory")
        self._add(self.root)

    def close(self) -> None:
        os.close(self._inotify)

    async def changed(self) -> bool:
        if not self._folders:
            return True
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._inotify, readable.set)
        try:
            return await readable.wait()
        finally:
            loop.remove_reader(self._inotify)

    def take(self) -> Iterator[tuple[str, Path]]:
        """The kind and the path of each change since the last call."""
        if not self._folders:
            raise Failure("not_found", f"{quoted(str(self.root))} was removed; watch it again")
        try:
            data, at = os.read(self._inotify, 256 * 1024), 0
        except BlockingIOError:
            return
        while at < len(data):
            watch, mask, _, size = _HEADER.unpack_from(data, at)
            at += _HEADER.size + size
            yield from self._read(watch, mask, os.fsdecode(data[at - size : at].rstrip(b"\0")))

    def _read(self, watch: int, mask: int, name: str) -> Iterator[tuple[str, Path]]:
        if mask & _OVERFLOW:
            raise Failure("resource_exhausted", "changes were lost; read them more often")
        if mask & _IGNORED:
            self._folders.pop(watch, None)
        kind = _KINDS.get(mask & ~_IS_FOLDER)
        was_upload, self._after_upload = self._after_upload, name.startswith(files.PARTIAL_PREFIX)
        if not kind or not name or watch not in self._folders or self._after_upload:
            return
        path = self._folders[watch] / name
        yield kind, path
        if was_upload and mask == _MOVED_TO:
            yield "WRITE", path
        if kind == "RENAME" and mask & _IS_FOLDER:
            self._folders = {n: f for n, f in self._folders.items() if not f.is_relative_to(path)}
        if kind == "CREATE" and mask & _IS_FOLDER and self._recursive:
            # What was made in the new folder before we watched it has caused no event.
            with suppress(FileNotFoundError, NotADirectoryError):
                self._add(path)
                yield from (
                    ("CREATE", each) for each in itertools.islice(path.rglob("*"), _MAX_FOLDERS)
                )

    def _add(self, top: Path) -> None:
        below = (Path(each) for each, _, _ in os.walk(top)) if self._recursive else ()
        for folder in itertools.chain([top], below):
            if len(self._folders) >= _MAX_FOLDERS:
                raise invalid(f"path: it has over {_MAX_FOLDERS} directories; watch a smaller one")
            self._folders[linux.add_watch(self._inotify, str(folder), sum(_KINDS))] = folder
