"""The shell program that sets a pod up, in local shells, through the controller's side of it."""

import asyncio
import os
import random
import shutil
import subprocess
import threading
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import pytest

from sandkeeper.controller.sandboxes import setup_exec
from sandkeeper.controller.sandboxes.setup_exec import SetupError
from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies import kinds
from tests.support.builders import sandbox

POD = {"metadata": {"name": "pod", "namespace": "default", "uid": "uid-1"}}
SHELLS = {"sh": ["sh"], "bash": ["bash", "--posix"], "busybox": ["busybox", "sh"]}
AWKWARD = {
    "-rf": b"-n",
    "--/-x": b"",
    'it\'s "quoted"': b"'\"",
    "$(touch ran)": b"$(touch ran) `touch ran`",
    "two\nlines\n": b"end\n0 1\nend\n",
    "\n": b"\n",
    " *\\n\t\x01é ": bytes(range(256)),
    ".hidden/..data": b"\0",
    "a/b/c": b"no final line break",
    "end": b"end",
}


class Pod:
    """A local shell in place of a container, with the one method of the client that is used."""

    def __init__(self, folder, shell=("sh",)):
        self.home, self.directory, self.shell = folder, folder / "claim", shell
        self.directory.mkdir()
        self.env = {
            "PATH": os.environ["PATH"],
            "SANDKEEPER_CLAIM_DIR": str(self.directory),
            "SANDKEEPER_POD_UID": "uid-1",
        }
        self.received, self.restarts = b"", 0

    def start(self, command):
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        words = [*self.shell, *command[1:]]
        return subprocess.Popen(words, cwd=self.home, env=self.env, bufsize=0, **pipes)

    @asynccontextmanager
    async def exec_socket(self, path, container, command, *, stdin):
        with self.start(command) as self._process:
            yield self

    async def send_bytes(self, message):
        self.received += message[1:]
        self._process.stdin.write(message[1:])

    async def receive(self):
        data = self._process.stdout.read(4096)
        kind = aiohttp.WSMsgType.BINARY if data else aiohttp.WSMsgType.CLOSED
        return aiohttp.WSMessage(kind, b"\1" + data, None)

    def set_up(self, files, modes=None, **given):
        self._carry_out(setup_exec.set_up, given, files, modes or {})

    def update(self, files, **given):
        self._carry_out(setup_exec.update, given, files, {})

    def run_again(self, **given):
        return self._carry_out(setup_exec.run_again, given)

    def _carry_out(self, step, given, *more):
        status = {"containerStatuses": [{"name": "main", "restartCount": self.restarts}]}
        owner, pod = kinds.Sandbox(sandbox(claimSetup=given)), kinds.Pod(POD | {"status": status})
        return asyncio.run(step(self, owner, pod, *more))

    def files(self):
        """What the workload sees."""
        found = {}
        for folder, inside, names in os.walk(self.directory, followlinks=True):
            if Path(folder) == self.directory:
                inside[:], names = ([n for n in ns if n[:2] != ".."] for ns in (inside, names))
            for path in (Path(folder, each) for each in names):
                found[str(path.relative_to(self.directory))] = path.read_bytes()
        return found


@pytest.fixture(params=[name for name, words in SHELLS.items() if shutil.which(words[0])])
def pod(request, tmp_path):
    return Pod(tmp_path, SHELLS[request.param])


def failure(pod, files=None, **given):
    with pytest.raises(SetupError) as caught:
        pod.set_up(files or {}, **given)
    return caught.value.problem


def test_any_name_and_any_bytes_arrive_unchanged_and_are_never_run(pod):
    files = AWKWARD | {"large": random.Random(1).randbytes(1_000_000)}

    pod.set_up(files)

    assert pod.files() == files | {".ready": b""}
    assert not list(pod.home.rglob("ran"))


def test_an_update_replaces_the_files_leaves_no_old_content_and_skips_the_script(pod):
    script = 'cat "$SANDKEEPER_CLAIM_DIR/token" >>runs'
    pod.set_up(AWKWARD | {"token": b"old-token", "edited": b"1"}, script=script)
    (pod.directory / "edited").unlink()
    (pod.directory / "edited").write_text("as sed -i leaves it")
    new = {"token/inside": b"new", "a": b"now a file", "edited": b"2"}

    pod.update(new, script=script)

    assert pod.files() == new | {".ready": b""}
    assert not [p for p in pod.directory.rglob("*") if p.is_file() and b"old-" in p.read_bytes()]
    assert (pod.home / "runs").read_text() == "old-token"


def test_a_reader_never_sees_half_a_file_or_a_newer_one_before_an_older(tmp_path):
    pod, stop, seen = Pod(tmp_path), threading.Event(), []

    def read():
        while not stop.is_set():
            try:
                pair = [(pod.directory / each).read_bytes() for each in "ab"]
            except (
                FileNotFoundError
            ):  # as in a Secret volume, between finding a file and opening it
                continue
            seen.append((len(pair[0]), len(pair[1]), pair[0][:1] <= pair[1][:1]))

    pod.set_up(dict.fromkeys("ab", bytes(200_000)))
    reader = threading.Thread(target=read)
    reader.start()
    for version in range(1, 8):
        pod.set_up(dict.fromkeys("ab", bytes([version]) * 200_000))
    stop.set()
    reader.join()

    assert set(seen) == {(200_000, 200_000, True)}


