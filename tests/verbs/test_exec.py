"""What exec does around kubectl, which a script stands in for since no container runs here.

tests/real/test_verbs.py runs commands in containers.
"""

import os
import signal
import subprocess
import time
from contextlib import contextmanager

import pytest

from sandkeeper.dev.operator import SANDKEEPER
from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies import keys, setup
from sandkeeper.policies.kinds import view
from sandkeeper.policies.objects import annotations, dig, name, uid
from sandkeeper.policies.sandboxes.manifests import new_pod
from sandkeeper.policies.times import parse_time
from sandkeeper.verbs.exec import arguments
from tests.admission.judging import stored
from tests.support.builders import claim, pod_template, sandbox, steer
from tests.support.objects import is_true
from tests.support.workloads import IDLE, eligible, is_running, rule
from tests.verbs.idle import PAUSE, PROBE, make_idle

KUBECTL = """#!/bin/sh
printf '%s\\0' "$@" >"$0.new" && mv "$0.new" "$0.arguments"
case "$*" in *forever) exec sleep 600 ;; *) exit 7 ;; esac
"""


@pytest.fixture
def given_to_kubectl(tmp_path, monkeypatch):
    (tmp_path / "kubectl").write_text(KUBECTL)
    (tmp_path / "kubectl").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    record = tmp_path / "kubectl.arguments"
    return lambda: record.read_text().split("\0")[:-1] if record.exists() else None


@contextmanager
def running_exec(user, given_to_kubectl):
    words = ["exec", "sandbox", f"--kubeconfig={user.kubeconfig}", "--", "forever"]
    with subprocess.Popen([*SANDKEEPER, *words]) as running:
        try:
            wait_for(given_to_kubectl, "kubectl to start")
            yield running
        finally:
            running.terminate()


def heartbeat(found):
    return annotations(found).get(keys.LAST_ACTIVITY)


def wait_next_heartbeat(api):
    last = heartbeat(api.get("Sandbox", "sandbox"))
    api.wait("Sandbox", "sandbox", lambda found: heartbeat(found) != last)


def test_exec_wakes_the_sandbox_but_only_for_somebody_who_may_exec(
    api, student, tenant, given_to_kubectl
):
    api.warm_pool(replicas=1, activityProbe=PROBE, activityRules=PAUSE)
    pod = name(api.claim())
    make_idle(api, pod)
    api.wait_reason("SandboxClaim", "claim", "SandboxSuspended")
    user = tenant(["get", "create", "patch"], ["sandboxclaims", "pods", "pods/exec"])
    command = ["-x", "--", "a b\n'$(c)"]

    assert "`create` on pods/exec" in student("exec", "claim", "--", "true", code=1).stderr
    assert keys.LAST_ACTIVITY not in annotations(api.get("SandboxClaim", "claim"))
    done = user("exec", "claim", "-it", "-c", "main", "--", *command, code=7)

    assert done.stderr.startswith("Waking sandboxclaim/claim\n")
    assert is_true(api.get("Sandbox", pod), "Ready")
    assert given_to_kubectl() == [
        *(f"--kubeconfig={user.kubeconfig}", "exec", f"--namespace={api.namespace}"),
        *("--container=main", "--stdin", "--tty", pod, "--", *command),
    ]
    api.wait("SandboxClaim", "claim", lambda found: dig(found, "status", "activity", "rules"))
    reader = tenant(["get", "create"], ["sandboxclaims", "pods", "pods/exec"])
    assert "may not send heartbeats" in reader("exec", "claim", "ls", code=7).stderr


def test_exec_sends_heartbeats_until_a_signal_ends_it_and_kubectl(api, admin, given_to_kubectl):
    rules = [{"config": {"secondsSinceActive": 16}, "effect": {"pauseSandbox": True}}]
    probe = {"heartbeat": {}, "probeIntervalSeconds": 4, "minProbeIntervalSeconds": 1}
    api.create(sandbox(activityProbe=probe, activityRules=rules))

    with running_exec(admin, given_to_kubectl) as running:
        wait_next_heartbeat(api)

    assert running.returncode == 128 + signal.SIGTERM


