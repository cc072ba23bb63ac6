"""The verdicts of `helm test` on enforcement. tests/real has it under a real enforcer."""

import socketserver
import threading
import types
from contextlib import ExitStack

import pytest

from sandkeeper.paths import CHART


@pytest.fixture
def program():
    """It is not imported, since that would leave bytecode in the chart."""
    module = types.ModuleType("enforcement")
    exec((CHART / "files/enforcement.py").read_text(), vars(module))
    module.WAIT_SECONDS = module.GRACE_SECONDS = 0
    return module


@pytest.fixture
def port(program):
    """`port(kind)` is a loopback port that answers, accepts and hangs up, or refuses."""

    def serve(kind):
        def greet(connection, *_):
            connection.sendall(program.GREETING if kind == "answers" else b"")

        server = stack.enter_context(socketserver.TCPServer(("127.0.0.1", 0), greet, False))
        server.server_bind()
        if kind != "refuses":
            server.server_activate()
            threading.Thread(target=server.serve_forever, args=[0.05]).start()
            stack.callback(server.shutdown)
        return server.server_address[1]

    with ExitStack() as stack:
        yield serve


@pytest.mark.parametrize("closed", ["refuses", "hangs-up"])
def test_it_passes_when_only_the_control_answers(program, port, capsys, closed):
    program.check("127.0.0.1", port("answers"), port(closed))

    assert capsys.readouterr().out == "NetworkPolicies are enforced.\n"


@pytest.mark.parametrize(
    ("control", "closed", "verdict"),
    [
        pytest.param("answers", "answers", "are not enforced", id="nothing-is-blocked"),
        pytest.param("refuses", "refuses", "Could not tell", id="the-listener-is-down"),
        pytest.param("hangs-up", "refuses", "Could not tell", id="only-a-proxy-is-reached"),
    ],
)
def test_it_fails_otherwise(program, port, control, closed, verdict):
    with pytest.raises(SystemExit, match=verdict):
        program.check("127.0.0.1", port(control), port(closed))
