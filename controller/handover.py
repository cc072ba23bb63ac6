"""Lets a standby lead with the caches that it has, once they hold all that the last leader knew."""

import asyncio
from collections import Counter
from collections.abc import Sequence

from sandkeeper.kube.resource import version_of
from sandkeeper.kube.watch import Watch

# A watch that has not caught up by then is slower than a new list.
_CATCH_UP_SECONDS = 2


class Behind(Exception):
    """These caches may lack a write of the last leader, so only a new list will do."""


def cached_versions(watches: Sequence[Watch]) -> dict[str, int]:
    """By the path of each watch, the newest version of a cached object that it covers."""
    newest: Counter[tuple[object, str]] = Counter()
    for store in {watch.store for watch in watches}:
        for obj in store.all():
            for scope in ((store, ""), (store, obj.namespace)):
                newest[scope] = max(newest[scope], version_of(obj))
    return {watch.path: newest[watch.store, watch.namespace] for watch in watches}


async def catch_up(watches: Sequence[Watch], versions: dict[str, int] | None) -> None:
    """Wait until each watch has brought the version that the last leader left for it."""
    if versions is None or any(watch.path not in versions for watch in watches):
        raise Behind("the last leader left no versions for them")
    for watch in watches:
        await watch.synced.wait()
    try:
        async with asyncio.timeout(_CATCH_UP_SECONDS):
            while not all(watch.has_reached(versions[watch.path]) for watch in watches):
                await asyncio.sleep(0.01)
    except TimeoutError:
        raise Behind("a watch lags behind the last leader") from None
