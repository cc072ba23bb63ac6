"""Tells the controller which Sandboxes have traffic, by their `last-activity` annotation."""

import asyncio
import math
import time
from dataclasses import dataclass, field

import structlog

from sandkeeper.gateway import connections, metrics
from sandkeeper.gateway.cluster import CachedCluster
from sandkeeper.gateway.routes import Route
from sandkeeper.gateway.settings import Address
from sandkeeper.kube.errors import ApiError, Conflict, NotFound
from sandkeeper.kube.resource import key_of
from sandkeeper.policies import keys
from sandkeeper.policies.activity import wake
from sandkeeper.policies.objects import Obj, uid
from sandkeeper.policies.times import format_precise

log = structlog.get_logger()
_TICK_SECONDS = 0.5
# How long a request to a running Sandbox waits for its heartbeat, and the pause after a failure.
_WRITE_SECONDS = 2


@dataclass
class _Traffic:
    pod_uid: str
    addresses: set[Address] = field(default_factory=set)  # where a request may be open
    used_at: float = 0  # when a request was last seen, or 0 once that is written
    look_at: float = 0
    failed_at: float = 0


class Activity:
    def __init__(self, cluster: CachedCluster) -> None:
        self._cluster = cluster
        self._traffic: dict[str, _Traffic] = {}
        self._writes: dict[str, asyncio.Task[bool]] = {}
        cluster.listeners.append(self._changed)

    def passed_on(self, route: Route, port: int) -> None:
        traffic = self._traffic.get(route.sandbox_uid)
        if traffic is None or traffic.pod_uid != route.endpoint.pod_uid:
            traffic = self._traffic[route.sandbox_uid] = _Traffic(route.endpoint.pod_uid)
        traffic.addresses.add((route.endpoint.ip, port))
        self.used(route.sandbox_uid)

    def used(self, sandbox_uid: str) -> None:
        if traffic := self._traffic.get(sandbox_uid):
            traffic.used_at, traffic.look_at = time.time(), 0

    def must_write_first(self, sandbox: Obj) -> bool:
        """While writes fail, requests to a running Sandbox do not each wait for one."""
        now, traffic = time.time(), self._traffic.get(uid(sandbox))
        failing = traffic is not None and now < traffic.failed_at + _WRITE_SECONDS
        return wake.needs_heartbeat_first(sandbox, now) and (wake.is_paused(sandbox) or not failing)

    async def write_first(self, sandbox: Obj) -> bool:
        """Return False if the API server gave no verdict in time."""
        done, _ = await asyncio.wait([self._write_once(sandbox)], timeout=_WRITE_SECONDS)
        if not done:
            self._failed(sandbox)
        return any(write.result() for write in done)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            if due := self._due(time.time()):
                await self._write_for_used(due)

    async def flush(self) -> None:
        """Write what is not yet written, so that a gateway's exit brings no pause forward."""
        known = filter(None, map(self._cluster.sandbox, self._traffic))
        await self._write_for_used([sandbox for sandbox in known if wake.batch_seconds(sandbox)])
        if self._writes:
            await asyncio.wait(self._writes.values(), timeout=_WRITE_SECONDS)

    def _due(self, now: float) -> list[Obj]:
        due = []
        for sandbox_uid, traffic in self._traffic.items():
            if traffic.look_at <= now and (sandbox := self._cluster.sandbox(sandbox_uid)):
                batch = wake.batch_seconds(sandbox) or math.inf
                if wake.is_heartbeat_due(sandbox, now):
                    due.append(sandbox)
                    traffic.look_at = now + batch
                else:
                    traffic.look_at = wake.last_activity(sandbox) + batch
        return due

    async def _write_for_used(self, sandboxes: list[Obj]) -> None:
        connected = await asyncio.to_thread(connections.open_addresses)
        for sandbox in sandboxes:
            traffic = self._traffic.get(uid(sandbox))
            if traffic and (
                traffic.used_at > wake.last_activity(sandbox)
                or traffic.addresses & connected.keys()
            ):
                self._write_once(sandbox)

    def _write_once(self, sandbox: Obj) -> asyncio.Task[bool]:
        """All who want a heartbeat share the one under way, and none of them can cancel it."""
        if uid(sandbox) not in self._writes:
            self._writes[uid(sandbox)] = asyncio.create_task(self._write(sandbox))
        return self._writes[uid(sandbox)]

    async def _write(self, sandbox: Obj) -> bool:
        """The write names the version that was checked, so replicas share a wake as well."""
        now = time.time()
        patch = {"metadata": {"annotations": {keys.LAST_ACTIVITY: format_precise(now)}}}
        try:
            await self._cluster.sandboxes.patch(sandbox, patch)
        except (Conflict, NotFound):
            metrics.HEARTBEATS.labels("conflict").inc()
            self._changed(uid(sandbox))
            return True
        except ApiError as error:
            metrics.HEARTBEATS.labels("error").inc()
            log.warning("heartbeat failed", sandbox="/".join(key_of(sandbox)), error=str(error))
            self._failed(sandbox)
            return False
        finally:
            del self._writes[uid(sandbox)]
        metrics.HEARTBEATS.labels("written").inc()
        if wake.is_paused(sandbox):
            metrics.WAKES.inc()
            log.info("woken", sandbox="/".join(key_of(sandbox)))
        if (traffic := self._traffic.get(uid(sandbox))) and traffic.used_at <= now:
            traffic.used_at = 0
        return True

    def _failed(self, sandbox: Obj) -> None:
        if traffic := self._traffic.get(uid(sandbox)):
            traffic.failed_at, traffic.look_at = time.time(), 0

    def _changed(self, sandbox_uid: str) -> None:
        """Traffic is kept while its pod exists: a command may run on in one that is not Ready."""
        if traffic := self._traffic.get(sandbox_uid):
            sandbox = self._cluster.sandbox(sandbox_uid)
            if sandbox and traffic.pod_uid in map(uid, self._cluster.pods_of(sandbox)):
                traffic.look_at = 0
            else:
                del self._traffic[sandbox_uid]
