"""Claim setup, in busybox containers that are not root and have a read-only root."""

import base64
import json
import os
import secrets
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from k8s_agent_sandbox import SandboxClient
from k8s_agent_sandbox.models import SandboxInClusterConnectionConfig
from kubernetes import config

from sandkeeper.dev.api import ApiError
from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies import keys
from sandkeeper.policies.objects import dig, labels, name, owner_reference, uid
from tests.real.site import pod_template
from tests.scenarios.steps import CLAIM, example, wait_saying
from tests.support import builders, roles
from tests.support.objects import condition, is_true

pytestmark = pytest.mark.real

# Every token of these tests starts with this. Its length lets its base64 be searched for too.
MARK = secrets.token_hex(9)
# The script prints the token, which must get nowhere. A claim's variable THEN says what follows.
SCRIPT = """#!/bin/sh
. /run/claim/env
cat /run/claim/token; cat /run/claim/token >&2
echo start >>/data/runs
eval "$THEN"
echo end >>/data/runs
"""
UNTIL_TOLD = "until [ -e /data/go ]; do sleep 0.2; done"
WORKLOAD = {
    "command": ["/bin/sh", "-c", "mkfifo /data/quit; read -r code </data/quit; exit $code"],
    "volumeMounts": [{"name": "data", "mountPath": "/data"}],
}
POOLS = {
    "warm": {},
    "cold": {},
    "many": {},
    "hasty": {"setup": {"timeoutSeconds": 1}},
    "recreated": {"pod": {"restartPolicy": "Never"}, "failedPodPolicy": "Recreate"},
    "no-shell": {
        "container": {"command": ["/bin/sleep", "86400"], "env": [{"name": "PATH", "value": "/x"}]}
    },
    "waits": {
        "container": {
            "readinessProbe": {
                "exec": {"command": ["cat", "/run/claim/.ready"]},
                "periodSeconds": 1,
            }
        }
    },
}
SIZES = {"warm": 1, "many": 6}


def template(called, setup=None, container=None, pod=None, **fields):
    volumes = [{"name": "data", "emptyDir": {}}]
    return builders.template(
        called,
        podTemplate=pod_template(WORKLOAD | (container or {}), volumes=volumes, **pod or {}),
        claimSetup={"envAsFile": True, "script": SCRIPT, "timeoutSeconds": 300} | (setup or {}),
        envVarsInjectionPolicy="Allowed",
        **fields,
    )


class Session:
    """A claim that takes the file `token` from the Secret of its own name."""

    def __init__(self, site, called):
        self.site, self.api, self.name = site, site.api.within("audited"), called

    def offer(self, version, key="token", **metadata):
        metadata = metadata or {"annotations": {keys.FOR_CLAIM: self.name}}
        data = {key: base64.b64encode(token(version).encode()).decode()}
        head = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": self.name} | metadata}
        self.api.apply(head | {"data": data})
        return self

    def create(self, pool="cold", then="", files=(), api=None):
        own = {"path": "token", "secretKeyRef": {"name": self.name, "key": "token"}}
        fields = {"files": [own, *files], "env": [{"name": "THEN", "value": then}]}
        return (api or self.api).create(builders.claim(self.name, pool=pool, **fields))

    def wait(self, until):
        return self.api.wait(CLAIM, self.name, until)

    def ready(self):
        return self.api.wait_ready(CLAIM, self.name)

    def says(self, words):
        return condition(wait_saying(self.api, self.name, words), "Ready")

    def update(self, version):
        self.api.annotate(CLAIM, self.name, {keys.FILES_VERSION: version})

    def updated(self, version):
        return self.wait(lambda claim: dig(claim, "status", "setup", "version") == version)

    @property
    def pod(self):
        return name(self.api.sandbox_of(self.name))

    def sh(self, line):
        return self.site.exec(self.api, self.pod, "sh", "-c", line)

    def state(self):
        """The token, and the script's log."""
        found, *runs = self.sh(
            "cat /run/claim/token /run/claim/.ready; echo; cat /data/runs"
        ).split()
        return found, runs

    def wait_running_script(self):
        self.says("waiting for the claim's files")
        self.sh("until [ -e /data/runs ]; do sleep 0.1; done")

    def stop_container(self):
        self.site.kubectl(
            *("exec", "-n", "audited", self.pod, "--", "sh", "-c", "echo 1 >/data/quit"),
            check=False,  # the exec may end with its container
        )


def token(version):
    return f"{MARK}-{version}"


ONCE = ["start", "end"]


def ready_in_a_new_pod(before):
    was = before["status"]["setup"]["podUID"]
    return lambda now: is_true(now, "Ready") and now["status"]["setup"]["podUID"] != was


