"""Tokens and slots, across restarts of a container and of the controller."""

import json
import time

from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies.times import format_time
from tests.support.clocks import HOUR, edit, next_second, status
from tests.support.workloads import PORT, Workload, answer, played, probe, rule, start, wait_probe


class Notebook(Workload):
    """A Jupyter Server with no kernel, which notes each token that it is sent."""

    def __init__(self):
        super().__init__(self._answer)
        self.tokens = []

    def _answer(self, handler):
        self.tokens.append(handler.headers["Authorization"].removeprefix("token "))
        reply = [] if "kernels" in handler.path else {"last_activity": format_time(0)}
        answer(handler, json.dumps(reply).encode())


def test_a_pod_is_sent_only_the_token_that_its_container_started_with(api, controller):
    def rotate(token):
        next_second()
        api.patch("Secret", "jupyter", {"stringData": {"token": token}})

    def next_probe():
        return status(wait_probe(api, time.time()), "activity", "lastProbe")

    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "jupyter"}}
    api.create(secret | {"stringData": {"token": "first"}})
    env = [
        {"name": "OTHER", "valueFrom": {"secretKeyRef": {"name": "jupyter", "key": "token"}}},
        {"name": "TOKEN", "value": "$(OTHER)"},
    ]
    asks = probe(1, jupyter={"port": PORT, "tokenEnv": "TOKEN"})
    with Notebook() as server:
        pod = played(container={"env": env})
        start(api, server, podTemplate=pod, activityProbe=asks, activityRules=[rule(idle=HOUR)])
        wait_probe(api)
        rotate("second")
        assert next_probe()["result"] == "Success"

        controller.restart()
        assert 'Secret "jupyter" may have changed' in next_probe()["message"]
        assert set(server.tokens) == {"first"}

        for restarts, token in enumerate(["second", "third"], 1):
            next_second()
            (container,) = api.get("Pod", "sandbox")["status"]["containerStatuses"]
            state = {"running": {"startedAt": format_time(time.time())}}
            restarted = container | {"restartCount": restarts, "state": state}
            api.set_status("Pod", "sandbox", {"containerStatuses": [restarted]})
            assert next_probe()["result"] == "Success"
            assert server.tokens[-1] == token
            rotate("third")


def test_a_hanging_probe_frees_the_only_slot_when_it_is_removed(api, new_namespace, controller):
    controller.restart("--probe-concurrency=1")
    other, hangs = new_namespace(), probe(1, http={"port": PORT, "timeoutSeconds": 3600})
    with Workload(lambda _: hung.closed.wait()) as hung, Workload() as healthy:
        start(api, hung, activityProbe=hangs, activityRules=[])
        wait_for(lambda: hung.requests, "the probe")
        start(other, healthy, activityProbe=probe(1), activityRules=[])

        edit(api, "Sandbox", "sandbox", activityProbe=None)

        assert status(wait_probe(other), "activity", "lastProbe", "result") == "Success"
