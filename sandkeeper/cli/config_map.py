"""Reads the controller's ConfigMap before the controller starts."""

import asyncio
import itertools
import signal
import sys
from contextlib import AsyncExitStack
from dataclasses import replace

from sandkeeper.api_resources import CONFIG_MAPS
from sandkeeper.controller.server import serve
from sandkeeper.controller.settings import Settings
from sandkeeper.kube.client import Client
from sandkeeper.kube.errors import ApiError, NotFound
from sandkeeper.policies import instances

_TRY_SECONDS = 5
_PAUSE_SECONDS = 0.5
_TRIES_PER_WARNING = 20


def read(settings: Settings) -> dict[str, str]:
    """Return the ConfigMap's data, which is empty if there is no ConfigMap.

    It keeps trying while the API server fails or refuses, since a start on the defaults would
    silently ignore the administrator's tuning.
    """
    # In a container this is process 1, which ignores a signal that has no handler.
    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        return asyncio.run(_read(settings))
    finally:
        signal.signal(signal.SIGTERM, before)


async def _read(settings: Settings) -> dict[str, str]:
    called = instances.config_map(settings.instance)
    path = CONFIG_MAPS.path(settings.namespace, called)
    failures = itertools.count()
    async with Client(settings.kubeconfig, max_in_flight=1) as client, AsyncExitStack() as servers:
        while True:
            try:
                async with asyncio.timeout(_TRY_SECONDS):
                    return (await client.request("GET", path)).get("data") or {}
            except NotFound:
                return {}
            except (ApiError, TimeoutError) as error:
                problem = f"{settings.namespace}/{called}: {error!r}"
            earlier = next(failures)
            if earlier % _TRIES_PER_WARNING == 0:
                print(f"warning: waiting to read the ConfigMap {problem}", file=sys.stderr)
            if earlier == 0:
                # Pass the liveness probe, so that an outage does not end in a restart back-off.
                await serve(servers, replace(settings, metrics_address=None), lambda: False)
            await asyncio.sleep(_PAUSE_SECONDS)