def test_a_rule_that_is_tightened_does_not_pause_the_command(api, admin, given_to_kubectl):
    api.create(sandbox(activityProbe={"heartbeat": {}}, activityRules=PAUSE))
    api.wait("Sandbox", "sandbox", eligible)

    with running_exec(admin, given_to_kubectl):
        wait_next_heartbeat(api)  # under this rule, the one after it is a minute away
        api.patch("Sandbox", "sandbox", {"spec": {"activityRules": [rule()]}})
        tightened = api.wait("Sandbox", "sandbox", lambda s: eligible(s) <= time.time() + IDLE)

        later = api.wait("Sandbox", "sandbox", lambda s: eligible(s) != eligible(tightened))

    assert is_running(later)
    assert eligible(later) > eligible(tightened)


def test_idle_time_counts_from_the_end_of_the_command(api, admin, given_to_kubectl):
    api.create(sandbox(activityProbe={"heartbeat": {}}, activityRules=PAUSE))
    api.wait("Sandbox", "sandbox", eligible)

    with running_exec(admin, given_to_kubectl):
        wait_next_heartbeat(api)
        ending = time.time()

    assert parse_time(heartbeat(api.get("Sandbox", "sandbox"))) >= ending


def test_exec_gets_a_new_pod_for_one_that_was_evicted(api, admin, given_to_kubectl):
    api.warm_pool(replicas=0)
    api.claim()
    evicted = api.set_status("Pod", "claim", {"phase": "Failed", "reason": "Evicted"})
    api.wait_reason("SandboxClaim", "claim", "PodFailed")

    admin("exec", "claim", "ls", code=7)

    assert uid(api.get("Pod", "claim")) != uid(evicted)
    assert is_true(api.get("SandboxClaim", "claim"), "Ready")


def test_exec_restarts_no_job_and_waits_for_ready_unless_told_not_to(
    api, admin, given_to_kubectl, monkeypatch
):
    for behavior in ("Failed", "NotReady"):
        job = pod_template(annotations=steer(behavior), restartPolicy="Never")
        api.create(sandbox(behavior.lower(), podTemplate=job))
    api.wait_reason("Sandbox", "failed", "PodFailed")
    api.wait("Pod", "notready")

    assert "`sandkeeper resume sandbox/failed`" in admin("exec", "failed", "ls", code=1).stderr
    assert "not Ready after 1s" in admin("exec", "notready", "--timeout=1", "ls", code=1).stderr
    assert given_to_kubectl() is None
    admin("exec", "notready", "--no-wait", "ls", code=7)
    assert keys.LAST_ACTIVITY not in annotations(api.get("Sandbox", "notready"))
    monkeypatch.setenv("PATH", "")
    assert "needs kubectl" in admin("exec", "notready", "ls", code=1).stderr


def test_only_the_container_of_the_setup_is_chosen_and_given_the_variables():
    proxy = {"name": "proxy", "volumeMounts": [{"name": setup.VOLUME, "mountPath": "/c"}]}
    given = {"spec": {"containers": [proxy, {"name": "main"}]}}
    made = sandbox(podTemplate=given, claimSetup={"container": "main"})
    pod = view(new_pod(view(stored(made, uid="1"))))

    chosen, named = (arguments(pod, ["ls"], c, stdin=False, tty=False) for c in (None, "proxy"))

    assert (chosen[2], chosen[-2:]) == ("--container=main", ["/run/claim/env", "ls"])
    assert named[2:] == ["--container=proxy", "sandbox", "--", "ls"]


def test_exec_does_not_enter_a_namesake_of_a_lost_sandbox(api, tenant, given_to_kubectl):
    api.warm_pool(replicas=0)
    api.create(claim())
    api.wait_ready("SandboxClaim", "claim")
    api.delete("Sandbox", "claim")
    api.wait_gone("Pod", "claim")
    api.create(sandbox("claim"))
    api.wait_ready("Sandbox", "claim")
    user = tenant(["get", "create", "patch"], ["sandboxclaims", "pods", "pods/exec"])

    assert "has no pod" in user("exec", "claim", "--no-wait", "ls", code=1).stderr
    assert given_to_kubectl() is None
