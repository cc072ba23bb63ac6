"""Commands and terminals, through both SDKs."""

import asyncio
import hashlib
import os
import pwd
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import e2b
import pytest

from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies.claims.files import env_file
from sandkeeper.policies.kinds import Claim, Template
from sandkeeper.runtime.output import Output
from tests.runtime.support import MIB, SHOWN, e2b_client, is_root, running, state
from tests.support import builders

pytestmark = pytest.mark.xdist_group("runtime")
# It leaves its parent, its session and its variables behind.
DAEMON = "(env -i setsid sh -c 'echo $$ > {0}; exec sleep 600' &)"


def finished(handle):
    try:
        return handle.wait()
    except e2b.CommandExitException as failed:
        return failed


@pytest.mark.parametrize(
    ("command", "stdout", "stderr", "code"),
    [
        pytest.param("echo out; echo err >&2; exit 3", "out\n", "err\n", 3, id="all-three"),
        pytest.param("cat", "", "", 0, id="no-input"),
        pytest.param("printf 'é\\377\"\\\\'", 'é\ufffd"\\', "", 0, id="not-text"),
        pytest.param("kill -9 $$", "", "", 137, id="a-signal"),
        pytest.param("kill 0", "", "", 143, id="its-whole-group"),
        pytest.param("exec >&- 2>&-; sleep 0.1; exit 4", "", "", 4, id="closed-outputs"),
    ],
)
def test_a_command_gives_its_outputs_and_exit_code(runtime, command, stdout, stderr, code):
    both = runtime.agent.run(command), finished(runtime.e2b.commands.run(command, background=True))

    assert [(d.stdout, d.stderr, d.exit_code) for d in both] == [(stdout, stderr, code)] * 2


def test_a_command_has_its_directory_variables_and_the_images_path(runtime):
    runtime.e2b.files.make_dir("inner")

    done = runtime.e2b.commands.run(
        'echo "$PWD $HOME $A"; command -v pytest', cwd="inner", envs={"A": "é $b"}
    )

    where, tool = done.stdout.splitlines()
    assert where == f"{runtime.folder}/inner {runtime.folder} é $b"
    assert tool.endswith("/bin/pytest")


def test_output_comes_while_the_command_runs_and_input_reaches_it(runtime):
    handle = runtime.e2b.commands.run("echo ready; wc -c", background=True, stdin=True)

    assert next(events := iter(handle))[0] == "ready\n"
    handle.send_stdin(bytes(MIB))
    runtime.e2b.commands.stream_input(handle.pid, ["a", "bc"])
    handle.close_stdin()

    assert "".join(each[0] for each in events) == f"{MIB + 3}\n"


def test_a_command_outlives_its_connection_and_can_be_attached_again(runtime):
    script = "read line; echo $line; echo $$ > said; read line; exit 7"
    handle = runtime.e2b.commands.run(script, background=True, stdin=True)
    handle.disconnect()

    (listed,) = [each for each in runtime.e2b.commands.list() if each.pid == handle.pid]
    assert listed.args[-1] == script
    again = runtime.e2b.commands.connect(handle.pid)
    again.send_stdin("hello\n\n")

    assert (finished(again).exit_code, finished(again).stdout) == (7, "hello\n")
    assert not runtime.e2b.commands.kill(handle.pid)


def test_a_client_that_was_away_gets_the_latest_output_and_the_exit_code(fresh):
    before = fresh.peak_memory()
    script = f"read go; head -c {100 * MIB} /dev/zero; echo last; exit 5"
    handle = fresh.e2b.commands.run(script, background=True, stdin=True)
    handle.disconnect()
    handle.send_stdin("\n")
    wait_for(lambda: not fresh.e2b.commands.list(), "the command to end")

    done = finished(fresh.e2b.commands.connect(handle.pid))

    assert (done.exit_code, done.stdout[-5:]) == (5, "last\n")
    assert "bytes of output that nobody read were dropped" in done.stderr
    assert fresh.peak_memory() - before < 8 * MIB


