"""The objects that a release is made to store: every kind, in every state of a sandbox's life.

Each deadline that has not passed is at least a day away, so none comes due during a test.
"""

import time

from sandkeeper.policies import keys
from sandkeeper.policies.objects import annotations, dig
from sandkeeper.policies.times import format_time
from tests.support import workloads
from tests.support.builders import claim, pod_template, policy, pool, sandbox, template, volume

DAY = 86400
HEARTBEAT = {"heartbeat": {}}
POOLS = {
    "on-replenish": {"updateStrategy": {"type": "OnReplenish"}},
    "recreate": {"updateStrategy": {"type": "Recreate"}},
    "rolling": {"updateStrategy": {"type": "RollingUpdate"}, "autoscaling": {"maxReplicas": 1}},
    "plain": {"updateStrategy": {"type": "Recreate"}, "template": "plain"},
}


def build(api):
    """Create the objects as a user would, and return once each has reached its state."""
    _add_pools(api)
    _add_claims(api)
    _add_sandboxes(api)
    _add_policies(api)
    _add_probed_sandbox(api)
    for name in ("paused", "paused-too"):
        workloads.wait_paused(api, name)
    for name in POOLS:
        _wait_full(api, name)


def _add_pools(api):
    container = {
        "ports": [{"name": "web", "containerPort": 8888}],
        "resources": {"requests": {"cpu": "100m", "memory": "64Mi"}},
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    }
    full = template(
        podTemplate=pod_template(container=container, labels={"app": "agent"}),
        claimedPodMetadata={"annotations": {"karpenter.sh/do-not-disrupt": "true"}},
        service=True,
        volumeClaimTemplates=[volume()],
        envVarsInjectionPolicy="Allowed",
        ttl={"seconds": 3 * DAY},
        activityProbe=HEARTBEAT,
        activityRules=[workloads.rule(idle=DAY), workloads.rule("deleteSandbox", 7 * DAY)],
    )
    nowhere = pod_template(nodeSelector={"gpu": "absent"})
    api.create_all([full, template("plain"), template("unschedulable", podTemplate=nowhere)])
    api.create(pool("unschedulable", template="unschedulable"))
    for name, fields in POOLS.items():
        api.create(pool(name, **fields))
        _wait_full(api, name)
    api.wait_reason("SandboxWarmPool", "unschedulable", "Unschedulable", type="Degraded")


def _wait_full(api, name):
    api.wait("SandboxWarmPool", name, lambda found: dig(found, "status", "readyReplicas") == 1)


def _add_claims(api):
    metadata = {"labels": {"sandbox.users.io/team": "a"}, "annotations": {"note": "kept"}}
    api.claim("warm", pool="recreate", additionalPodMetadata=metadata)
    api.annotate("SandboxClaim", "warm", {keys.LAST_ACTIVITY: "first"})
    api.claim("extended", pool="rolling")
    _extend(api, "SandboxClaim", "extended")
    api.claim(
        "cold",
        pool="on-replenish",
        env=[{"name": "MODE", "value": "cold"}],
        ttl={"seconds": 2 * DAY, "startPolicy": "onReady"},
        lifecycle={"shutdownTime": format_time(time.time() + 5 * DAY), "shutdownPolicy": "Delete"},
    )
    api.create(claim("waiting", pool="unschedulable", readyTimeoutSeconds=DAY))
    api.wait_event("waiting", "FailedScheduling")
    api.claim("expired", pool="plain")
    past = {"shutdownTime": format_time(time.time()), "shutdownPolicy": "Retain"}
    api.patch("SandboxClaim", "expired", {"spec": {"lifecycle": past}})
    api.wait_reason("SandboxClaim", "expired", "ClaimExpired")


def _add_sandboxes(api):
    idle = {
        "activityProbe": HEARTBEAT,
        "activityRules": [workloads.rule(), workloads.rule("deleteSandbox", 7 * DAY)],
    }
    day = {"seconds": DAY}
    made = [
        sandbox("paused", service=True, volumeClaimTemplates=[volume()], **idle),
        sandbox("paused-too", ttl=day, **idle),
        sandbox("suspended", ttl=day),
        sandbox("on-create", ttl=day),
        sandbox("on-ready", ttl=day | {"startPolicy": "onReady"}),
        sandbox("on-enable", ttl=day | {"startPolicy": "never"}),
        sandbox("opted-out", ttl={"seconds": 1}, annotations={keys.NO_TTL: "true"}),
        sandbox("extended-itself", ttl=day),
        sandbox("shut-down", service=True),
        sandbox("in-grace", podTemplate=_tier("capped")),
        sandbox("audited", podTemplate=_tier("audited")),
    ]
    for each in api.create_all(made):
        api.wait("Sandbox", each["metadata"]["name"], lambda s: dig(s, "status", "firstReadyTime"))
    _extend(api, "Sandbox", "extended-itself")
    for name, spec in {
        "suspended": {"operatingMode": "Suspended"},
        "on-enable": {"ttl": {"startPolicy": "onEnable"}},
        "shut-down": {"shutdownTime": format_time(time.time())},
    }.items():
        api.patch("Sandbox", name, {"spec": spec})
    api.wait_reason("Sandbox", "shut-down", "SandboxExpired")
    workloads.wait_paused(api, "suspended")


def _add_policies(api):
    for tier, fields in {
        # Its Sandbox is already past this limit, so only the grace keeps it.
        "capped": {"ttl": {"maxSeconds": 1}},
        "default": {"ttl": {"defaultSeconds": DAY, "maxSeconds": 9 * DAY}},
        "audited": {
            "mode": "Audit",
            "activityProbe": HEARTBEAT,
            "activityRules": [workloads.rule("deleteSandbox", DAY)],
        },
    }.items():
        add_policy(api, tier, **fields)
    api.wait("SandboxPolicy", f"{api.namespace}-capped", lambda p: dig(p, "status", "overdue"))
    api.create(sandbox("policy-default", podTemplate=_tier("default")))
    api.wait_ready("Sandbox", "policy-default")


def add_policy(api, tier, **fields):
    """Add a policy for the pods with that `tier` label, and return it once it is Ready."""
    made = policy(f"{api.namespace}-{tier}", only=api.namespace, **fields)
    made["spec"]["match"]["matchPodConfig"] = {"selector": {"matchLabels": {"tier": tier}}}
    api.create(made)
    return api.wait_ready("SandboxPolicy", made["metadata"]["name"])


def _add_probed_sandbox(api):
    """Let a probe succeed, and then put the next one off, since the server here will be gone."""
    with workloads.Workload({"idle": 0, "jobs": 0}) as server:
        fields = {"activityProbe": workloads.probe(2), "activityRules": [workloads.rule(idle=DAY)]}
        api.create(sandbox("probed", podTemplate=workloads.played(), **fields))
        workloads.run(api, server, "probed")
        workloads.wait_probe(api, name="probed")
        api.patch("Sandbox", "probed", {"spec": {"activityProbe": workloads.probe(DAY)}})


def _tier(tier):
    return pod_template(labels={"tier": tier})


def _extend(api, kind, name):
    api.annotate(kind, name, {keys.EXTEND_BY: "90m"})
    api.wait(kind, name, lambda found: keys.EXTEND_BY not in annotations(found))
