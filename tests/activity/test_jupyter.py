"""The `jupyter` probe, against real Jupyter Servers that have a token and a base path."""

import json
import os
import subprocess
import sys
import time
import uuid
from contextlib import closing, contextmanager, suppress

import requests
import websocket

from sandkeeper.dev.simulator.pods import any_ip
from sandkeeper.dev.waiting import TIMEOUT, wait_for
from tests.support.clocks import HOUR, edit, happened, moment, status, wait_past
from tests.support.together import together
from tests.support.workloads import (
    IDLE,
    backdate,
    eligible,
    is_running,
    played,
    probe,
    rule,
    run,
    start,
    wait_paused,
    wait_probe,
)

BASE = "/user/ada/"
JUPYTER = {"basePath": BASE, "tokenEnv": "JUPYTER_TOKEN"}


class Jupyter:
    def __init__(self):
        self.ip, self.token = any_ip(), uuid.uuid4().hex
        self._root = f"{self.ip}:8888{BASE}"
        self._headers = {"Authorization": f"token {self.token}"}

    def call(self, method, path):
        with requests.Session() as session:
            session.trust_env = False  # no proxy
            url = f"http://{self._root}{path}"
            reply = session.request(method, url, headers=self._headers, timeout=TIMEOUT)
        reply.raise_for_status()
        return reply.json()

    def answers(self):
        with suppress(requests.ConnectionError):
            return self.call("GET", "api/status")

    def connect(self, path):
        options = {"header": self._headers, "timeout": TIMEOUT, "http_no_proxy": ["*"]}
        return closing(websocket.create_connection(f"ws://{self._root}{path}", **options))

    def kernel_state(self):
        return self.call("GET", "api/kernels?no_track_activity=1")[0]["execution_state"]

    def pod(self, token=None):
        return played(container={"env": [{"name": "JUPYTER_TOKEN", "value": token or self.token}]})


@contextmanager
def jupyter(folder):
    server = Jupyter()
    options = {
        "ip": server.ip,
        "port": 8888,
        "port_retries": 0,
        "base_url": BASE,
        "allow_root": True,
        "terminado_settings": {"shell_command": ["sh"]},
    }
    (folder / "config.json").write_text(json.dumps({"ServerApp": options}))
    command = [sys.executable, "-m", "jupyter_server", f"--config={folder / 'config.json'}"]
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "JUPYTER_TOKEN": server.token}
    with (folder / "log").open("w") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        process = subprocess.Popen(command, cwd=folder, env=env, **streams)
    try:
        wait_for(server.answers, f"Jupyter, whose log is in {folder}", 4 * TIMEOUT)
        yield server
    finally:
        process.terminate()
        process.wait()


def start_notebook(api, server, every=3600, idle=IDLE, **fields):
    defaults = {"podTemplate": server.pod(), "activityRules": [rule(idle=idle)]}
    return start(api, server, activityProbe=probe(every, jupyter=JUPYTER), **defaults | fields)


@together
def test_a_server_that_only_the_probe_talks_to_is_paused_and_resumes_afresh(api, folder):
    with jupyter(folder) as server:
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "jupyter"}}
        api.create(secret | {"stringData": {"TOKEN": server.token}})
        source = {"prefix": "JUPYTER_", "secretRef": {"name": "jupyter"}}
        began = start_notebook(api, server, 2, podTemplate=played(container={"envFrom": [source]}))

        paused = wait_paused(api)
        assert status(paused, "activity", "lastActivity") == status(
            began, "activity", "lastActivity"
        )
        assert happened(api, "sandbox", "Paused")[0] >= eligible(began)

        since = time.time() // 1
        edit(api, "Sandbox", "sandbox", operatingMode="Running")
        assert eligible(run(api, server)) >= since + IDLE


@together
def test_a_silent_cell_is_activity_and_a_full_period_follows_it(api, folder):
    with jupyter(folder) as server:
        kernel = server.call("POST", "api/kernels")["id"]
        code = "import os, time\nwhile not os.path.exists('done'): time.sleep(0.2)"
        header = {"msg_id": "1", "msg_type": "execute_request", "session": "1", "version": "5.3"}
        cell = {"header": header, "parent_header": {}, "metadata": {}, "channel": "shell"}
        with server.connect(f"api/kernels/{kernel}/channels") as tab:
            tab.send(json.dumps(cell | {"content": {"code": code, "silent": False}}))
            wait_for(lambda: server.kernel_state() == "busy", "the cell to start")

        began = start_notebook(api, server)
        busy = wait_probe(api, eligible(began))
        assert is_running(busy)
        assert status(busy, "activity", "lastProbe", "busy")

        edit(api, "Sandbox", "sandbox", activityProbe=probe(2, jupyter=JUPYTER))
        ended = time.time() // 1
        (folder / "done").touch()
        assert happened(api, "sandbox", "Paused")[0] >= ended + IDLE


@together
def test_a_server_that_is_used_just_before_eligible_after_is_not_paused(api, folder):
    with jupyter(folder) as server:
        due = eligible(start_notebook(api, server, idle=2 * IDLE))
        wait_past(due - 8)
        used = time.time() // 1

        server.call("GET", "api/contents")

        it = api.wait("Sandbox", "sandbox", lambda s: eligible(s) != due)
    assert is_running(it)
    assert eligible(it) >= used + 2 * IDLE


@together
def test_typing_in_a_terminal_is_activity_and_an_open_connection_is_not(api, folder):
    with jupyter(folder) as server:
        terminal = server.call("POST", "api/terminals")["name"]
        with server.connect(f"terminals/websocket/{terminal}") as tab:
            began = start_notebook(api, server, 2, idle=HOUR)
            wait_past(moment(began, "activity", "lastActivity") + 2)
            typed = time.time() // 1

            tab.send(json.dumps(["stdin", "true\r"]))

            api.wait("Sandbox", "sandbox", lambda s: moment(s, "activity", "lastActivity") >= typed)
            edit(api, "Sandbox", "sandbox", activityRules=[rule()])
            assert happened(api, "sandbox", "Paused")[0] >= typed + IDLE


@together
def test_a_wrong_token_keeps_it_up_until_its_ttl(api, folder):
    with jupyter(folder) as server:
        start_notebook(api, server, podTemplate=server.pod(token="wrong"))
        backdate(api)
        it = wait_probe(api, time.time() + 2)

    assert is_running(it)
    assert status(it, "activity", "lastProbe", "message") == f"{BASE}api/kernels answered 403"
    api.patch("Sandbox", "sandbox", {"spec": {"ttl": {"seconds": 1}}})
    api.wait_gone("Sandbox", "sandbox")
