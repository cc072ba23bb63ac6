"""`run_code`, with the kernel of the Python that runs the tests."""

import base64

import e2b
import pytest

from tests.runtime.support import running

pytestmark = [pytest.mark.xdist_group("runtime"), pytest.mark.slow]


def test_code_keeps_its_state_and_gives_results_logs_and_errors(runtime):
    (runtime.folder / "queue.py").write_text("raise SystemExit('a file of the user')")
    runtime.e2b.run_code("import os, sys; x = 20")

    done = runtime.e2b.run_code("print('é'); print('err', file=sys.stderr); x + 1")
    failed = runtime.e2b.run_code("1 / 0")

    assert (done.text, done.logs.stdout, done.logs.stderr) == ("21", ["é\n"], ["err\n"])
    assert (failed.error.name, failed.execution_count) == ("ZeroDivisionError", 3)
    assert runtime.e2b.commands.list() == []
    assert not runtime.activity()["busy"]
    (runtime.folder / "queue.py").unlink()


def test_a_plot_is_a_png(runtime):
    done = runtime.e2b.run_code("import matplotlib.pyplot as p; p.plot([1, 2]); p.show()")

    assert base64.b64decode(done.results[0].png).startswith(b"\x89PNG")


def test_a_calls_variables_last_for_that_call(runtime):
    show = "import os; os.environ.get('A', 'absent')"

    texts = [runtime.e2b.run_code(show, envs=envs).text for envs in ({"A": "'\"{}"}, None)]

    assert texts == [repr("'\"{}"), "'absent'"]


def test_a_timeout_interrupts_the_code_and_keeps_the_state(runtime):
    runtime.e2b.run_code("kept = 5")

    with pytest.raises(e2b.TimeoutException):
        runtime.e2b.run_code("import time; time.sleep(600)", timeout=1)

    assert runtime.e2b.run_code("kept").text == "5"


def test_a_context_has_its_own_state_and_outlives_its_kernel(runtime):
    runtime.e2b.run_code("only_in_default = 1")
    context = runtime.e2b.create_code_context(cwd="/")

    def run(code):
        return runtime.e2b.run_code(code, context=context)

    assert run("only_in_default").error.name == "NameError"
    assert run("import os; os._exit(1)").error.name == "DeadKernelError"
    assert run("import os; os.getcwd()").text == "'/'"
    assert context in runtime.e2b.list_code_contexts()
    runtime.e2b.remove_code_context(context)
    with pytest.raises(e2b.NotFoundException):
        run("1")


@pytest.mark.parametrize(
    ("path", "language", "advice"),
    [("/absent", "python", "pip install ipykernel"), (None, "r", "no Jupyter kernel for r")],
)
def test_an_image_with_no_kernel_is_told_what_to_install(tmp_path, path, language, advice):
    with running(tmp_path, env={"PATH": path} if path else None) as runtime:
        reply = runtime.http.post(
            f"{runtime.url}/execute", json={"code": "1", "language": language}
        )

    assert (reply.status_code, advice in reply.json()["message"]) == (400, True)
