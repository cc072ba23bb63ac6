"""Drains, evictions by a kubelet and kills for memory, as real nodes carry them out."""

from contextlib import contextmanager

import pytest

from sandkeeper.policies import keys
from sandkeeper.policies.objects import dig, labels, name, uid
from tests.core.steps import said, wait_replacements
from tests.real.site import footprint, with_volume
from tests.support import builders
from tests.support.objects import condition, is_true

pytestmark = pytest.mark.real

# The first pod on a volume logs more than its ephemeral-storage limit, so its kubelet evicts it.
# If it then exits with 0, as a well-behaved server does, the kubelet reports it as Succeeded.
FLOODS_ONCE = """
trap 'exit %d' TERM
[ -e /data/work ] || { echo thesis >/data/work; yes | head -n 100000; }
sleep 86400 & wait
"""
HOGS_ON_REQUEST = """
until rm /data/hog 2>/dev/null; do sleep 1; done
exec dd if=/dev/zero of=/dev/null bs=256M
"""
WORKLOADS = {
    "retain": (FLOODS_ONCE % 143, {"ephemeral-storage": "1Mi"}, "Retain"),
    "recreate": (FLOODS_ONCE % 0, {"ephemeral-storage": "1Mi"}, "Recreate"),
    "job": (FLOODS_ONCE % 0, {"ephemeral-storage": "1Mi"}, "Retain"),
    "hog": (HOGS_ON_REQUEST, {"memory": "48Mi"}, "Retain"),
}


@pytest.fixture(scope="module")
def api(site):
    """A namespace with a claim for each workload. They start at once, so that the waits overlap."""
    site.first_install(4)
    inside = site.namespace("disruptions")
    for workload, (script, limits, policy) in WORKLOADS.items():
        fields = with_volume(command=["sh", "-c", script], resources={"limits": limits})
        if workload == "job":
            fields["podTemplate"]["spec"]["restartPolicy"] = "Never"
        inside.create(builders.template(workload, failedPodPolicy=policy, **fields))
        inside.create(builders.pool(workload, template=workload, replicas=0))
        inside.create(builders.claim(workload, pool=workload))
    yield inside
    site.api.delete("Namespace", inside.namespace)


@contextmanager
def drain(site, sandbox, seconds=60):
    """Drain the Sandbox's node of that one pod. The node stays cordoned for the block."""
    node, selector = sandbox["status"]["nodeName"], f"{keys.SANDBOX_UID}={uid(sandbox)}"
    try:
        yield site.kubectl(
            "drain", node, f"--pod-selector={selector}", f"--timeout={seconds}s", check=False
        )
    finally:
        site.kubectl("uncordon", node)


def explain(site, api, claim):
    return site.sandkeeper("explain", "-n", api.namespace, claim).stdout


def test_a_drain_moves_a_claimed_sandbox_and_says_that_its_files_are_gone(site, api):
    agents = site.agents
    sandbox = agents.claim("drained", pool="shell", lifecycle={"ttlSecondsAfterFinished": 0})
    site.exec(agents, name(sandbox), "touch", "/dev/shm/work")

    with agents.record("SandboxClaim") as seen, drain(site, sandbox):
        counted = wait_replacements(agents, "SandboxClaim", "drained", 1)

    assert counted["lastReason"] == "EvictionByEvictionAPI"
    assert not any(condition(state, "Finished") for state in seen.states("drained"))
    moved = agents.sandbox_of("drained")
    assert moved["status"]["nodeName"] != sandbox["status"]["nodeName"]
    assert moved["status"]["podReplacements"] == counted
    assert site.exec(agents, name(sandbox), "ls", "/dev/shm") == ""
    assert "as by a drain" in agents.wait_event("drained", "PodReplaced")["message"]
    assert "replaced" in explain(site, agents, "drained").lower()
    agents.delete("SandboxClaim", "drained")


def test_a_pools_disruption_budget_holds_a_drain_off_its_claimed_pods(site, api):
    agents = site.agents
    agents.wait("SandboxWarmPool", "guarded", lambda pool: dig(pool, "status", "readyReplicas"))
    sandbox = agents.claim("guarded", pool="guarded")
    agents.wait("Pod", name(sandbox), lambda pod: keys.POOL not in labels(pod))
    before = uid(agents.get("Pod", name(sandbox)))

    with drain(site, sandbox, seconds=4) as refused:
        assert refused.returncode != 0
        assert "disruption budget" in refused.stderr

    assert uid(agents.get("Pod", name(sandbox))) == before
    claim = agents.get("SandboxClaim", "guarded")
    assert is_true(claim, "Ready")
    assert "podReplacements" not in claim["status"]
    agents.delete("SandboxClaim", "guarded")


def test_a_kill_for_memory_is_reported_after_the_container_has_restarted(site, api):
    api.wait_ready("SandboxClaim", "hog")
    before = footprint(api, "hog")["objects"]

    site.exec(api, "hog", "touch", "/data/hog")
    recovered = api.wait(
        "SandboxClaim", "hog", lambda c: is_true(c, "Ready") and "containerRestarts" in c["status"]
    )

    restarts = recovered["status"]["containerRestarts"]
    assert restarts.pop("lastTime")
    assert restarts == {"count": 1, "container": "main", "lastReason": "OOMKilled"}
    assert "podReplacements" not in recovered["status"]
    assert footprint(api, "hog")["objects"] == before
    assert "memory" in explain(site, api, "hog")


def test_an_evicted_pod_stays_failed_with_its_cause_until_it_is_resumed(site, api):
    failed = api.wait_reason("SandboxClaim", "retain", "PodFailed")

    assert said(failed)[2].startswith("Pod failed: Evicted: ")
    assert "ephemeral" in said(failed)[2]
    assert "evicted" in explain(site, api, "retain").lower()

    site.sandkeeper("resume", "-n", api.namespace, "retain")
    api.wait_ready("SandboxClaim", "retain")
    assert site.exec(api, "retain", "cat", "/data/work") == "thesis\n"


def test_an_evicted_job_that_exits_with_0_has_failed(api):
    finished = api.wait("SandboxClaim", "job", lambda claim: is_true(claim, "Finished"))

    assert said(finished, "Finished")[1] == "PodFailed"


def test_an_evicted_pod_comes_back_with_its_volume_under_recreate(site, api):
    counted = wait_replacements(api, "SandboxClaim", "recreate", 1)

    # The kubelet gives its reason only if it records the eviction before it sees the exit.
    assert counted["lastReason"] in ("TerminationByKubelet", "Evicted")
    # A pod on an empty volume would write the file again, but it would also log.
    assert site.exec(api, "recreate", "cat", "/data/work") == "thesis\n"
    assert site.kubectl("logs", "-n", api.namespace, "recreate").stdout == ""
    assert api.events("recreate", "PodFailed") == []