def the_sdks_env_starts_warm(it):
    value = 'it\'s $(id)\n`id` "-"'
    with config.new_client_from_config(str(it.site.cluster.kubeconfig)) as client:
        sdk = SandboxClient(SandboxInClusterConnectionConfig(), api_client=client)
        made = sdk.create_sandbox("warm", "audited", env={"REPO": value})

    line = """. /run/claim/env; sh -c 'echo "$REPO"'"""
    read = it.site.exec(it.api, made.sandbox_id, "sh", "-c", line)

    assert read == f"{value}\n"
    assert labels(it.api.get("Sandbox", made.sandbox_id))[keys.LAUNCH_TYPE] == "warm"


def the_token_is_replaced_while_it_runs_and_is_back_after_a_pause(it):
    odd = {"path": "-a/it's\n$(id)", "value": "$(id)\n"}
    large = {"path": "large", "value": "x" * 1_000_000}
    it.offer(1).create(then="sleep 0.5", files=[odd, large])
    it.ready()
    assert it.state() == (token(1), ONCE)
    assert (
        it.sh("cd /run/claim; wc -c <large; echo ./-a/*; cat ./-a/*")
        == "1000000\n./-a/it's\n$(id)\n$(id)\n"
    )
    it.api.patch(CLAIM, it.name, {"spec": {"files": it.ready()["spec"]["files"][:1]}})
    it.wait(lambda claim: claim["status"]["setup"]["observedGeneration"] == 2)
    assert it.sh("ls /run/claim") == "env\ntoken\n"

    with it.api.record(CLAIM, fieldSelector=f"metadata.name={it.name}") as seen:
        it.api.delete("Secret", it.name)
        it.update("2")
        it.api.wait_event(it.pod, "FilesNotUpdated")
        assert it.state() == (token(1), ONCE)
        it.offer(2)
        before = it.updated("2")
    assert it.state() == (token(2), ONCE)
    assert all(is_true(state, "Ready") for state in seen.states())

    it.api.patch("Sandbox", it.pod, {"spec": {"operatingMode": "Suspended"}})
    it.api.wait_gone("Pod", it.pod)
    it.api.wait_reason(CLAIM, it.name, "SandboxSuspended")
    it.api.patch("Sandbox", it.pod, {"spec": {"operatingMode": "Running"}})
    resumed = it.ready()
    assert it.state() == (token(2), ONCE)
    assert resumed["status"]["setup"]["podUID"] == uid(it.api.get("Pod", it.pod))
    assert ready_in_a_new_pod(before)(resumed)


def a_tenant_gets_only_a_secret_that_is_offered(it):
    tenant = roles.tenant(it.api)
    made = it.create(api=tenant)
    missing = it.says("waiting for Secret")
    with pytest.raises(ApiError, match="forbidden"):
        tenant.get("Secret", it.name)
    tenant.patch(CLAIM, it.name, {"spec": {"warmPoolRef": {"name": "warm"}}})

    it.offer(1, annotations={keys.FOR_CLAIM: "somebody", keys.FOR_POOL: "warm"})
    found = lambda: [e for e in reads_of(it.site, it.name) if e["responseStatus"]["code"] == 200]  # noqa: E731
    wait_for(lambda: len(found()) >= 2, "the controller to read the Secret, and to try again")
    assert it.says("waiting for Secret")["message"].endswith(missing["message"].partition(";")[2])
    assert it.sh("ls -A /run/claim") == ""

    owned = {"ownerReferences": [owner_reference(made, controller=False)]}
    it.offer(1, key="other", **owned).update("1")
    it.says('which has no key "token"')
    it.offer(1, **owned).update("2")
    it.ready()
    assert it.state() == (token(1), ONCE)


def a_failing_script_is_retried_and_explained(it):
    it.offer(1).create(then="[ -e /data/go ] || exit 7")

    it.says("the script exited with 7")
    it.api.wait_reason("Sandbox", it.pod, "SetupFailed")
    explained = it.site.sandkeeper("explain", it.name, "-n", "audited", check=False).stdout
    assert "exited with 7" in explained
    assert "tried again" in explained
    it.api.wait_event(it.pod, "SetupFailed")
    it.sh("touch /data/go")
    it.ready()
    assert it.state()[1][-3:] == ["start", *ONCE]


def an_edit_during_the_script_is_waited_for(it):
    made = it.offer(1).create(then=UNTIL_TOLD)
    it.wait_running_script()
    late = Session(it.site, f"{it.name}-late")
    added = {"path": "late", "secretKeyRef": {"name": late.name, "key": "token"}}
    it.api.patch(CLAIM, it.name, {"spec": {"files": [*made["spec"]["files"], added]}})
    it.sh("touch /data/go")

    waiting = it.wait(lambda claim: is_true(claim, "Ready") or late.name in str(claim["status"]))
    assert "firstReadyTime" not in waiting["status"]
    late.offer(2, annotations={keys.FOR_CLAIM: it.name})
    it.ready()
    assert (it.sh("cat /run/claim/late"), it.state()) == (token(2), (token(1), ONCE * 2))


