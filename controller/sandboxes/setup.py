"""Sets pods up for their claims, apart from reconciles, so that a slow one holds nothing up."""

import asyncio
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field

import aiohttp
import structlog

from sandkeeper.controller.cluster import SECRETS, CachedCluster
from sandkeeper.controller.metrics import counters as metrics
from sandkeeper.controller.sandboxes import setup_exec
from sandkeeper.controller.sandboxes.setup_exec import ScriptFailed, SetupError
from sandkeeper.kube.errors import ApiError, NotFound
from sandkeeper.kube.fair import FairSemaphore
from sandkeeper.kube.resource import Key
from sandkeeper.policies import setup
from sandkeeper.policies.claims import files
from sandkeeper.policies.conditions import Refusal
from sandkeeper.policies.conditions import unexpected
from sandkeeper.policies.kinds import Claim, Pod, Sandbox
from sandkeeper.policies.objects import Obj
from sandkeeper.policies.sandboxes import setup_progress as rules
from sandkeeper.policies.sandboxes.setup import Problem, Progress, Step

log = structlog.get_logger()
# Many claims can wait for their Secrets at once. The other requests in flight stay free.
_READS_AT_ONCE = 8


@dataclass
class _Work:
    """What is known of one pod's setup beyond its Sandbox's status."""

    pod_uid: str
    record: Obj
    wanted: Obj = field(default_factory=dict)  # what the last try was to achieve
    step: Step | None = None
    task: asyncio.Task[None] | None = None
    problem: Problem | None = None
    failures: int = 0
    wasted: float = 0  # how long those took
    since: float = 0
    tried_at: float = 0  # when the last try got its turn
    retry_at: float | None = None
    early: bool = False  # it ended before the Sandbox's status could say that it was under way

    @property
    def progress(self) -> Progress:
        hopeless = rules.is_hopeless(self.failures, self.wasted)
        return Progress(self.record, self.step, self.problem, self.since, self.retry_at, hopeless)


