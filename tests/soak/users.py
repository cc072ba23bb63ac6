"""The users: a seeded stream of claims, edits, extensions, traffic, restores and deletions."""

import threading
import time
from collections import Counter
from contextlib import contextmanager
from datetime import UTC, datetime

import urllib3

from sandkeeper.dev.api import ApiError
from sandkeeper.dev.waiting import wait_for
from tests.soak.administrator import Administrator, rules
from tests.soak.checker import policies, setups, teams, volumes
from tests.soak.checker.deadlines import EXTEND_BY, HEARTBEAT
from tests.soak.checker.rest import BARE
from tests.soak.checker.state import (
    BY_HAND,
    CLAIM,
    POD,
    POOL,
    PVC,
    SANDBOX,
    annotation,
    get,
    is_suspended,
    seconds,
)
from tests.soak.workloads import has_http_probe
from tests.support import builders

_POOLS = {
    "plain": "RollingUpdate",
    "timed": "Recreate",
    "beating": None,
    "probed": None,
    "team": None,
    policies.CAPPED: None,
    policies.WATCHED: None,
    policies.RETIMED: None,
    policies.RULED: None,
    "elastic": None,
    setups.POOL_NAME: "RollingUpdate",
}
# Some get more claims than the others: to fill a limit, or since they have more cases to meet.
_DEMAND = [*_POOLS, "team", policies.CAPPED, policies.RULED, *[setups.POOL_NAME] * 2]
_AUTOSCALING = {"maxReplicas": 4, "scaleDownDelaySeconds": 6}
_SCRIPT = f'. "$SANDKEEPER_CLAIM_DIR/env" && sleep "$SLEEP" && printf %s "$OWNER" >{setups.RAN}'
# Few enough that a name is often used again while its last holder is still being cleared away.
_NAMES = [f"user-{number}" for number in range(80)]
_REUSED = [f"thesis-{number}" for number in range(4)]
_IDLE_RULES = rules(pauseSandbox=16, deleteSandbox=20)