def a_hanging_script_times_out(it):
    it.offer(1).create("hasty", then="sleep 3600")

    assert it.says("succeed: the script timed out after 1 s")["reason"] == "InvalidConfiguration"
    it.api.delete(CLAIM, it.name)


def a_container_with_no_shell_is_named(it):
    it.offer(1).create("no-shell")

    assert it.says('succeed: container "main" did not start sh')["reason"] == "InvalidConfiguration"
    it.api.delete(CLAIM, it.name)


def a_workload_may_wait_for_its_files_and_a_restart_keeps_them(it):
    it.offer(1).create("waits")
    it.ready()
    it.api.delete("Secret", it.name)

    it.stop_container()

    it.wait(lambda claim: is_true(claim, "Ready") and claim["status"]["setup"].get("restarts"))
    assert it.state() == (token(1), ONCE * 2)


def a_restart_that_empties_the_volume_as_a_reboot_does_sets_up_again(it):
    it.offer(1).create()
    it.ready()

    it.sh("cd /run/claim; rm -rf ..?* .ready ./*")
    it.stop_container()

    it.wait(lambda claim: is_true(claim, "Ready") and claim["status"]["setup"].get("restarts"))
    assert it.state() == (token(1), ONCE * 2)


def a_failed_pods_replacement_is_set_up(it):
    it.offer(1).create("recreated")
    before = it.ready()

    it.stop_container()

    it.wait(ready_in_a_new_pod(before))
    assert it.state() == (token(1), ONCE)


def the_example_gets_its_token_and_runs_its_script(it):
    values, secret, claim = (
        example(f"agents/{each}.yaml", {"agents": it.api})[0]
        for each in ("values", "secret", "claim")
    )
    given = values["pools"]["agent"]["template"]
    # The image has no git, so a function notes what would be cloned.
    git = 'git() { if [ $1 = clone ]; then mkdir "$4"; echo "$3" >"$4/url"; else echo 1; fi; }'
    script = {"script": f"{git}\n{given['claimSetup']['script']}"}
    it.api.create(template("agent", given["claimSetup"] | script, {"workingDir": "/data"}))
    it.api.create(builders.pool("agent", template="agent", replicas=0))
    made = it.api.create(claim)
    secret["metadata"]["ownerReferences"][0]["uid"], it.name = uid(made), name(made)
    it.api.create(secret)

    it.ready()

    assert it.sh("cat /data/repo/url /run/claim/settings.json /run/claim/token") == (
        'https://example.com/customer/app.git\n{"model": "small"}not-a-real-token'
    )
    assert it.sh("stat -L -c %a /run/claim/token /run/claim/env") == "600\n644\n"


CASES = (
    the_example_gets_its_token_and_runs_its_script,
    the_sdks_env_starts_warm,
    the_token_is_replaced_while_it_runs_and_is_back_after_a_pause,
    a_tenant_gets_only_a_secret_that_is_offered,
    a_failing_script_is_retried_and_explained,
    an_edit_during_the_script_is_waited_for,
    a_hanging_script_times_out,
    a_container_with_no_shell_is_named,
    a_workload_may_wait_for_its_files_and_a_restart_keeps_them,
    a_restart_that_empties_the_volume_as_a_reboot_does_sets_up_again,
    a_failed_pods_replacement_is_set_up,
)


@pytest.fixture(scope="module")
def api(site):
    """The API server logs this namespace's requests with their bodies, but for Secrets'."""
    site.first_install(4)
    inside = site.namespace("audited")
    for called, options in POOLS.items():
        inside.create(template(called, **options))
        inside.create(builders.pool(called, template=called, replicas=SIZES.get(called, 0)))
    for called, size in SIZES.items():
        inside.wait(
            "SandboxWarmPool", called, lambda p, n=size: dig(p, "status", "readyReplicas") == n
        )
    yield inside
    for kind in (CLAIM, "SandboxWarmPool", "SandboxTemplate", "Sandbox", "Secret"):
        inside.delete_all(kind)
    inside.delete_all("Pod", gracePeriodSeconds="0")


@pytest.fixture(scope="module")
def under_way(site, api):
    """Claims that stay at each step of a setup. All other cases must get by meanwhile."""
    steps = ("no-secret", "receiving", "running", "ending", "updating")
    held = {step: Session(site, step) for step in steps}
    held["no-secret"].create("many")
    held["receiving"].create("many")
    held["running"].offer(1).create("many", UNTIL_TOLD)
    held["ending"].offer(1).create("many", UNTIL_TOLD)
    held["updating"].offer(1).create("many")
    return held


