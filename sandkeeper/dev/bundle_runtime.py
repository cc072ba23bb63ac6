"""Packs the runtime with this Python and its libc: `python bundle_runtime.py SOURCE TARGET`.

The result runs in any Linux image of the same architecture. The Dockerfile runs this file by
itself, so that a change to our other code leaves the layer as it is.
"""

import importlib.metadata
import py_compile
import re
import runpy
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

DISTRIBUTIONS = (
    *("aiohttp", "aiohappyeyeballs", "aiosignal", "attrs", "frozenlist", "idna", "multidict"),
    *("multipart", "propcache", "typing_extensions", "yarl"),
)
# The runtime speaks no TLS, and OpenSSL alone would add a fifth to its size and its memory.
UNUSED = re.compile(
    r"_?(bz2|codecs_..|codecs_iso2022|crypt|ctypes_test|curses.*|dbm|gdbm|lzma|sqlite3|ssl|uuid)"
    r"|_hashlib|_tkinter|_?test.*|_?xx.*|nis|ossaudiodev|readline|pyexpat|_elementtree|_decimal"
)
UNUSED_PACKAGES = re.compile(
    r"config-.*|dist-packages|distutils|ensurepip|idlelib|lib-dynload|lib2to3|multiprocessing"
    r"|pydoc.*|site-packages|sitecustomize|test|tkinter|turtle.*|unittest|venv|xml.*"
)
_LOADED = re.compile(r"(\S+) => (/\S+)")


def bundle(source: Path, target: Path) -> None:
    library, modules = target / "lib", target / "lib/modules"
    _copy(Path(sys.executable), target / "bin/runtime")
    # With this file beside it, Python looks nowhere else for modules.
    (target / "bin/runtime._pth").write_text("../lib/standard.zip\n../lib/modules\n")
    _add_standard_library(library / "standard.zip", modules)
    for name in DISTRIBUTIONS:
        _add_distribution(name, modules, target / "licenses" / name)
    _compile(source / "__init__.py", modules / "sandkeeper/__init__.py")  # any empty one will do
    for path in source.rglob("*.py"):
        own = modules / "sandkeeper/runtime" / path.relative_to(source)
        # The sandbox's own Python runs the bridge, and may be of another version.
        (_copy if path.parent.name == "bridge" else _compile)(path, own)
    _add_shared_libraries([target / "bin/runtime", *modules.rglob("*.so")], library)
    for path in _system_licenses():
        _copy(path, target / "licenses" / path.parent.name / path.name)
    launcher = runpy.run_path(str(source / "contract.py"))["launcher"]
    trial = [*launcher(str(target), "sandkeeper.runtime"), "--help"]
    subprocess.run(trial, check=True, stdout=subprocess.DEVNULL)


def _add_standard_library(archive: Path, modules: Path) -> None:
    """One archive is copied into a pod much faster than hundreds of files."""
    root = Path(sysconfig.get_path("stdlib"))
    archive.parent.mkdir(parents=True)
    with zipfile.ZipFile(archive, "w") as packed, tempfile.NamedTemporaryFile() as scratch:
        for top in sorted(root.iterdir()):
            if not UNUSED_PACKAGES.fullmatch(top.stem):
                for path in sorted(top.rglob("*.py")) + [top] * (top.suffix == ".py"):
                    compiled = _compile(path, Path(scratch.name))
                    packed.write(compiled, path.relative_to(root).with_suffix(".pyc"))
                    compiled.unlink()
    for path in (root / "lib-dynload").glob("*.so"):
        if not UNUSED.fullmatch(path.name.partition(".")[0]):
            _copy(path, modules / path.name)


def _add_distribution(name: str, modules: Path, licenses: Path) -> None:
    for file in importlib.metadata.files(name) or ():
        path = Path(file.locate())
        if file.suffix == ".py":
            _compile(path, modules / file)
        elif file.suffix == ".so":
            _copy(path, modules / file)
        elif file.name.startswith(("LICENSE", "NOTICE")):
            _copy(path, licenses.joinpath(*file.parts[1:]))


def _add_shared_libraries(binaries: list[Path], library: Path) -> None:
    mapped = Path("/proc/self/maps").read_text().split()
    loader = next(Path(word) for word in mapped if Path(word).name.startswith("ld-"))
    _copy(loader, library / "loader")
    originals = [Path(sys.executable).resolve(), *binaries[1:]]  # it may find libpython by its path
    for binary in originals:
        listing = subprocess.run([loader, "--list", binary], capture_output=True, text=True)
        listing.check_returncode()
        for name, found in _LOADED.findall(listing.stdout):
            if "/" not in name:
                _copy(Path(found), library / name)


def _system_licenses() -> Iterator[Path]:
    yield from Path(sysconfig.get_path("stdlib")).glob("LICENSE*")
    for package in ("libc6", "libexpat1", "libffi*", "zlib1g"):
        yield from Path("/usr/share/doc").glob(f"{package}/copyright")


def _compile(source: Path, target: Path) -> Path:
    compiled = target.with_suffix(".pyc")
    mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
    py_compile.compile(str(source), str(compiled), doraise=True, invalidation_mode=mode)
    compiled.chmod(0o644)
    return compiled


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


if __name__ == "__main__":
    bundle(Path(sys.argv[1]), Path(sys.argv[2]))
