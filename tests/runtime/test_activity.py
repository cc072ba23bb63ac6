"""What the runtime tells the activity probe."""

import socket
import time

import e2b
import pytest

from sandkeeper.dev.loopback import free_port
from sandkeeper.dev.waiting import wait_for

pytestmark = pytest.mark.xdist_group("runtime")
SERVER = """python -Sc '
import os, socket
server = socket.create_server(("127.0.0.1", {port}))
open("server", "w").write(str(os.getpid()))
while True:
    with server.accept()[0] as client:
        client.recv(1)
'"""


def is_active_since(runtime, moment):
    return runtime.activity()["idleSeconds"] < time.monotonic() - moment


def wait_idle(runtime):
    wait_for(lambda: runtime.activity()["idleSeconds"] > 0.3, "the runtime to be idle")


def test_a_call_counts_and_the_probe_does_not(fresh):
    wait_idle(fresh)
    moment = time.monotonic()

    fresh.e2b.files.exists(".")

    assert is_active_since(fresh, moment)


@pytest.mark.parametrize("ending", ["", "&"], ids=["a-command", "left-behind"])
def test_a_silent_command_counts_with_no_client_until_it_ends(fresh, ending):
    script = f"sh -c 'until [ -e stop ]; do sleep 0.05; done' {ending}"
    fresh.e2b.commands.run(script, background=True).disconnect()
    wait_for(lambda: not ending or not fresh.e2b.commands.list(), "its shell to end")

    assert fresh.activity()["busy"]
    (fresh.folder / "stop").touch()
    wait_idle(fresh)
    assert not fresh.activity()["busy"]


def test_a_terminal_counts_only_while_it_is_used(fresh):
    handle = fresh.e2b.pty.create(e2b.PtySize(rows=24, cols=80))
    fresh.e2b.pty.send_stdin(
        handle.pid, b"until [ -e go ]; do sleep 0.1; done; while :; do :; done\n"
    )
    wait_idle(fresh)
    moment = time.monotonic()

    (fresh.folder / "go").touch()

    # Samples must be far enough apart to tell work from a wake-up.
    assert wait_for(lambda: time.sleep(1) or is_active_since(fresh, moment), "its work to count")


def test_a_server_counts_only_while_it_has_a_client(fresh):
    port = free_port()
    fresh.e2b.commands.run(SERVER.format(port=port), background=True)
    fresh.pid_in("server")
    wait_idle(fresh)

    with socket.create_connection(("127.0.0.1", port)):
        wait_for(lambda: fresh.activity()["busy"], "the client to count")

    wait_for(lambda: not fresh.activity()["busy"], "the server to be idle")
