"""A bad request is told what is wrong, and the runtime lives on."""

import json
import socket
import struct
from contextlib import ExitStack

import e2b
import pytest
import requests

from sandkeeper.runtime import contract
from sandkeeper.runtime.commands import MAX_RUNNING
from tests.runtime.support import MIB, SHOWN, running

pytestmark = pytest.mark.xdist_group("runtime")


@pytest.mark.parametrize(
    ("route", "sent", "complaint"),
    [
        ("execute", {"data": "{"}, "not JSON"),
        ("execute", {"data": b'{"command": "\xff"}'}, "not JSON"),
        ("execute", {"data": "[" * 5_000}, "nested too deeply"),
        ("execute", {"data": "[" + "[]," * MIB}, "over 20000 values"),
        ("execute", {"json": ["ls"]}, "JSON object"),
        ("execute", {"json": {}}, "command is missing"),
        ("execute", {"json": {"command": "ls", "timeout_seconds": "1"}}, "timeout_seconds"),
        ("execute", {"data": '{"command": "ls", "timeout_seconds": NaN}'}, "timeout_seconds"),
        ("execute", {"json": {"command": "a\0b"}}, "NUL"),
        ("execute", {"json": {"command": "\ud800"}}, "not valid Unicode"),
        ("execute", {"json": {"command": "#," * 100_000}}, "Linux allows 131071"),
        ("execute", {"json": {"command": "#" * 5 * MIB}}, "over 4 MiB"),
        ("execute", {"data": "{}", "headers": {"Content-Encoding": "gzip"}}, "corrupt"),
        ("upload", {"data": "plain"}, "multipart"),
        ("upload", {"files": {"other": b"x"}}, "no field named file"),
        ("upload", {"files": {"file": ("n" * 256, b"x")}}, "File name too long"),
        ("upload", {"files": {"file": ("n/" * 3000, b"x")}}, "over 4095 bytes"),
        ("upload", {"files": {"file": (".", b"x")}}, "is a directory"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_agent_sandboxs_routes_name_the_cause(runtime, route, sent, complaint):
    reply = runtime.http.post(f"{runtime.agent_url}/{route}", **sent)

    assert reply.status_code == 400
    assert complaint in reply.json()["message"]
    assert runtime.agent.run("echo alive").stdout == "alive\n"


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"envs": {"LARGE": "x" * 200_000}}, 'the variable "LARGE" has 200006 bytes'),
        ({"envs": {f"V{n}": "x" * 100_000 for n in range(11)}}, "keep them to 1048576"),
        ({"envs": {"A=B": ""}}, "envs: the name"),
        ({"cwd": "absent"}, "cwd: cannot use"),
        ({"shell": ["no-such-shell"]}, "cmd: cannot use"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_command_that_cannot_start_names_the_cause(runtime, options, complaint):
    with pytest.raises(e2b.InvalidArgumentException, match=complaint):
        runtime.e2b.commands.run("true", **options)


def enveloped(text, size=None):
    return struct.pack(">BI", 0, size or len(text)) + text


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (b"", "exactly one message"),
        (enveloped(b"{}", 3), "middle of a message"),
        (enveloped(b"", 1 << 31), "over 4 MiB"),
        (enveloped(b'{"process": {"cmd": "ls", "args": [1]}}'), "args"),
        (enveloped(b'{"process": {"cmd": "ls"}, "pty": {"size": {"rows": -1}}}'), "pty.size"),
    ],
)
def test_a_malformed_stream_names_the_cause(runtime, body, complaint):
    headers = {"Content-Type": "application/connect+json"}

    reply = runtime.http.post(f"{runtime.url}/process.Process/Start", data=body, headers=headers)

    assert complaint in json.loads(reply.content[5:])["error"]["message"]


def test_a_pipe_is_not_read_and_an_empty_path_removes_nothing(runtime):
    runtime.agent.run("mkfifo pipe")

    with pytest.raises(e2b.InvalidArgumentException, match="a pipe"):
        runtime.e2b.files.read("pipe")
    with pytest.raises(e2b.InvalidArgumentException, match="path is"):
        runtime.e2b.files.remove("")
    assert runtime.e2b.files.exists("pipe")


def test_commands_past_the_limit_are_refused(fresh):
    start = {"background": True, "shell": ["/bin/sh", "-c"]}
    for _ in range(MAX_RUNNING):
        fresh.e2b.commands.run("exec sleep 600", **start).disconnect()

    with pytest.raises(e2b.RateLimitException, match=f"{MAX_RUNNING} commands"):
        fresh.e2b.commands.run("true", **start)


@pytest.mark.parametrize("secret", [None, "wrong", "é"])
def test_a_caller_without_the_secret_is_refused_on_every_port(runtime, secret):
    headers = {contract.SECRET_HEADER: secret}
    urls = [f"http://127.0.0.1:{p}" for p in (runtime.port, runtime.code_port, runtime.agent_port)]
    asked = {"command": "touch intruded", "code": "open('intruded', 'w')"}

    replies = [requests.post(f"{url}/execute", json=asked, headers=headers) for url in urls]
    replies.append(requests.get(f"{runtime.url}{contract.ACTIVITY_PATH}other", headers=headers))

    assert [reply.status_code for reply in replies] == [401] * 4
    assert not runtime.agent.files.exists("intruded")


def test_a_process_of_the_sandbox_does_not_pass_for_a_port_forward(tmp_path):
    with running(tmp_path, trusts_port_forward=True) as runtime:
        assert requests.get(f"{runtime.url}/health").status_code == 401


def test_silent_connections_do_not_keep_the_gateway_out(fresh):
    with ExitStack() as stack:
        for _ in range(600):
            stack.enter_context(socket.create_connection(("127.0.0.1", fresh.port)))

        assert requests.get(f"{fresh.url}/health", headers=SHOWN).status_code == 204


def test_a_directory_that_cannot_be_made_is_named(tmp_path, capfd):
    with running(tmp_path, "--directory=/proc/absent") as runtime:
        assert runtime.process.wait() == 1

    assert "runtime.directory" in capfd.readouterr().err
