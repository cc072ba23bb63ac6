"""Installs the gateway's nginx for the image: `python bundle_nginx.py SPEC PREFIX`.

The Dockerfile runs this file by itself, so that a change to our other code downloads nothing again.
Debian's nginx is too old to serve HTTP/1.1 and HTTP/2 without TLS on one port.
"""

import asyncio
import os
import shutil
import sys
from pathlib import Path

import rattler

# nginx and the libraries that it links. Its other dependencies are for modules that we never load.
PACKAGES = ("nginx", "libzlib", "openssl", "pcre2")
CACHE = Path("/tmp/conda")


async def install(spec: str, prefix: Path) -> None:
    solved = await rattler.solve(
        ["conda-forge"],
        [spec],
        gateway=rattler.Gateway(cache_dir=CACHE / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    records = [each for each in solved if each.name.normalized in PACKAGES]
    await rattler.install(records, prefix, cache_dir=CACHE / "packages", show_progress=False)
    for each in records:
        unpacked = CACHE / "packages" / f"{each.name.normalized}-{each.version}-{each.build}"
        shutil.copytree(unpacked / "info/licenses", prefix / "licenses" / each.name.normalized)
    # Only sbin/nginx is run. conda-meta stays, because scanners read the versions there.
    for unused in ("bin", "include", "share"):
        shutil.rmtree(prefix / unused)
    shutil.rmtree(CACHE)


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1], Path(sys.argv[2])))
    os._exit(0)  # rattler's threads can crash an interpreter that is shutting down
