"""How the client of the webhook and the command waits when the API server throttles it."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from sandkeeper.cli.app import app
from sandkeeper.kube import blocking, credentials
from tests.kube import servers

REVIEW = """
from gevent import monkey; monkey.patch_all()
import sys, time
from sandkeeper.kube import credentials
from sandkeeper.webhook.client import OutlineClient
from sandkeeper.webhook.lookups import ClusterLookups, SharedLookups
api = OutlineClient(credentials.for_server(sys.argv[1]), user_agent="test", timeout=900)
ClusterLookups(SharedLookups(api, "default"), {}, time.monotonic() + 1, lambda: None).policies()
"""


@pytest.fixture
def server(tmp_path):
    with servers.serving(servers.Answering) as running:
        cluster = {"server": f"http://127.0.0.1:{running.server_port}"}
        running.kubeconfig = servers.write_kubeconfig(tmp_path / "config", cluster)
        yield running


@pytest.mark.parametrize(
    ("method", "refusals", "pauses", "code"),
    [
        ("GET", [(429, "8")], [8], 200),
        ("POST", [(429, "2"), (429, "3")], [2, 3], 200),
        ("GET", [(429, None), (429, "0"), (429, "soon")], [1, 1, 1], 200),
        ("GET", [(429, "8"), (429, "8")], [8], 429),
        ("GET", [(429, "3600")], [], 429),
        ("GET", [(503, "2")], [2], 200),
        ("GET", [(503, None)], [], 503),
        ("POST", [(503, "2")], [], 503),
    ],
)
def test_it_waits_as_told_within_its_timeout(server, monkeypatch, method, refusals, pauses, code):
    slept = []
    clock = SimpleNamespace(sleep=slept.append, monotonic=lambda: sum(slept))
    monkeypatch.setattr(blocking, "time", clock)
    server.refusals += refusals
    source = credentials.for_command(server.kubeconfig)

    reply = blocking.BlockingClient(source, user_agent="test", timeout=10).send(method, "/")

    assert (reply.code, slept, len(server.seen)) == (code, pauses, len(pauses) + 1)


def test_a_review_does_not_wait_past_its_deadline(server):
    server.refusals += [(429, "800")]
    command = [sys.executable, "-c", REVIEW, server.kubeconfig]

    done = subprocess.run(command, capture_output=True, text=True, timeout=300)

    assert "Unknown: the limits of SandboxPolicies" in done.stderr
    assert "no answer in time" in done.stderr


def test_a_verb_does_not_wait_past_its_timeout(server):
    server.refusals += [(429, "60")]
    arguments = ["resume", "mine", "--timeout=30", f"--kubeconfig={server.kubeconfig}"]

    done = CliRunner().invoke(app, arguments)

    assert (done.exit_code, len(server.seen)) == (1, 1)
    assert done.stderr == "error: slow down\n"