class Users:
    def __init__(self, api, history, visitors, random, rate):
        self.done, self.failed = Counter(), Counter()
        self._api, self._history, self._random, self._rate = api, history, random, rate
        self._visitors, self._administrator = visitors, Administrator(api, random)
        self._turn = threading.Lock()
        self._stopped = threading.Event()
        self._weights = {
            self.claim: 28,
            self.burst_of_claims: 2,
            self.burst_for_autoscaling: 1,
            self.create_sandbox: 2,
            self.restore: 6,
            self.reuse_a_name: 10,
            self.keep_longer: 1,
            self.edit_a_policy: 8,
            self.visit: 12,
            self.visit_wrongly: 2,
            self.edit_pod_labels: 6,
            self.edit_ttl: 5,
            self.edit_files: 4,
            self.extend: 12,
            self.heartbeat: 8,
            self.work: 5,
            self.suspend_or_resume: 3,
            self.delete_claim: 10,
            self.delete_sandbox: 1,
            self.delete_pod: 2,
            self.delete_pod_with_setup: 1,
            self.resize_pool: 2,
            self.edit_template: 1,
        }

    def create_pools(self, probe_port):
        http = {"http": {"port": probe_port}, "probeIntervalSeconds": 8}
        http["minProbeIntervalSeconds"] = 2
        fields = {
            "plain": {},
            "timed": {
                "ttl": {"seconds": 15},
                "service": True,
                "volumeClaimTemplates": [builders.volume()],
            },
            "beating": {"activityProbe": {"heartbeat": {}}, "activityRules": _IDLE_RULES},
            "probed": {"activityProbe": http, "activityRules": _IDLE_RULES},
            "team": {
                "podTemplate": builders.pod_template(annotations=builders.steer(stop_seconds=2)),
                "claimedPodMetadata": {"labels": {teams.LIMITED: "true"}},
                "ttl": {"seconds": 10},
                "volumeClaimTemplates": [builders.volume()],
                "keepVolumesSeconds": 8,
            },
            setups.POOL_NAME: {
                "claimSetup": {"envAsFile": True, "script": _SCRIPT},
                "envVarsInjectionPolicy": "Allowed",
            },
        }
        for name in (policies.CAPPED, policies.WATCHED, policies.RETIMED, policies.RULED):
            fields[name] = {"podTemplate": builders.pod_template(labels={policies.LABEL: name})}
        for name in (policies.RETIMED, policies.RULED):
            fields[name]["volumeClaimTemplates"] = [builders.volume()]
        fields[policies.RULED]["activityProbe"] = {"heartbeat": {}}
        self._administrator.create_policies(http)
        offer = {"name": "token", "annotations": {"sandkeeper.io/for-pool": setups.POOL_NAME}}
        secret = {"metadata": offer, "stringData": {"token": setups.SECRET}}
        self._api.create({"apiVersion": "v1", "kind": "Secret", **secret})
        for name, strategy in _POOLS.items():
            self._api.create(builders.template(name, **fields.get(name, {})))
            update = strategy and {"type": strategy}
            size = {"replicas": 3}
            if name == "elastic":
                size = {"replicas": 1, "autoscaling": _AUTOSCALING}
            self._api.create(builders.pool(name, template=name, updateStrategy=update, **size))

    def make_first_claims(self):
        """So that even the shortest run gives the rarer rules something to judge."""
        wishes = [
            (setups.POOL_NAME, {"ttl": {"seconds": 20, "startPolicy": "onReady"}} | self._setup()),
            (policies.CAPPED, {}),
            (policies.CAPPED, {"ttl": {"seconds": 1, "startPolicy": "never"}}),
            (policies.WATCHED, {}),
            *[("team", {"ttl": {"seconds": 6, "startPolicy": "onReady"}})] * 5,
            ("timed", {}),
            ("timed", {"restoreFrom": "nobody", "ttl": {"seconds": 20}}),
            *[("elastic", {"ttl": {"seconds": 5}})] * 3,
        ]
        made = self._api.create_all(
            builders.claim(f"canary-first-{number}", pool=pool, **fields)
            for number, (pool, fields) in enumerate(wishes)
        )
        self._history.catch_up()
        lives = [self._history.state.lives[each["metadata"]["uid"]] for each in made]
        wait_for(lambda: all(c.ended or "status" in c.latest for c in lives), "their first answers")

    def run(self):
        self._administrator.allow_edits()
        while not self._stopped.wait(self._random.expovariate(self._rate)):
            with self._turn:
                self._attempt(*self._random.choices(list(self._weights), self._weights.values()))

    def stop(self):
        self._stopped.set()

    @contextmanager
    def away(self):
        with self._turn:
            yield
            self._administrator.allow_edits()

    def _attempt(self, operation):
        name = operation.__name__.replace("_", " ")
        try:
            name = operation() or name
        except _NoTarget:
            return
        except (ApiError, urllib3.exceptions.HTTPError):  # it is gone, or a fault is on
            self.failed[name] += 1
        else:
            self.done[name] += 1

    def claim(self, pool=None):
        random = self._random
        lifetime, policy = random.randint(3, 30), random.choice(["Delete", "Retain"])
        fields = random.choice(
            [
                {},
                {},
                {"ttl": {"seconds": lifetime}},
                {"ttl": {"seconds": lifetime, "startPolicy": "onReady"}},
                {"lifecycle": {"shutdownTime": _stamp(lifetime), "shutdownPolicy": policy}},
            ]
        )
        pool = pool or random.choice(_DEMAND)
        if pool == policies.CAPPED and random.random() < 0.3:  # only the maximum ends this one
            fields = {"ttl": {"seconds": lifetime, "startPolicy": "never"}}
        if pool == setups.POOL_NAME:
            fields |= self._setup()
        self._api.create(builders.claim(self._free_name(CLAIM), pool=pool, **fields))

    def _setup(self):
        # A script of 3 s outlasts the time for which the controller puts off a status.
        variables = {"OWNER": self._unique(), "SLEEP": self._random.choice(["0", "0", "0.5", "3"])}
        env = [{"name": name, "value": value} for name, value in variables.items()]
        return {"env": env, "files": self._files()}

    def _files(self):
        paths = self._random.sample(["a", "b", "in/c"], self._random.randint(1, 3))
        token = {"path": "token", "secretKeyRef": {"name": "token", "key": "token"}}
        files = [{"path": path, "value": self._unique()} for path in paths]
        return files + self._random.choice([[], [token]])

    def _unique(self):
        return self._random.randbytes(8).hex()

    def burst_of_claims(self, pool=None):
        pool = pool or self._random.choice(_DEMAND)
        for _ in range(5):
            self.claim(pool)

    def burst_for_autoscaling(self):
        """It asks for more members than the pool may have."""
        self.burst_of_claims("elastic")

    def restore(self):
        """Under the old name if that is free, as the command does, or under another."""
        kept = self._pick(PVC, lambda obj: annotation(obj, volumes.KEPT_UNTIL)).latest
        wanted, pool = (annotation(kept, f"sandkeeper.io/kept-{each}") for each in ("name", "pool"))
        self._restore(wanted, pool, self._random.choice([wanted, self._free_name(CLAIM)]))

    def _restore(self, wanted, pool, name):
        fields = {"restoreFrom": wanted, "ttl": {"seconds": self._random.randint(3, 30)}}
        if self._random.random() < 0.2:  # it ends before its pod is Ready
            slow = {"annotations": builders.steer(start_seconds=10)}
            fields |= {"ttl": {"seconds": 3}, "additionalPodMetadata": slow}
        self._api.create(builders.claim(name, pool=pool, **fields))

    def reuse_a_name(self):
        """Release one of a few names, claim it anew, or restore it, whether or not it is kept."""
        random = self._random
        name, pool = random.choice(_REUSED), random.choice(["team", "timed", "timed"])
        holders = [life for life in self._history.existing(CLAIM) if life.name == name]
        if random.random() < 0.2:
            self._restore(name, pool, self._free_name(CLAIM))
        elif holders:
            self.delete(holders[0])
        elif random.random() < 0.5:
            self._restore(name, pool, name)
        else:
            self._api.create(builders.claim(name, pool=pool, ttl={"seconds": random.randint(3, 9)}))

    def keep_longer(self):
        pvc = self._pick(PVC, lambda obj: annotation(obj, volumes.KEPT_UNTIL))
        later = {volumes.KEPT_UNTIL: _stamp(40 + volumes.DEFAULT_SECONDS), BY_HAND: _stamp()}
        self._edit(pvc, later)

    def edit_a_policy(self):
        return self._choose(list(filter(None, [self._administrator.edit()])))

    def visit(self):
        """Some visits outlast an idle rule's period, as many requests or as a single one."""
        random = self._random
        sandbox = self._pick_served(random.choice([None, None, "beating", policies.RULED]))
        target = sandbox.name, random.choice([None, sandbox.uid])
        how = random.choice([{}, {}, {"times": 45}, {"seconds": 45}])
        self._visitors.send(target, (sandbox.name, sandbox.uid), **how)

    def visit_wrongly(self):
        """With another's token, with a wrong key, or for an earlier Sandbox of the name."""
        sandbox, other = self._pick(SANDBOX), self._pick(SANDBOX)
        with self._history.lock:
            earlier = self._history.state.namesakes[SANDBOX, sandbox.name][0]
        name, any_one = sandbox.name, (sandbox.name, None)
        self._visitors.send(any_one, (other.name, other.uid))
        self._visitors.send(any_one, any_one, signed=False)
        self._visitors.send(any_one, (name, earlier.uid))
        self._visitors.send((name, earlier.uid), any_one)

    def create_sandbox(self):
        name, ttl = f"bare-{self._random.randrange(10)}", {"seconds": self._random.randint(3, 30)}
        self._api.create(builders.sandbox(name, ttl=ttl, annotations={BARE: "true"}))

    def edit_pod_labels(self):
        labels = {"sandbox.users.io/step": str(self._random.randrange(1000))}
        self._edit(self._pick(CLAIM), spec={"additionalPodMetadata": {"labels": labels}})

    def edit_ttl(self):
        claim = self._pick(CLAIM, lambda obj: get(obj, "spec", "ttl"))
        ttl = {"seconds": self._random.randint(3, 60), "shutdownAt": None}
        self._edit(claim, spec={"ttl": ttl})

    def edit_files(self):
        claim = self._pick(CLAIM, lambda obj: get(obj, "spec", "files"))
        self._edit(claim, spec={"files": self._files()})

    def extend(self):
        """Half of the time at the last moment, when a stale cache would do harm."""
        kind = self._random.choice([CLAIM, CLAIM, SANDBOX])
        horizon = time.time() + self._random.choice([2, 3600])

        def expires(obj):
            return (seconds(get(obj, "status", "expiryTime")) or horizon) < horizon

        self._edit(self._pick(kind, expires), {EXTEND_BY: str(self._random.randint(2, 15))})

    def heartbeat(self):
        def has_probe(obj):
            return get(obj, "spec", "activityProbe") or has_http_probe(obj)

        sandbox = self._pick(SANDBOX, has_probe)
        claim = self._history.state.owner(sandbox, CLAIM)
        self._edit(self._random.choice([sandbox, claim or sandbox]), {HEARTBEAT: _stamp()})

    def work(self):
        def is_probed(obj):
            return has_http_probe(obj) and not is_suspended(obj)

        self._history.note(worked=self._pick(SANDBOX, is_probed).uid)

    def suspend_or_resume(self):
        sandbox = self._pick_served()
        mode = "Running" if is_suspended(sandbox.latest) else "Suspended"
        self._edit(sandbox, {BY_HAND: _stamp()}, {"operatingMode": mode})

    def delete_claim(self):
        policy = self._random.choice(["Background", "Background", "Foreground"])
        self.delete(self._pick(CLAIM), policy)

    def delete_sandbox(self):
        self.delete(self._pick_served())

    def delete_pod(self):
        self.delete(self._pick(POD))

    def delete_pod_with_setup(self):
        """The pod that replaces it has the same name, and none of the files."""
        self.delete(self._choose([pod for pod in self._history.existing(POD) if pod.delivered]))

    def resize_pool(self):
        pool = self._pick(POOL, _is_ours)
        most = 2 if "autoscaling" in pool.latest["spec"] else 5
        self._edit(pool, spec={"replicas": self._random.randint(0, most)})

    def edit_template(self):
        pod = builders.pod_template(image=f"busybox:1.{self._random.randrange(100)}")
        self._edit(self._pick("SandboxTemplate", _is_ours), spec={"podTemplate": pod})

    def delete(self, life, policy="Background"):
        self._history.note(asked=life.uid)
        options = {"preconditions": {"uid": life.uid}, "propagationPolicy": policy}
        self._api.request("DELETE", self._api.path(life.kind, life.name), options)

    def _edit(self, life, annotations=None, spec=None):
        metadata = {"uid": life.uid, "annotations": annotations or {}}
        self._api.patch(life.kind, life.name, {"metadata": metadata, "spec": spec or {}})

    def _pick(self, kind, suits=bool):
        found = (life for life in self._history.existing(kind) if suits(life.latest))
        # The faults make claims of their own, and count on their being left alone.
        return self._choose([life for life in found if not life.name.startswith("canary")])

    def _pick_served(self, pool=None):
        """A Sandbox that a user knows of, from the status of a claim."""

        def suits(claim):
            served = get(claim, "status", "sandbox", "name")
            return served and pool in (None, claim["spec"]["warmPoolRef"]["name"])

        claim = self._pick(CLAIM, suits)
        with self._history.lock:
            sandbox = self._history.state.named_sandbox(claim)
        return self._choose([sandbox] if sandbox and sandbox.ended is None else [])

    def _free_name(self, kind):
        taken = {life.name for life in self._history.existing(kind)}
        return self._choose([name for name in _NAMES if name not in taken])

    def _choose(self, candidates):
        if not candidates:
            raise _NoTarget
        return self._random.choice(candidates)


class _NoTarget(Exception):
    """Nothing exists that the operation could be applied to."""


def _is_ours(obj):
    return obj["metadata"]["name"] in _POOLS


def _stamp(from_now=0):
    return datetime.fromtimestamp(time.time() + from_now, UTC).isoformat()