class SetupRunner:
    def __init__(self, cluster: CachedCluster, finished: Callable[[Key], None]) -> None:
        self._cluster, self._finished = cluster, finished
        self._slots = FairSemaphore(cluster.settings.setup_concurrency)
        self._reads = FairSemaphore(_READS_AT_ONCE)
        self._work: dict[Key, _Work] = {}
        self.wake_claim: Callable[[Key], None] = lambda key: None

    def early_record(self, sandbox: Sandbox, claim: Claim) -> Obj | None:
        """The record of a setup that the claim may report before the Sandbox does."""
        work = self._work.get(sandbox.key)
        return work.record if work and work.early and setup.is_current(work.record, claim) else None

    def close(self) -> None:
        for key in list(self._work):
            self.forget(key)

    def forget(self, key: Key) -> None:
        work = self._work.pop(key, None)
        if work and work.task:
            work.task.cancel()

    def advance(self, sandbox: Sandbox, claim: Claim | None, pod: Pod | None) -> Progress | None:
        """Start whatever is due, and say how things stand. None if the Sandbox has no setup."""
        key = sandbox.key
        if claim is None or not setup.applies(sandbox):
            self.forget(key)
            return None
        stored = rules.stored_record(setup.with_early_record(sandbox, claim.setup))
        if not pod or sandbox.is_suspended or pod.is_terminating or pod.is_finished:
            self.forget(key)
            return Progress(stored, "Setup")
        if key in self._work and self._work[key].pod_uid != pod.uid:
            self.forget(key)
        work = self._work.setdefault(key, _Work(pod.uid, stored))
        if work.task:
            return work.progress

        wanted = rules.wanted_record(sandbox, claim, pod, work.wanted or work.record)
        step = rules.next_step(work.record, wanted)
        if step is None and work.problem and work.step != "Check":
            step = "Update"  # the edit was undone, but its failed update may have reached the pod
        if step and rules.is_part_of_setup(step, stored, claim, pod):
            # A record of this pod would still hold if the edit were undone, after a run on it.
            step, work.record = "Setup", {} if stored.get("podUID") == pod.uid else stored
        if step is None:
            if stored == wanted:
                self.forget(key)
            return Progress(wanted)
        if step != work.step or rules.files_differ(work.wanted, wanted):
            # The last try was for something else, so its back-off does not apply.
            problem = work.problem if step == work.step else None
            work = self._work[key] = _Work(pod.uid, work.record, wanted, step, problem=problem)
        elif rules.next_step(work.wanted, wanted):
            work.retry_at = None  # a new container; the failures count, as they may have ended one
        work.wanted = wanted
        if not rules.can_run(sandbox, pod):
            return Progress(work.record, step)
        if (work.retry_at or 0) <= (now := time.time()):
            work.since, work.retry_at = work.since or now, None
            work.task = asyncio.create_task(self._run(work, step, sandbox, claim, pod))
        return work.progress

    async def _run(self, work: _Work, step: Step, sandbox: Sandbox, claim: Claim, pod: Pod) -> None:
        started, problem = time.time(), None
        try:
            work.record = await self._attempt(work, step, sandbox, claim, pod)
        except Exception as error:
            problem = _problem(error)
        now = time.time()
        so_far = Progress(work.record, step, problem or work.problem, work.since)
        unedited = setup.is_current(work.record, self._cluster.claims.get(claim.key))
        work.early = unedited and rules.quiet_until(sandbox, so_far, now) is not None
        work.task, work.problem = None, problem
        if problem and problem.result != "Waiting":
            work.failures, work.wasted = work.failures + 1, work.wasted + now - work.tried_at
        if problem:
            work.retry_at = now + rules.retry_delay(problem, work.failures, now - work.since)
        result = problem.result if problem else "Success"
        metrics.setup_tried(sandbox.namespace, step, result, now - started)
        if work.early:
            self.wake_claim(claim.key)  # whose new status wakes the Sandbox
        else:
            self._finished(sandbox.key)

    async def _attempt(
        self, work: _Work, step: Step, sandbox: Sandbox, claim: Claim, pod: Pod
    ) -> Obj:
        """Return the pod's record afterwards."""
        client, where = self._cluster.client, sandbox.namespace
        async with self._slots.slot(where):
            work.tried_at = time.time()
            if step == "Check":
                try:
                    intact = await setup_exec.run_again(client, sandbox, pod)
                except ScriptFailed:
                    work.record = {}  # so the next try has new files, as for an expired token
                    raise
                return rules.after_check(work.record, work.wanted, intact=intact)
            contents = files.Contents(claim, sandbox)
            for secret_name in files.secret_names(claim):
                contents.add(secret_name, await self._secret((where, secret_name)))
            deliver = setup_exec.set_up if step == "Setup" else setup_exec.update
            await deliver(client, sandbox, pod, contents.files, files.modes(claim))
        return work.wanted

    async def _secret(self, key: Key) -> Obj | None:
        try:
            async with self._reads.slot(key[0]):
                return await self._cluster.client.request("GET", SECRETS.path(*key))
        except NotFound:
            return None
        except ApiError as error:
            if error.status != 403:
                raise
            fix = "set the chart's controller.rbac.readSecrets"
            message = f"the controller may not read Secrets; {fix}"
            raise SetupError(Problem("Failure", message)) from None


def _problem(error: Exception) -> Problem:
    """Only texts that cannot hold a file's content are passed on."""
    if isinstance(error, SetupError):
        return error.problem
    if isinstance(error, Refusal):
        return Problem("Failure", error.message)
    if isinstance(error, files.Unavailable):
        return Problem("Waiting", str(error))
    if isinstance(error, ApiError) and error.status == 403:
        return Problem("Failure", "the controller may not exec; set controller.rbac.podExec")
    if isinstance(error, ApiError | aiohttp.ClientError | OSError):
        status = error.status if isinstance(error, ApiError) else 0
        cause = f"the API server answered {status}" if status else "the connection was lost"
        return Problem("Waiting", f"waiting to reach the pod and its Secrets: {cause}")
    kind = type(error).__name__
    log.error("setup failed", error=kind, at="".join(traceback.format_tb(error.__traceback__)))
    return Problem("Failure", unexpected(error))
