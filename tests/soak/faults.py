"""The faults. Each returns once it has had its effect and is over."""

import signal
import time
from collections import defaultdict

from sandkeeper.dev.waiting import wait_for
from tests.soak.checker.state import get
from tests.soak.rig import GATEWAY_FLAGS
from tests.support.operator import Process

_WRITES = ("create", "update", "patch", "delete")
_WATCHED = ("sandboxes", "sandboxclaims", "pods", "sandboxwarmpools", "sandboxtemplates")

# One of these at a time, since there must be a replica and an API server left.
OF_PROCESSES = ("kill_mid_adoption", "freeze_leader", "restart_api_server")
# These are timed, so nothing else goes wrong meanwhile.
TAKE_OVERS = ("stop_leader", "kill_leader")
OTHERS = (
    "compact_etcd",
    "delay_watches",
    "silence_watches",
    "delay_writes",
    "drop_replies",
    "answer_429",
    "answer_500",
    "stop_webhook",
    "rotate_token",
    "kill_gateway",
)
# No token is issued while the API server is down, and only one fault can hold a request.
NEVER_WITH = {"restart_api_server": "rotate_token", "freeze_leader": "delay_writes"}


class Faults:
    def __init__(self, rig, stage):
        self.take_overs = defaultdict(list)  # seconds from the signal to a Ready claim
        self._rig, self._stage = rig, stage
        self._proxy, self._processes = rig.proxy, rig.processes

    def stop_leader(self, _):
        self._time_take_over("clean stop", signal.SIGTERM)

    def kill_leader(self, _):
        self._time_take_over("kill", signal.SIGKILL)

    def _time_take_over(self, cause, number):
        rig = self._rig
        leader, holder, start = rig.leader(), rig.lease_holder(), time.time()
        self._processes.signal(leader, number)
        # Only now is it certain that the standby, and not the leader, serves the claim.
        wait_for(lambda: not self._processes.running(leader) or rig.lease_holder() != holder)
        claim = self._stage.claim()
        self.take_overs[cause].append(self._stage.wait_served(claim) - start)
        self._stage.release(claim)
        self._processes.stop(leader)
        rig.start_replica(leader, wait=False)

    def kill_mid_adoption(self, _):
        """The Sandbox has moved to the claim, and the claim's status does not say so yet."""
        stage, name = self._stage, self._stage.canary_name()
        with self._proxy.disconnect(resource="sandboxclaims/status", name=name):
            claim = stage.claim(name)
            moved = wait_for(lambda: list(claim.children), f"{claim} to own a Sandbox")
            leader = self._rig.leader()
            self._rig.crash(leader)
        self._rig.start_replica(leader, wait=False)
        stage.wait_served(claim)
        assert stage.history.state.named_sandbox(claim) in moved, f"{claim} took a second Sandbox"
        stage.release(claim)

    def freeze_leader(self, _):
        """An adoption is on its way, and arrives only after the standby has made its own."""
        stage, name = self._stage, self._stage.canary_name()
        with self._proxy.hold(where=gives_sandbox_to(name), times=1) as held:
            claim = stage.claim(name)
            held.wait_hit()
            with Process(self._rig.cluster, self._rig.leader()).frozen():
                stage.wait_served(claim)
        wait_for(lambda: held.hits[0].code, "the late adoption to be answered")
        stage.release_after_rest(claim)  # by when any second Sandbox must have gone

    def restart_api_server(self, random):
        random.choice([self._processes.stop, self._processes.kill])("apiserver")
        time.sleep(random.uniform(0, 5))
        self._rig.start_api_server()

    def compact_etcd(self, _):
        """The controller's watches then hear that their place in the history is gone."""
        with self._proxy.lag():
            time.sleep(2)
            self._rig.etcd.compact(self._stage.history.catch_up())
            self._proxy.expire_watches()

    def delay_watches(self, random):
        with self._proxy.lag(*_some(random, _WATCHED)):
            time.sleep(random.uniform(3, 12))

    def silence_watches(self, random):
        """It lasts until the controller gives up on them."""
        self._proxy.silence_watches(*_some(random, _WATCHED))
        time.sleep(random.uniform(5, 15))

    def delay_writes(self, random):
        """Deletions, pauses and adoptions arrive seconds after they were decided on."""
        self._last(random, self._proxy.hold(verb=_WRITES, where=_is_decisive))

    def drop_replies(self, random):
        """An exec, too, is cut off, at any of the lines that the pod says."""
        with self._proxy.drop_reply(resource="pods/exec", times=None, where=_often(random)):
            self._last(
                random, self._proxy.drop_reply(verb=_WRITES, times=None, where=_often(random))
            )

    def answer_429(self, random):
        self._last(random, self._proxy.fail(429, where=_often(random)))

    def answer_500(self, random):
        self._last(random, self._proxy.fail(500, where=_often(random)))

    def stop_webhook(self, random):
        self._processes.stop("webhook")
        time.sleep(random.uniform(2, 8))
        self._processes.start("webhook")

    def kill_gateway(self, random):
        """The traffic that it has carried must still count."""
        self._processes.kill("gateway")
        time.sleep(random.uniform(0, 3))
        self._processes.start("gateway", *GATEWAY_FLAGS)

    def rotate_token(self, _):
        for component in ("controller", "webhook"):
            self._rig.cluster.operator.rotate_token(component)

    def _last(self, random, fault):
        with fault:
            fault.wait_hit()
            time.sleep(random.uniform(3, 8))


def gives_sandbox_to(claim_name):
    def matches(request):
        owners = get(request.body, "metadata", "ownerReferences") or ()
        return request.resource == "sandboxes" and any(o["name"] == claim_name for o in owners)

    return matches


def _is_decisive(request):
    return request.resource in ("sandboxes", "sandboxclaims", "pods")


def _some(random, choices):
    return random.sample(choices, random.randint(1, len(choices)))


def _often(random):
    share = random.choice([0.2, 0.5, 0.9])
    return lambda _: random.random() < share
