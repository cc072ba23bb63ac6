"""Runs probes apart from reconciles, and holds each result until the Sandbox's status has it."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import aiohttp
import structlog

from sandkeeper.controller.activity import pod_exec, web
from sandkeeper.controller.activity.pod_spec import PodReader
from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.controller.metrics import counters as metrics
from sandkeeper.kube.errors import ApiError
from sandkeeper.kube.fair import FairSemaphore
from sandkeeper.kube.resource import Key
from sandkeeper.policies.activity import rules
from sandkeeper.policies.activity.clock import ProbeReply, ProbeResult
from sandkeeper.policies.activity.replies import ProbeError
from sandkeeper.policies.kinds import Pod, Policy, Sandbox
from sandkeeper.policies.objects import Obj, dig

log = structlog.get_logger()
# A probe with no result after this long shows as failing while it carries on. Otherwise a probe
# that waits for a slot, or whose timeout is an hour, would look healthy all that time.
OVERDUE_SECONDS = 90


@dataclass
class _Attempt:
    probe: Obj
    sandbox: Sandbox
    pod: Pod
    due: float
    has_slot: bool = False
    task: asyncio.Task[None] = field(init=False)


class Prober:
    def __init__(self, cluster: CachedCluster, finished: Callable[[Key], None]) -> None:
        self._cluster, self._finished = cluster, finished
        self._slots = FairSemaphore(cluster.settings.probe_concurrency)
        self._reader = PodReader(cluster.client)
        self._running: dict[Key, _Attempt] = {}
        self._results: dict[Key, ProbeResult] = {}
        # A probe that nobody needs any more must give up its slot at once, even if it hangs.
        cluster.sandboxes.listeners.append(self._sandbox_changed)
        cluster.pods.listeners.append(self._pod_changed)
        cluster.sandbox_policies.listeners.append(self._policy_changed)

    async def close(self) -> None:
        for key in list(self._running):
            self._cancel(key)

    def start(self, key: Key, probe: Obj, pod: Pod) -> None:
        """Start this probe of this pod, unless it is under way or its result awaits recording."""
        running = self._running.get(key)
        if running and (running.probe, running.pod.uid) != (probe, pod.uid):
            self._cancel(key)
        sandbox = self._cluster.sandboxes.get(key)
        if sandbox and key not in self._running and key not in self._results:
            attempt = self._running[key] = _Attempt(probe, sandbox, pod, time.time())
            attempt.task = asyncio.create_task(self._run(key, attempt))

    def result(self, key: Key) -> ProbeResult | None:
        return self._results.get(key)

    def recorded(self, key: Key, result: ProbeResult | None) -> None:
        # A newer result may have arrived while this one was being written.
        if result and self._results.get(key) is result:
            del self._results[key]

    def forget(self, key: Key) -> None:
        self._results.pop(key, None)
        self._cancel(key)

    def _cancel(self, key: Key) -> None:
        if attempt := self._running.pop(key, None):
            attempt.task.cancel()

    def _sandbox_changed(self, old: Sandbox | None, new: Sandbox | None) -> None:
        if old and old.key in self._running and _probed(old) != _probed(new):
            self._cancel(old.key)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old is None or (new and new.uid == old.uid and _is_live(new)):
            return
        self._reader.forget(old)
        key = old.namespace, dig(old.controller, "name", default="")
        if key in self._running and self._running[key].pod.uid == old.uid:
            self._cancel(key)

    def _policy_changed(self, old: Policy | None, new: Policy | None) -> None:
        lent = old and old.probe
        if lent is None or lent == (new and new.probe):
            return
        for key in [key for key, attempt in self._running.items() if attempt.probe == lent]:
            self._cancel(key)
            self._finished(key)  # its reconcile starts whichever probe applies to it

    async def _run(self, key: Key, attempt: _Attempt) -> None:
        loop = asyncio.get_running_loop()
        overdue = loop.call_later(OVERDUE_SECONDS, self._report_overdue, key, attempt)
        try:
            async with self._slots.slot(key[0]):
                attempt.has_slot = True
                result = await self._probe(key, attempt)
        finally:
            overdue.cancel()
        metrics.PROBES.labels(key[0], rules.probe_kind(attempt.probe), result.result).inc()
        if self._running.get(key) is attempt:
            del self._running[key]
            self._report(key, result)

    async def _probe(self, key: Key, attempt: _Attempt) -> ProbeResult:
        start, outcome, message, reply = time.time(), "Failure", "", None
        try:
            reply, outcome = await self._ask(key, attempt), "Success"
        except TimeoutError:
            seconds = rules.probe_timeout(attempt.probe)
            outcome, message = "Timeout", _no_answer(attempt.probe, seconds)
        except (ProbeError, ApiError) as error:
            message = str(error)
        except Exception as error:
            # Status gets only the error's type, because its text could quote the reply.
            message = f"the probe failed ({type(error).__name__})"
            if not isinstance(error, aiohttp.ClientError | OSError):
                log.exception("probe failed", sandbox="/".join(key))
        return ProbeResult(attempt.pod.uid, start, time.time(), outcome, message, reply)

    async def _ask(self, key: Key, attempt: _Attempt) -> ProbeReply:
        probe, pod = attempt.probe, attempt.pod
        # A rule may have fallen due while the probe waited for its slot.
        sandbox = self._cluster.sandboxes.get(key) or attempt.sandbox
        async with asyncio.timeout(rules.probe_timeout(probe)):
            if "podExec" in probe:
                return await pod_exec.run(self._cluster.client, self._reader, probe, sandbox, pod)
            return await web.ask(self._reader, probe, sandbox, pod)

    def _report_overdue(self, key: Key, attempt: _Attempt) -> None:
        message = (
            _no_answer(attempt.probe, OVERDUE_SECONDS)
            if attempt.has_slot
            else f"not started within {OVERDUE_SECONDS} s, since other probes hold the slots; "
            "mend those that hang, or raise --probe-concurrency"
        )
        result = ProbeResult(attempt.pod.uid, attempt.due, time.time(), "Timeout", message)
        self._report(key, result)

    def _report(self, key: Key, result: ProbeResult) -> None:
        self._results[key] = result
        self._finished(key)


def _probed(sandbox: Sandbox | None) -> tuple[Obj | None, str | None]:
    """A Sandbox's own probe, and the pod that is probed. With no probe at all, there is no pod."""
    return (sandbox and sandbox.probe), (sandbox and sandbox.activity.get("podUID"))


def _is_live(pod: Pod) -> bool:
    return not pod.is_deleting and not pod.is_finished


def _no_answer(probe: Obj, seconds: int) -> str:
    message = f"no answer within {seconds} s"
    if port := rules.probe_port(probe):
        message += f"; check that NetworkPolicies let the controller reach port {port}"
    return message
