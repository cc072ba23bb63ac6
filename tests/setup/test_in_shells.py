"""Whole setups: the real controller, with the soak's local shells in place of containers."""

import pytest
from k8s_agent_sandbox import SandboxClient
from k8s_agent_sandbox.exceptions import SandboxClaimFailedError
from k8s_agent_sandbox.models import SandboxInClusterConnectionConfig
from kubernetes import config

from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies import keys
from sandkeeper.policies.objects import dig, name, owner_reference, uid
from tests.chart.test_gitops import health
from tests.scenarios.steps import CLAIM
from tests.setup.test_binding import TOKEN
from tests.soak.containers import Containers
from tests.soak.rig import SoakProxy
from tests.support.builders import claim
from tests.support.objects import is_true

SCRIPT = """
. claim/env
echo "$REPO $(cat claim/token)" >>runs
eval "$THEN"
"""


class Shells(Containers):
    """They keep no history."""

    def __init__(self, proxy, folder):
        self._proxy, self._folder, self._running = proxy, folder, 0

    def _record(self, uid):
        pass

    def _sweep(self):
        pass


@pytest.fixture(scope="module")
def _homes(cluster, _controller, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pods")
    with SoakProxy(cluster) as proxy, Shells(proxy, folder):
        yield proxy, folder
        _controller.connect_to(None)


@pytest.fixture
def controller(_controller, _homes):
    _controller.begin_test()
    _controller.connect_to(_homes[0].url)
    yield _controller
    _controller.restore()


class Session:
    def __init__(self, api, folder):
        self.api, self._folder = api, folder

    def start(self, then=""):
        made = self.api.create(claim(files=TOKEN, env=variables("first", then)))
        owned = {"name": "session", "ownerReferences": [owner_reference(made, controller=False)]}
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": owned}
        self.api.create(secret | {"stringData": {"token": "old"}})
        self.pod = self.api.get("Pod", name(self.api.sandbox_of("claim")))
        self.home = self._folder / uid(self.pod)

    def runs(self):
        return (self.home / "runs").read_text().splitlines()

    def restart_container(self):
        [status] = self.api.get("Pod", name(self.pod))["status"]["containerStatuses"]
        self.api.set_status(
            "Pod", name(self.pod), {"containerStatuses": [status | {"restartCount": 1}]}
        )

    def wait_ready(self, **record):
        def has_record(found):
            return record.items() <= dig(found, "status", "setup", default={}).items()

        return self.api.wait(CLAIM, "claim", lambda now: is_true(now, "Ready") and has_record(now))


def variables(repository, then=""):
    return [{"name": "REPO", "value": repository}, {"name": "THEN", "value": then}]


@pytest.fixture
def it(api, _homes):
    given = {"envAsFile": True, "script": SCRIPT}
    api.warm_pool(claimSetup=given, envVarsInjectionPolicy="Allowed")
    return Session(api, _homes[1])


def test_a_restarted_container_is_ready_once_the_script_has_run_in_it_and_needs_no_secret(api, it):
    it.start("until [ ! -e hold ]; do sleep 0.05; done")
    it.wait_ready()
    api.delete("Secret", "session")
    (it.home / "hold").touch()

    it.restart_container()

    try:
        wait_for(lambda: len(it.runs()) == 2, "the second run")
        api.wait(CLAIM, "claim", lambda found: not is_true(found, "Ready"))
    finally:
        (it.home / "hold").unlink()
    it.wait_ready(restarts=1)
    assert it.runs() == ["first old"] * 2


def test_a_script_that_fails_after_a_restart_gets_the_present_secret(api, it):
    it.start('[ ! -e expired ] || [ "$(cat claim/token)" = new ]')
    it.wait_ready()
    (it.home / "expired").touch()
    api.patch("Secret", "session", {"stringData": {"token": "new"}})

    it.restart_container()

    it.wait_ready(restarts=1)
    assert it.runs() == ["first old", "first old", "first new"]


def test_the_script_runs_again_for_an_edit_before_the_first_ready_but_not_after(api, it):
    it.start("until [ -e go ]; do sleep 0.05; done")
    wait_for((it.home / "runs").exists, "the script")

    api.patch(CLAIM, "claim", {"spec": {"env": variables("second")}})
    (it.home / "go").touch()

    it.wait_ready()
    assert it.runs() == ["first old", "second old"]
    api.patch(CLAIM, "claim", {"spec": {"env": variables("third")}})
    it.wait_ready(observedGeneration=3)
    assert it.runs() == ["first old", "second old"]


def test_a_pod_whose_mark_does_not_name_its_run_is_left_alone(api, it, controller):
    """Earlier releases left an empty mark, and did not run the script after a restart."""
    it.start()
    it.wait_ready()
    it.restart_container()
    it.wait_ready(restarts=1)
    (it.home / "claim/..done").write_text("")
    before = it.runs()

    controller.restart()
    api.annotate(CLAIM, "claim", {keys.FILES_VERSION: "2"})

    it.wait_ready(version="2")
    assert it.runs() == before


def test_the_sdk_gives_up_on_a_script_that_keeps_failing_and_names_the_cause(cluster, api, it):
    it.start("[ -e mended ] || exit 3")

    with config.new_client_from_config(str(cluster.kubeconfig)) as client:
        sdk = SandboxClient(SandboxInClusterConnectionConfig(), api_client=client)
        with pytest.raises(SandboxClaimFailedError, match="the script exited with 7"):
            sdk.create_sandbox(
                "pool", api.namespace, sandbox_ready_timeout=60, env={"THEN": "exit 7"}
            )

    failed = api.wait_reason(CLAIM, "claim", "InvalidConfiguration")
    assert [health(failed), health(api.sandbox_of("claim"))] == ["Degraded"] * 2
    (it.home / "mended").touch()
    api.annotate(CLAIM, "claim", {keys.FILES_VERSION: "2"})
    it.wait_ready()


def test_files_arrive_with_their_modes(api, it):
    it.start()
    it.wait_ready()
    entries = [TOKEN[0] | {"mode": 0o600}, {"path": "bin/run", "value": "", "mode": 0o755}]

    api.patch(CLAIM, "claim", {"spec": {"files": entries}})

    it.wait_ready(observedGeneration=2)
    found = [(it.home / "claim" / path).stat().st_mode for path in ("token", "bin/run", "env")]
    assert found == [0o100600, 0o100755, 0o100644]