def test_long_output_is_streamed_whole_in_flat_memory(fresh):
    before, seen = fresh.peak_memory(), hashlib.sha256()
    expected = subprocess.run(["seq", "4000000"], capture_output=True, check=True).stdout

    fresh.e2b.commands.run(
        "seq 4000000", on_stdout=lambda text: seen.update(text.encode()), retain_output=False
    )

    assert seen.digest() == hashlib.sha256(expected).digest()
    assert fresh.peak_memory() - before < 8 * MIB


def test_a_reader_that_stops_reading_holds_the_command_only_for_a_while(monkeypatch):
    monkeypatch.setattr("sandkeeper.runtime.output._STALL_SECONDS", 0.05)

    async def stall():
        ours, theirs = os.pipe()
        output = Output({ours: "stdout"}, lambda: None)
        with output.reader() as reader, os.fdopen(theirs, "wb") as pipe:
            await asyncio.to_thread(pipe.write, bytes(8 * MIB))
            return await reader.take()

    assert b"were dropped" in asyncio.run(stall())[1]


def test_output_without_end_is_cut_and_counted_for_agent_sandbox(fresh):
    before = fresh.peak_memory()

    done = fresh.agent.run(f"yes | head -c {16 * MIB + 5}")

    assert done.stdout == "y\n" * (8 * MIB)
    assert "5 bytes of output over the limit were dropped" in done.stderr
    assert fresh.peak_memory() - before < 8 * MIB


@pytest.mark.parametrize("end", ["kill", "e2b-timeout", "agent-sandbox-timeout"])
def test_an_end_reaches_every_descendant_and_nothing_else(runtime, end):
    runtime.agent.run(DAEMON.format(f"other-{end}"))
    other = runtime.pid_in(f"other-{end}")
    script = f"{DAEMON.format(end)}; sleep 600"

    if end == "kill":
        handle = runtime.e2b.commands.run(script, background=True)
        runtime.pid_in(end)
        assert handle.kill()
        assert finished(handle).exit_code == 137
    elif end == "e2b-timeout":
        with pytest.raises(e2b.TimeoutException):
            runtime.e2b.commands.run(script, timeout=2, shell=["/bin/sh", "-c"])
    else:
        done = runtime.agent.run(script, command_timeout=2)
        assert (done.timed_out, done.exit_code) == (True, 124)

    wait_for(lambda: state(runtime.pid_in(end)) is None, "the daemon to end")
    assert state(other)


def test_a_pid_that_is_no_commands_is_not_signalled(runtime):
    with subprocess.Popen(["sleep", "600"]) as bystander:
        try:
            assert not runtime.e2b.commands.kill(bystander.pid)
            assert bystander.poll() is None
        finally:
            bystander.kill()


def test_a_background_process_outlives_its_command_and_may_still_print(runtime):
    runtime.agent.run("(until [ -e go ]; do sleep 0.05; done; seq 100000 && touch printed) &")
    runtime.agent.files.write("go", "")

    assert wait_for(lambda: runtime.agent.files.exists("printed"), "the process to go on")


def test_commands_run_side_by_side(runtime):
    runtime.agent.run("mkfifo meeting")

    with ThreadPoolExecutor() as threads:
        read, _ = threads.map(runtime.agent.run, ["cat meeting", "echo hello > meeting"])

    assert read.stdout == "hello\n"


def test_a_terminal_is_resized_and_takes_ctrl_c(runtime):
    pty, shown = runtime.e2b.pty, []
    handle = pty.create(e2b.PtySize(rows=24, cols=80))
    pty.resize(handle.pid, e2b.PtySize(rows=33, cols=111))

    pty.send_stdin(handle.pid, b"stty size; sh -c 'echo $$ > in-terminal; exec sleep 600'\n")
    sleeper = runtime.pid_in("in-terminal")
    pty.send_stdin(handle.pid, b"\x03")
    wait_for(lambda: state(sleeper) is None, "Ctrl-C to end the job")
    pty.send_stdin(handle.pid, b"exit 0\n")

    assert handle.wait(on_pty=shown.append).exit_code == 0
    assert b"33 111" in b"".join(shown)


