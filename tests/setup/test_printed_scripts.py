"""Every setup script in the manual and the examples, as it is printed, with a real git."""

import subprocess

import pytest
import yaml

from sandkeeper.paths import EXAMPLES
from tests.docs.pages import PAGES, ROOT, yaml_blocks
from tests.setup.test_program import Pod, failure


def scripts_in(value):
    if isinstance(value, dict) and "script" in value.get("claimSetup", {}):
        yield value["claimSetup"]["script"]
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from scripts_in(each)


TEXTS = [(block.file, block.text) for page in PAGES for block in yaml_blocks(page)]
TEXTS += [(file, file.read_text()) for file in sorted(EXAMPLES.rglob("*.yaml"))]
SCRIPTS = [
    pytest.param(script, id=str(file.resolve().relative_to(ROOT)))
    for file, text in TEXTS
    if "claimSetup" in text
    for script in scripts_in(list(yaml.safe_load_all(text)))
]
pytestmark = pytest.mark.parametrize("script", SCRIPTS)


@pytest.fixture
def pod(tmp_path):
    (tmp_path / "project").mkdir()
    made = Pod(tmp_path / "project")
    made.env["HOME"] = str(tmp_path)
    return made


def repository(pod, called):
    """Make one that has a file with its name in it, and return the files of a claim for it."""
    folder = pod.home.parent / called / "app"
    folder.mkdir(parents=True)
    (folder / "code").write_text(called)
    line = "git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm a"
    subprocess.run(["sh", "-c", line], cwd=folder, env=pod.env, check=True)
    return {"env": f"export REPO='{folder.as_uri()}'\n".encode()}


def test_a_clone_that_was_cut_off_is_made_again(pod, script):
    files, home = repository(pod, "first"), pod.home.parent
    stall = f'[uploadpack]\npackObjectsHook = "touch {home}/stalled; sleep 600; :"\n'
    (home / ".gitconfig").write_text(stall)
    while not (home / "stalled").exists():
        assert failure(pod, files, script=script, timeoutSeconds=1).result == "Timeout"
    (home / ".gitconfig").unlink()

    pod.set_up(files, script=script)

    assert (pod.home / "repo/code").read_text() == "first"


def test_later_runs_give_the_right_repository_and_keep_the_users_work(pod, script):
    first, second = repository(pod, "first"), repository(pod, "second")
    code = pod.home / "repo/code"
    pod.set_up(first, script=script)
    code.write_text("edited")

    pod.restarts = 1
    pod.run_again(script=script)
    assert code.read_text() == "edited"
    pod.set_up(second, script=script)
    assert code.read_text() == "second"
    pod.set_up(first, script=script)
    assert code.read_text() == "edited"