def test_input_that_is_cut_at_any_byte_changes_nothing(tmp_path):
    pod = Pod(tmp_path)
    pod.set_up({"a": b"old"})
    data = setup_exec.payload({}, "0:", {"a": b"new", "b\nc": b"end\n"}, {"a": 0o600})

    for length in range(len(data)):
        with pod.start(setup_exec.command({})) as process:
            process.communicate(data[:length])

        assert pod.files() == {"a": b"old", ".ready": b""}
    assert len(list(pod.directory.glob("..v*"))) == 1


def test_a_failed_script_shows_its_code_but_not_its_output_and_runs_again(pod):
    script = "#!/usr/bin/env sh\ncat claim/token; cat claim/token >&2; test -e mended || exit 7"

    assert failure(pod, {"token": b"t"}, script=script) == ("Failure", "the script exited with 7")
    assert pod.files() == {"token": b"t"}

    (pod.home / "mended").touch()
    pod.set_up({"token": b"t"}, script=script)
    assert pod.files() == {"token": b"t", ".ready": b""}


def test_the_script_runs_once_for_each_container_and_set_of_files(pod):
    script = "cat claim/a >>runs; [ ! -e claim/.ready ]"
    assert not pod.run_again(script=script)

    for content in (b"1", b"1", b"2"):
        pod.set_up({"a": content}, script=script)
    pod.update({"a": b"3"}, script=script)
    for pod.restarts in (0, 10, 10, 1):
        assert pod.run_again(script=script)

    assert (pod.home / "runs").read_text() == "1233"
    assert pod.files() == {"a": b"3", ".ready": b""}
    assert len(list(pod.directory.glob("..v*"))) == 1


def test_a_file_has_its_mode_which_reaches_no_other_file(pod):
    modes = {"key": 0o600, "bin/run": 0o755, "-x\n": 0, "all": 0o777}

    pod.set_up(dict.fromkeys([*modes, "later/plain"], b"x"), modes, script="touch made")

    expected = modes | {"later/plain": 0o644, "later": 0o755, ".ready": 0o644, "../made": 0o644}
    assert {path: (pod.directory / path).stat().st_mode & 0o777 for path in expected} == expected


def test_a_script_that_overruns_is_killed_with_its_children(tmp_path):
    pod = Pod(tmp_path)

    problem = failure(pod, script="sleep 600 & echo $! >child; wait", timeoutSeconds=1)

    assert problem == ("Timeout", "the script timed out after 1 s")
    command_line = Path("/proc", (tmp_path / "child").read_text().strip(), "cmdline")
    wait_for(lambda: not command_line.exists() or not command_line.read_bytes(), "the child's end")


def test_a_run_waits_for_one_that_outlived_its_controller(pod):
    given = {"script": "echo start >>runs; until [ -e go ]; do sleep 0.05; done; echo end >>runs"}

    def abandoned(content):
        process = pod.start(setup_exec.command(given))
        process.stdout.readline()
        process.stdin.write(setup_exec.payload(given, "0:", {"token": content}, {}))
        process.stdin.close()
        process.stdout.close()
        wait_for(lambda: content in map(Path.read_bytes, pod.directory.glob("..v*/token")), "files")
        return process

    runs = [abandoned(b"first")]
    wait_for((pod.home / "runs").exists, "the script")
    runs += [abandoned(b"second"), abandoned(b"third")]
    assert pod.files() == {"token": b"first"}
    (pod.home / "go").touch()
    for process in runs:
        process.wait()

    assert pod.files() == {"token": b"third", ".ready": b""}
    assert (pod.home / "runs").read_text() == "start\nend\n"


@pytest.mark.parametrize(
    ("env", "words"),
    [
        pytest.param({"SANDKEEPER_POD_UID": "uid-2"}, "the pod that replaces", id="another-pod"),
        pytest.param({"SANDKEEPER_POD_UID": "x" * 5000}, "did not start sh", id="says-too-much"),
        pytest.param({"SANDKEEPER_CLAIM_DIR": ""}, "lacks the volume", id="no-volume"),
    ],
)
def test_a_pod_that_does_not_show_the_right_uid_is_sent_nothing(tmp_path, env, words):
    pod = Pod(tmp_path)
    pod.env |= env

    assert words in failure(pod, {"token": b"t"}).message
    assert pod.received == b""


def test_a_container_without_the_tools_says_which_it_needs(tmp_path):
    pod = Pod(tmp_path, [shutil.which("sh")])
    pod.env["PATH"] = "/nowhere"

    assert "needs dd, ln, mkdir, mv and rm" in failure(pod, {"token": b"t"}).message
