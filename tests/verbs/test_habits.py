"""What somebody who knows kubectl expects."""

import os
import pty
import socket
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

from sandkeeper.dev import binaries
from sandkeeper.dev.operator import SANDKEEPER
from sandkeeper.verbs import text
from sandkeeper.verbs.commands import as_kubectl_reads
from tests.support.tools import Tool


@pytest.mark.parametrize(
    ("typed", "read"),
    [
        ("-n ml status", "status -n ml"),
        ("-A --context=x -ojson status -w", "status -A --context=x -ojson -w"),
        ("--kubeconfig f -n=ml extend a 1h -o=json", "extend --kubeconfig f -nml a 1h -ojson"),
        ("-n=ml exec a -c=main -- grep -n=3 -- -o=x", "exec -nml a -cmain -- grep -n=3 -- -o=x"),
        ("-n status status", "status -n status"),
        ("--version", "--version"),
        ("dev up --nodes 2", "dev up --nodes 2"),
        ("-n", "-n"),
        ("", ""),
    ],
)
def test_flags_may_come_before_the_verb(typed, read):
    assert as_kubectl_reads(typed.split()) == read.split()


@pytest.mark.parametrize(
    ("seconds", "shown"),
    [(-1, "0s"), (59.6, "1m"), (61, "1m1s"), (3601, "1h"), (5430, "1h30m"), (90000, "1d1h")],
)
def test_durations(seconds, shown):
    assert text.duration(seconds) == shown


def test_version():
    assert Tool(*SANDKEEPER)("--version").stdout == f"sandkeeper {version('sandkeeper')}\n"


def test_it_is_a_kubectl_plugin_and_takes_a_context(api, admin):
    config = yaml.safe_load(admin.kubeconfig.read_text())
    other = config["contexts"][0]["context"] | {"namespace": "elsewhere"}
    config["contexts"].append({"name": "other", "context": other})
    admin.kubeconfig.write_text(yaml.safe_dump(config))
    env = {"KUBECONFIG": str(admin.kubeconfig), "PATH": str(Path(sys.executable).parent)}
    kubectl = Tool(binaries.kubernetes() / "kubectl", "sandkeeper", env=env)

    assert 'namespace "elsewhere"' in kubectl("--context", "other", "status").stdout
    assert "Usage: kubectl sandkeeper status" in kubectl("status", "--help").stdout


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_colour_unless_it_asks_not_to(admin, no_color, coloured):
    screen, terminal = pty.openpty()
    env = os.environ | {"KUBECONFIG": str(admin.kubeconfig), "NO_COLOR": no_color, "TERM": "xterm"}

    subprocess.run([*SANDKEEPER, "doctor"], env=env, stdout=terminal, check=True)

    assert (b"\x1b[" in os.read(screen, 4096)) == coloured
    os.close(screen)
    os.close(terminal)


@pytest.mark.parametrize(
    ("arguments", "code", "complaint"),
    [
        (["explain", "pod/x"], 1, "use claim/NAME or sandbox/NAME"),
        (["explain", "a?watch=1"], 1, "is not a name"),
        (["explain", ".."], 1, "is not a name"),
        (["claim", "a/b"], 1, "is not a pool's name"),
        (["status", "-n", "a/b"], 1, "is not a namespace"),
        (["status", "--context", "absent"], 1, "absent"),
        (["extend", "x", "soon"], 2, 'such as "1h30m"'),
        (["status", "-o", "xml"], 2, "json"),
    ],
)
def test_bad_input_gets_one_clear_error(cluster, person, arguments, code, complaint):
    done = person(cluster, "default")(*arguments, code=code)

    assert complaint in done.stderr
    assert done.stdout == ""


def test_a_kubeconfig_that_does_not_work_gets_one_clear_error(cluster, person):
    assert "Unauthorized" in person(cluster, "default", "wrong")("doctor", code=1).stderr

    user = person(cluster, "default")
    config = yaml.safe_load(user.kubeconfig.read_text())
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{deaf.getsockname()[1]}"
        user.kubeconfig.write_text(yaml.safe_dump(config))
        assert user("status", code=1).stderr.startswith("error: No answer from the API server")

    for broken in ("", "token: [secret", "- a list"):
        user.kubeconfig.write_text(broken)
        complaint = user("status", code=1).stderr
        assert complaint.startswith("error: ")
        assert "secret" not in complaint
