"""Checks callers against `--peers`, since a cluster need not enforce its NetworkPolicy."""

import asyncio
import time
from functools import partial
from typing import Any

from sandkeeper.api_resources import NAMESPACES, PODS
from sandkeeper.gateway.cluster import trim_pod
from sandkeeper.kube.client import Client
from sandkeeper.kube.store import Store
from sandkeeper.kube.watch import Watch
from sandkeeper.policies.gateway import peers, routing
from sandkeeper.policies.kinds import Pod, View
from sandkeeper.policies.objects import Obj

# A new pod can connect before its kubelet has reported its address.
_NEW_POD_SECONDS = 3


class Peers:
    def __init__(self, client: Client, allowed: list[Obj]) -> None:
        self._allowed = allowed
        callers = Store(client, PODS, Pod, trim=trim_pod)
        self._namespaces = Store(client, NAMESPACES, View)
        self._by_address = [callers.index(partial(_address, family)) for family in (0, 1)]
        watched: list[tuple[Store[Any], str]] = [
            (callers, each) for each in peers.namespaces(allowed)
        ]
        if watched:
            watched.append((self._namespaces, ""))
        self.watches = [Watch(store, each) for store, each in watched]

    async def require(self, client: str, *, wait: bool) -> None:
        """Raise Refusal unless the client at this IP may use the gateway."""
        address, give_up = peers.plain_address(client), time.monotonic() + _NEW_POD_SECONDS
        while True:
            there = [pod for index in self._by_address for pod in index[address]]
            if peers.admits(self._allowed, address, there, self._labels_of):
                return
            if not (wait and self.watches) or time.monotonic() > give_up:
                raise peers.stranger(address)
            await asyncio.sleep(0.1)

    def _labels_of(self, namespace: str) -> Obj | None:
        found = self._namespaces.get(("", namespace))
        return found.labels if found else None


def _address(index: int, pod: Pod) -> str | None:
    held = pod.ips if routing.live_ip(pod) else []
    return held[index] if index < len(held) else None
