"""Runs probes as jobs, and holds each result until the Sandbox's status has it."""

import asyncio
import time
from functools import partial

import aiohttp
import structlog

from sandkeeper.controller.activity import pod_exec, web
from sandkeeper.controller.activity.pod_spec import PodReader
from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.controller.jobs import Jobs
from sandkeeper.controller.metrics import counters as metrics
from sandkeeper.kube.errors import ApiError
from sandkeeper.policies.activity import rules
from sandkeeper.policies.activity.clock import ProbeReply, ProbeResult
from sandkeeper.policies.activity.replies import ProbeError
from sandkeeper.policies.kinds import Pod, Sandbox
from sandkeeper.policies.lifetime.deadline import Timeline
from sandkeeper.policies.objects import Obj

log = structlog.get_logger()
# A probe with no result after this long shows as failing while it carries on. Otherwise a probe
# that waits for a slot, or whose timeout is an hour, would look healthy all that time.
OVERDUE_SECONDS = 90


class Prober:
    def __init__(self, cluster: CachedCluster) -> None:
        self._cluster, self._reader = cluster, PodReader(cluster)
        # Each job is for a probe and the UID of a pod.
        self.jobs = Jobs[tuple[Obj, str], ProbeResult](cluster, cluster.settings.probe_concurrency)

    def result(self, sandbox: Sandbox) -> ProbeResult | None:
        job = self.jobs.get(sandbox)
        if job and job.task.done():
            return job.task.result()
        if job is None or time.time() < job.since + OVERDUE_SECONDS:
            return None
        message = (
            _no_answer(job.what[0], OVERDUE_SECONDS)
            if job.has_slot
            else f"not started within {OVERDUE_SECONDS} s, since other probes hold the slots; "
            "mend those that hang, or raise --probe-concurrency"
        )
        return ProbeResult(job.what[1], job.since, job.since + OVERDUE_SECONDS, "Timeout", message)

    def keep_only(self, sandbox: Sandbox, pod: Pod | None, timeline: Timeline) -> None:
        """A probe that nobody needs any more must give up its slot at once, even if it hangs."""
        wanted = (timeline.probe, pod.uid) if pod and timeline.probe_at else None
        if (job := self.jobs.get(sandbox)) and job.what != wanted:
            self.jobs.drop(sandbox)

    def follow(
        self, sandbox: Sandbox, pod: Pod | None, timeline: Timeline, recorded: ProbeResult | None
    ) -> float | None:
        """Start the probe if it is due. Return when there is next something to do or to show."""
        job, probe, now = self.jobs.get(sandbox), timeline.probe, time.time()
        if job and not (job.task.done() and job.task.result() is recorded):
            return None if recorded else job.since + OVERDUE_SECONDS
        self.jobs.drop(sandbox)
        if not (pod and probe and timeline.probe_at) or timeline.probe_at > now:
            return timeline.probe_at
        self.jobs.start(sandbox, (probe, pod.uid), partial(self._probe, probe, sandbox, pod))
        return now + OVERDUE_SECONDS

    async def _probe(self, probe: Obj, sandbox: Sandbox, pod: Pod) -> ProbeResult:
        start, outcome, message, reply = time.time(), "Failure", "", None
        try:
            async with asyncio.timeout(rules.probe_timeout(probe)):
                reply, outcome = await self._ask(probe, sandbox, pod), "Success"
        except TimeoutError:
            outcome, message = "Timeout", _no_answer(probe, rules.probe_timeout(probe))
        except (ProbeError, ApiError) as error:
            message = str(error)
        except Exception as error:
            # Status gets only the error's type, because its text could quote the reply.
            message = f"the probe failed ({type(error).__name__})"
            if not isinstance(error, aiohttp.ClientError | OSError):
                log.exception("probe failed", sandbox="/".join(sandbox.key))
        metrics.PROBES.labels(sandbox.namespace, rules.probe_kind(probe), outcome).inc()
        return ProbeResult(pod.uid, start, time.time(), outcome, message, reply)

    async def _ask(self, probe: Obj, sandbox: Sandbox, pod: Pod) -> ProbeReply:
        # A rule may have fallen due while the probe waited for its slot.
        sandbox = self._cluster.sandboxes.get(sandbox.key) or sandbox
        if "podExec" in probe:
            return await pod_exec.run(self._cluster.client, self._reader, probe, sandbox, pod)
        return await web.ask(self._reader, probe, sandbox, pod)


def _no_answer(probe: Obj, seconds: int) -> str:
    message = f"no answer within {seconds} s"
    if port := rules.probe_port(probe):
        message += f"; check that NetworkPolicies let the controller reach port {port}"
    return message