def test_the_async_sdk_runs_commands_and_watches(runtime):
    async def use():
        sandbox, events = e2b_client(runtime.url, SHOWN, e2b.AsyncSandbox), asyncio.Queue()
        await sandbox.files.make_dir("watched")
        watch = await sandbox.files.watch_dir("watched", on_event=events.put_nowait)
        done = await sandbox.commands.run("echo hello | tee watched/new")
        event = await events.get()
        await watch.stop()
        return done.stdout, event.name, event.type

    assert asyncio.run(use()) == ("hello\n", "new", e2b.FilesystemEventType.CREATE)


def test_each_command_gets_the_variables_that_the_claim_has_now(runtime):
    odd = "-n 'a' \"b\" $(touch ran) `touch ran` \\ # é\r\n=\nexport X='y'\n"
    template = builders.template(envVarsInjectionPolicy="Allowed", claimSetup={"envAsFile": True})
    show, seen = 'printf %s "${TOKEN-absent}$X"', []

    for name, value in (("TOKEN", odd), ("TOKEN", "second"), ("OTHER", "")):
        claim = builders.claim(env=[{"name": name, "value": value}])
        runtime.env_file.write_bytes(env_file(Claim(claim), Template(template)))
        seen.append(runtime.agent.run(show).stdout)

    assert seen == [odd, "second", "absent"]
    assert not runtime.agent.files.exists("ran")


@pytest.mark.skipif(not is_root(), reason="only root can become another user")
def test_a_command_and_a_file_belong_to_the_user_that_they_name(runtime, tmp_path):
    uid, shared = pwd.getpwnam("nobody").pw_uid, f"/tmp/{tmp_path.name}-{os.getpid()}"

    done = runtime.e2b.commands.run("id -u; echo $USER", user="nobody", cwd="/")
    runtime.e2b.files.write(f"{shared}/file", "text", user="nobody")
    try:
        assert done.stdout == f"{uid}\nnobody\n"
        assert runtime.e2b.files.get_info(f"{shared}/file").owner == "nobody"
        with pytest.raises(e2b.SandboxException, match="Permission denied"):
            runtime.e2b.files.write("not-theirs", "text", user="nobody")
    finally:
        runtime.e2b.files.remove(shared)
    assert runtime.e2b.commands.run("id -u").stdout == "0\n"


def test_a_command_never_runs_as_another_user_than_it_names(runtime):
    with pytest.raises(e2b.InvalidArgumentException, match='has no "no-such-user"'):
        runtime.e2b.commands.run("touch as-stranger", user="no-such-user")

    assert not runtime.e2b.files.exists("as-stranger")


def test_the_templates_command_gets_signals_and_gives_the_exit_code(tmp_path):
    script = f'trap "exit 9" TERM; echo $$ > {tmp_path}/work/main; while :; do sleep 0.05; done'
    with running(tmp_path, "--", "sh", "-c", script) as runtime:
        runtime.pid_in("main")
        runtime.agent.run(DAEMON.format("daemon"))
        daemon = runtime.pid_in("daemon")

        runtime.process.send_signal(signal.SIGTERM)

        assert runtime.process.wait() == 9
        assert state(daemon) is None


def test_commands_can_save_their_work_when_the_pod_ends(fresh):
    script = 'trap "echo saved > saved; exit" TERM; echo $$ > pid; while :; do sleep 0.05; done'
    fresh.e2b.commands.run(script, background=True)
    fresh.pid_in("pid")

    fresh.process.terminate()

    assert fresh.process.wait() == 0
    assert (fresh.folder / "saved").read_text() == "saved\n"


def test_output_that_passes_through_a_process_of_its_own_comes_whole(runtime):
    script = "exec > >(sleep 0.2; cat); echo late"

    assert runtime.agent.run(script).stdout == "late\n"


def test_a_process_that_is_left_behind_and_prints_without_end_holds_nothing_up(fresh):
    before = fresh.peak_memory()

    assert fresh.agent.run("yes &").exit_code == 0
    assert fresh.peak_memory() - before < 12 * MIB


def test_a_terminal_has_the_images_path(runtime):
    terminal = runtime.e2b.pty.create(e2b.PtySize(rows=24, cols=80))

    runtime.e2b.pty.send_stdin(terminal.pid, b"command -v pytest > found; exit\n")

    assert finished(terminal).exit_code == 0
    assert runtime.e2b.files.read("found").endswith("/pytest\n")
