"""The runtime of examples/runtime/ on loopback, called by agent-sandbox's Python SDK."""

import io
import random
import shlex
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import requests
from k8s_agent_sandbox.commands.command_executor import CommandExecutor
from k8s_agent_sandbox.connector import SandboxConnector
from k8s_agent_sandbox.exceptions import SandboxRequestError
from k8s_agent_sandbox.files.filesystem import Filesystem
from k8s_agent_sandbox.models import SandboxDirectConnectionConfig

from sandkeeper.dev.waiting import wait_for
from sandkeeper.paths import EXAMPLES

pytestmark = pytest.mark.xdist_group("runtime")

MIB = 1 << 20
FORM = {"Content-Type": "multipart/form-data; boundary=edge"}
FIELD = b'--edge\r\nContent-Disposition: form-data; name="file"; filename="%s"\r\n\r\n'


class Runtime:
    def __init__(self, process, folder, env_file):
        self.process, self.folder, self.env_file = psutil.Process(process.pid), folder, env_file
        self.port = int(process.stdout.readline().split()[-1])
        self.url = f"http://127.0.0.1:{self.port}"
        direct = SandboxDirectConnectionConfig(api_url=self.url)
        connector = SandboxConnector("sandbox", "default", direct, k8s_helper=None)
        self.run = CommandExecutor(connector, None, "test").run
        self.files = Filesystem(connector, None, "test")

    def peak_memory(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    folder, env_file = tmp_path_factory.mktemp("work"), tmp_path_factory.mktemp("claim") / "env"
    flags = ["--host=127.0.0.1", "--port=0", f"--folder={folder}", f"--env-file={env_file}"]
    # -S hides the installed packages, so that only the standard library can be imported.
    command = [sys.executable, "-BS", EXAMPLES / "runtime/server.py", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Runtime(process, folder, env_file)
        finally:
            process.terminate()


def refusal(call, *arguments, **options):
    with pytest.raises(SandboxRequestError) as raised:
        call(*arguments, **options)
    assert raised.value.response.json()["message"]
    return raised.value.status_code


def test_a_large_file_goes_both_ways_in_little_memory(runtime):
    content = random.Random(1).randbytes(MIB) * 64
    before = runtime.peak_memory()

    runtime.files.write("large", io.BytesIO(content))

    assert runtime.files.read("large") == content
    assert runtime.peak_memory() - before < 16 * MIB


@pytest.mark.parametrize(
    ("command", "stdout", "stderr", "code"),
    [
        pytest.param("echo out; echo err >&2; exit 3", "out\n", "err\n", 3, id="all-three"),
        pytest.param("echo a b | tr ' ' '\\n' | wc -l", "2\n", "", 0, id="a-pipeline"),
        pytest.param("cat", "", "", 0, id="no-input"),
        pytest.param("printf 'é\\377'", "é\ufffd", "", 0, id="not-text"),
        pytest.param("kill -9 $$", "", "", 137, id="a-signal"),
        pytest.param("exec >&- 2>&-; sleep 0.1; exit 4", "", "", 4, id="closed-outputs"),
    ],
)
def test_a_command_gives_its_outputs_and_exit_code(runtime, command, stdout, stderr, code):
    done = runtime.run(command)

    assert (done.stdout, done.stderr, done.exit_code) == (stdout, stderr, code)
    assert not done.timed_out


def test_a_timeout_ends_the_command_and_its_children(runtime):
    done = runtime.run("sleep 600 & echo $!; wait", command_timeout=1)

    assert (done.timed_out, done.exit_code) == (True, 124)
    child = Path(f"/proc/{int(done.stdout)}/cmdline")
    wait_for(lambda: not child.exists() or not child.read_bytes(), "the child to end")


def test_a_background_process_outlives_its_command_and_may_still_print(runtime):
    runtime.run("(until [ -e go ]; do sleep 0.05; done; seq 100000 && touch printed) &")
    runtime.files.write("go", "")

    wait_for(lambda: runtime.files.exists("printed"), "the background process to go on")


def test_commands_run_side_by_side(runtime):
    runtime.run("mkfifo meeting")

    with ThreadPoolExecutor() as threads:
        read, _ = threads.map(runtime.run, ["cat meeting", "echo hello > meeting"])

    assert read.stdout == "hello\n"
    assert refusal(runtime.files.read, "meeting") == 404


def test_output_past_the_limit_is_cut_and_counted(runtime):
    done = runtime.run(f"yes | head -c {16 * MIB + 5}")

    assert done.stdout == "y\n" * (8 * MIB) + "\n[5 more bytes]\n"


def test_each_command_gets_the_variables_that_the_env_file_has_now(runtime):
    odd = "-n 'a' \"b\" $(touch ran) `touch ran` \\ # é\r\n=\n"
    show = 'printf %s "${TOKEN-absent}"'
    seen = [runtime.run(show).stdout]

    for line in (f"export TOKEN={shlex.quote(odd)}\n", "TOKEN='second'\n", "OTHER=''\n"):
        runtime.env_file.write_bytes(line.encode())
        seen.append(runtime.run(show).stdout)

    assert seen == ["absent", odd, "second", "absent"]
    assert not runtime.files.exists("ran")


@pytest.mark.parametrize("send", [bytes, io.BytesIO])
@pytest.mark.parametrize("path", ["a/b/c.txt", "-rf", "é 100%2F?#;.txt", 'it\'s "x" \\ $(y)'])
def test_files_keep_their_names_and_bytes(runtime, path, send):
    content = bytes(range(256)) + b"\r\n--\r\n\r\n" + send.__name__.encode()

    runtime.files.write(path, send(content))

    assert (runtime.folder / path).read_bytes() == content
    assert runtime.files.read(path) == content
    assert runtime.files.exists(path)


def test_commands_and_file_calls_share_one_folder(runtime):
    runtime.run("mkdir -p list/inner; cd list; touch empty run; chmod +x run; ln -s gone link")
    runtime.files.write("list/run", "echo ran")

    listed = {entry.name: entry for entry in runtime.files.list("list")}

    assert runtime.run("list/run").stdout == "ran\n"
    assert runtime.files.read("list/empty") == b""
    assert list(listed) == ["empty", "inner", "link", "run"]
    assert (listed["inner"].type, listed["run"].type, listed["run"].size) == (
        "directory",
        "file",
        8,
    )
    assert abs(listed["run"].modified.timestamp() - time.time()) < 600
    assert all("list" in [each.name for each in runtime.files.list(top)] for top in (".", "/"))
    assert not runtime.files.exists("list/absent")
    assert refusal(runtime.files.read, "list/absent") == 404
    assert refusal(runtime.files.list, "list/run") == 404
    assert refusal(runtime.files.write, "list/inner", "a folder has that name") == 400


def test_file_calls_stay_in_the_folder(runtime, tmp_path):
    (tmp_path / "private").write_text("private")
    (runtime.folder / "way-out").symlink_to(tmp_path)
    unsafe = {"allow_unsafe_paths": True}

    for outside in (f"../{tmp_path.name}", "way-out"):
        assert refusal(runtime.files.read, f"{outside}/private", **unsafe) == 403
        assert refusal(runtime.files.write, f"{outside}/new", bytes(8 * MIB), **unsafe) == 403
        assert refusal(runtime.files.list, outside) == 403
        assert refusal(runtime.files.exists, outside) == 403
    assert refusal(runtime.files.write, ".", "the folder itself", **unsafe) == 403
    assert [path.name for path in tmp_path.iterdir()] == ["private"]


def test_a_form_may_have_other_fields_and_arrive_a_byte_at_a_time(runtime):
    other = b'--edge\r\nContent-Disposition: form-data; name="note"\r\n\r\nhello\r\n'
    form = other + FIELD % b"slow" + b"\r\n--edg\r\n" + b"\r\n--edge--\r\n"

    pieces = (bytes([byte]) for byte in form)
    requests.post(f"{runtime.url}/upload", data=pieces, headers=FORM).raise_for_status()

    assert runtime.files.read("slow") == b"\r\n--edg\r\n"


def test_an_upload_that_breaks_off_leaves_the_old_file(runtime):
    runtime.files.write("kept/file", "old")
    head = f"POST /upload HTTP/1.1\r\nContent-Type: {FORM['Content-Type']}\r\n"
    head += f"Content-Length: {2 * MIB}\r\n\r\n"

    with socket.create_connection(("127.0.0.1", runtime.port)) as client:
        client.sendall(head.encode() + FIELD % b"kept/file" + bytes(MIB))
        client.shutdown(socket.SHUT_WR)
        assert b" 400 " in client.recv(100)

    assert runtime.files.read("kept/file") == b"old"
    assert [entry.name for entry in runtime.files.list("kept")] == ["file"]


@pytest.mark.parametrize(
    ("route", "sent", "complaint"),
    [
        ("execute", {"data": "{"}, "Expecting"),
        ("execute", {"json": ["ls"]}, "JSON object"),
        ("execute", {"json": {"command": "ls", "timeout_seconds": "1"}}, "timeout_seconds"),
        ("execute", {"json": {"command": "a\0b"}}, "null byte"),
        ("execute", {"json": {"command": "#" * 200_000}}, "too long"),
        ("execute", {"json": {"command": "#" * 2 * MIB}}, "is over"),
        ("upload", {"data": "plain"}, "multipart"),
        ("upload", {"files": {"other": b"x"}}, "field `file`"),
    ],
)
def test_a_bad_request_is_told_what_is_wrong(runtime, route, sent, complaint):
    reply = requests.post(f"{runtime.url}/{route}", **sent)

    assert reply.status_code == 400
    assert complaint in reply.json()["message"]
    assert requests.get(runtime.url).json() == {"status": "ok"}
