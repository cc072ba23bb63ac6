"""Runs probes apart from reconciliation, and holds each result until status has it."""

import asyncio
import time
from collections.abc import Callable

import aiohttp
import structlog

from sandkeeper.controller.activity import pod_exec, web
from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.controller.metrics import counters as metrics
from sandkeeper.kube.errors import ApiError
from sandkeeper.kube.resource import Key
from sandkeeper.policies.activity import rules
from sandkeeper.policies.activity.clock import ProbeReply, ProbeResult
from sandkeeper.policies.activity.replies import ProbeError
from sandkeeper.policies.objects import Obj, uid

log = structlog.get_logger()


class Prober:
    def __init__(self, cluster: CachedCluster, finished: Callable[[Key], None]) -> None:
        self._cluster, self._finished = cluster, finished
        self._slots = asyncio.Semaphore(cluster.settings.probe_concurrency)
        self._running: dict[Key, asyncio.Task[None]] = {}
        self._results: dict[Key, ProbeResult] = {}
        self._session = web.session()

    async def close(self) -> None:
        for task in self._running.values():
            task.cancel()
        await self._session.close()

    def start(self, key: Key, probe: Obj, pod: Obj) -> None:
        if key not in self._running and key not in self._results:
            self._running[key] = asyncio.create_task(self._run(key, probe, pod))

    def result(self, key: Key) -> ProbeResult | None:
        return self._results.get(key)

    def recorded(self, key: Key, result: ProbeResult | None) -> None:
        if result:
            self._results.pop(key, None)

    def forget(self, key: Key) -> None:
        self._results.pop(key, None)
        if task := self._running.pop(key, None):
            task.cancel()

    async def _run(self, key: Key, probe: Obj, pod: Obj) -> None:
        async with self._slots:
            start, outcome, message, reply = time.time(), "Failure", "", None
            try:
                reply, outcome = await self._ask(probe, pod), "Success"
            except TimeoutError:
                outcome, message = "Timeout", _timeout_message(probe)
            except (ProbeError, ApiError) as error:
                message = str(error)
            except Exception as error:
                # Only its type: the text of an HTTP error can quote the reply.
                message = f"the probe failed ({type(error).__name__})"
                if not isinstance(error, aiohttp.ClientError):
                    log.exception("probe failed", sandbox="/".join(key))
        metrics.PROBES.labels(key[0], rules.probe_kind(probe), outcome).inc()
        self._results[key] = ProbeResult(uid(pod), start, time.time(), outcome, message, reply)
        del self._running[key]
        self._finished(key)

    async def _ask(self, probe: Obj, pod: Obj) -> ProbeReply:
        timeout = rules.probe_timeout(probe)
        if "podExec" in probe:
            return await pod_exec.run(self._cluster.client, probe["podExec"], pod, timeout)
        async with asyncio.timeout(timeout):
            return await web.ask(self._session, self._cluster.client, probe, pod)


def _timeout_message(probe: Obj) -> str:
    message = f"no answer within {rules.probe_timeout(probe)} s"
    if port := rules.probe_port(probe):
        message += f"; check that NetworkPolicies let the controller reach port {port}"
    return message
