"""The `jupyter` probe and cells on subshells, against a real Jupyter Server and ipykernel."""

import pytest
import uvloop
from yarl import URL

from sandkeeper.controller.activity.connection import PodClient
from sandkeeper.controller.activity.jupyter import JupyterServer
from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies.activity.clock import ProbeReply
from sandkeeper.policies.times import read_time
from tests.activity.test_jupyter import BASE, EXAMPLE, SILENT_CELL, jupyter, receive, send


def probe(server):
    """The reply to a probe on which a rule would act."""
    client = PodClient({"Authorization": f"token {server.token}"})
    asked = JupyterServer(client, URL(f"http://{server.ip}:8888{BASE}"), kernel_wait=5)
    return uvloop.run(asked.probe(lambda _: True))


def new_subshell(tab):
    send(tab, "create_subshell_request", "control")
    while "subshell_id" not in (reply := receive(tab, status="ok")):
        pass
    return reply["subshell_id"]


@pytest.mark.parametrize("config", ["", EXAMPLE.read_text()], ids=["default", "example"])
def test_a_silent_cell_on_a_subshell_is_activity_until_it_ends(tmp_path, config):
    with jupyter(tmp_path, config) as server:
        kernel = server.call("POST", "api/kernels")["id"]
        with server.connect(f"api/kernels/{kernel}/channels") as tab:
            new_subshell(tab)
            second = new_subshell(tab)
            cell = {"code": SILENT_CELL, "silent": False}
            send(tab, "execute_request", header={"subshell_id": second}, **cell)
            wait_for(lambda: server.kernel_state() == "busy", "the cell to start")
            send(tab, "execute_request", code="", silent=False)
            wait_for(lambda: server.kernel_state() == "idle", "the server to lose track of it")

        assert probe(server).busy

        (tmp_path / "done").touch()
        wait_for(lambda: not probe(server).busy, "the cell to end")
        before = server.call("GET", "api/status?no_track_activity=1")["last_activity"]
        assert probe(server) == ProbeReply(read_time(before))