@pytest.fixture(scope="module")
def outcomes(site, api, under_way):
    with ThreadPoolExecutor(len(CASES)) as threads:
        return {
            case: threads.submit(case, Session(site, f"case-{number}"))
            for number, case in enumerate(CASES)
        }


@pytest.mark.parametrize("case", CASES)
def test_setup(site, outcomes, case):
    outcomes[case].result()


def stall(it):
    """Make the next run stop between showing the pod's UID and reading the files."""
    it.sh("cd /run/claim; rm -f ..latest; mkfifo ..latest")
    it.offer(2).update("2")
    it.sh("until grep -qs '[t]rap' /proc/[0-9]*/cmdline; do sleep 0.1; done")


def leading_pod(site):
    holder = site.system.get("Lease", keys.LEASE)["spec"]["holderIdentity"]
    return next(pod for pod in site.operator_pods("controller") if holder.startswith(name(pod)))


def process_of(pod):
    """The host's number for the process of a pod's container, by its container's cgroup."""
    container = pod["status"]["containerStatuses"][0]["containerID"].partition("://")[2]
    for groups in Path("/proc").glob("[0-9]*/cgroup"):
        with suppress(OSError):
            if container in groups.read_text():
                return int(groups.parent.name)
    raise AssertionError(f"{name(pod)} has no process")


def test_a_kill_of_the_controller_at_each_step_ends_with_the_right_files(site, api, under_way):
    held = under_way | {"unbound": Session(site, "unbound").offer(1)}
    held["no-secret"].says("waiting for Secret")
    held["running"].wait_running_script()
    held["ending"].wait_running_script()
    held["updating"].ready()
    stall(held["receiving"])
    stall(held["updating"])
    api.patch("SandboxWarmPool", "many", {"spec": {"replicas": 1}})
    leader = leading_pod(site)
    process = process_of(leader)

    os.kill(process, signal.SIGSTOP)
    try:
        held["unbound"].create("many")
        held["no-secret"].offer(1)
        held["ending"].sh("touch /data/go; until [ -e /run/claim/.ready ]; do sleep 0.1; done")
        for step in ("receiving", "updating"):
            held[step].sh("rm /run/claim/..latest")
    finally:
        os.kill(process, signal.SIGKILL)
    # Free the Lease, or the standby would wait 15 s for it.
    site.system.patch("Lease", keys.LEASE, {"spec": {"holderIdentity": ""}})

    held["unbound"].ready()
    # The next leader's run has brought its files, and waits for the script that is still running.
    held["running"].sh("until [ $(ls -d /run/claim/..v* | wc -l) = 2 ]; do sleep 0.1; done")
    held["running"].sh("touch /data/go")
    held["updating"].updated("2")
    for step, it in held.items():
        it.ready()
        assert it.state() == (token(2 if step in ("receiving", "updating") else 1), ONCE), step


def audit_log(site):
    return (site.cluster.folder / "logs" / "audit.log").read_text()


def reads_of(site, secret):
    lines = [line for line in audit_log(site).splitlines(True) if f"/secrets/{secret}" in line]
    entries = [json.loads(line) for line in lines if line.endswith("\n")]
    return [e for e in entries if e["user"]["username"].endswith(":sandkeeper-controller")]


def test_the_token_is_in_no_log_event_or_status(site, api, outcomes):
    places = {"the audit log": audit_log(site)}
    for kind in (CLAIM, "Sandbox", "Pod", "Event"):
        places[kind] = json.dumps(api.list(kind))
    for pod in site.operator_pods("controller") + site.operator_pods("webhook"):
        earlier = ("logs", "--previous", "-n", site.system.namespace, name(pod))
        places[name(pod)] = site.log(pod) + site.kubectl(*earlier, check=False).stdout
    for log in (site.cluster.folder / "logs").rglob("*.log"):
        places[log.name] = log.read_text(errors="replace")
    leader = leading_pod(site)
    address = f"{api.within(site.system.namespace).path('Pod', name(leader))}:8080/proxy/metrics"
    places["metrics"] = site.kubectl("get", "--raw", address).stdout

    spellings = MARK, base64.b64encode(MARK.encode()).decode()
    assert [place for place, text in places.items() if any(s in text for s in spellings)] == []
    # The search would have found it: these places do hold the execs, the bodies and the failures.
    assert "stdin=true" in places["the audit log"]
    assert "the script exited with 7" in places["the audit log"]
    assert "the script exited with 7" in places["Event"]
    assert 'sandkeeper_setups_total{namespace="audited"' in places["metrics"]
