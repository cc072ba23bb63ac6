"""claim's --file, --secret and --env. tests/real/test_verbs.py sees them arrive in a pod."""

import base64
import json

import pytest

from sandkeeper.policies import keys
from sandkeeper.policies.objects import name, uid
from tests.support.builders import pool, template

TOKEN = b"hunter2"
BINARY = bytes(range(256)) + TOKEN


@pytest.fixture(autouse=True)
def _pool(api):
    setup = {"claimSetup": {"envAsFile": True}, "envVarsInjectionPolicy": "Allowed"}
    api.create_all([template(**setup), pool(replicas=0)])


@pytest.fixture
def local(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for called, content in {
        "-a=b": BINARY,
        "text": "é\r\n".encode(),
        "empty": b"",
        "half": bytes(600_000),
        "large": bytes(2**20 + 1),
    }.items():
        (tmp_path / called).write_bytes(content)


def secret(called, annotations=None):
    data = {"token": base64.b64encode(TOKEN).decode(), "user": "YWRh"}
    metadata = {"name": called, "annotations": annotations or {}}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}


def files_of(api, claim):
    """For each path: its bytes, and whether they are in the claim, its own Secret or another."""
    found = {}
    for entry in claim["spec"]["files"]:
        if "value" in entry:
            found[entry["path"]] = entry["value"].encode(), "inline"
            continue
        source = api.get("Secret", entry["secretKeyRef"]["name"])
        owners = [each["uid"] for each in source["metadata"].get("ownerReferences", [])]
        content = base64.b64decode(source["data"][entry["secretKeyRef"]["key"]])
        found[entry["path"]] = content, "own" if owners == [uid(claim)] else name(source)
    return found


def test_local_files_go_into_a_secret_that_ends_with_the_claim(api, admin, local):
    odd = '-it\'s "odd"\n$(x)/file'
    given = ["--file", f"{odd}=-a=b", "--file", "none=empty"]
    given += ["--env", "A=1", "--env", "A=-x='\n", "--env", "B="]

    claim = admin.json("claim", "pool", "--no-wait", *given)

    assert files_of(api, claim) == {odd: (BINARY, "own"), "none": (b"", "own")}
    assert claim["spec"]["env"] == [{"name": "A", "value": "-x='\n"}, {"name": "B", "value": ""}]
    assert TOKEN.decode() not in json.dumps(claim)
    admin("release", name(claim))
    api.wait_list("Secret", lambda found: not found)


@pytest.mark.parametrize("how", [(), ("--inline",)])
def test_a_local_file_keeps_its_mode(admin, tmp_path, how):
    modes = {"key": 0o600, "script": 0o755, "plain": 0o644, "setuid": 0o4750}
    for called, mode in modes.items():
        (tmp_path / called).touch()
        (tmp_path / called).chmod(mode)
    given = [f"--file={called}={tmp_path / called}" for called in modes]

    claim = admin.json("claim", "pool", "--no-wait", *how, *given, "--file=device=/dev/null")

    found = [entry.get("mode") for entry in claim["spec"]["files"]]
    assert found == [0o600, 0o755, None, 0o750, None]


@pytest.mark.parametrize("webhook_sees_it", [(), ("--ttl=1h",)])
def test_shell_syntax_that_is_taken_as_typed_gets_one_warning(admin, local, webhook_sees_it):
    given = "--env=export A=hunter2", "--env=B = hunter2", "--file=~/.ssh/id=text"

    said = admin("claim", "pool", "--no-wait", *given, *webhook_sees_it).stderr

    for words in ('"export A" is the variable', '"B " is the variable', '"~/.ssh/id" is under'):
        assert said.count(words) == 1
    assert "hunter2" not in said


def test_a_secret_is_named_if_it_is_offered_and_else_copied_and_left_as_it_is(api, admin):
    offers = {
        "pooled": {keys.FOR_POOL: "pool"},
        "named": {keys.FOR_CLAIM: "mine"},
        "theirs": {keys.FOR_CLAIM: "theirs", keys.FOR_POOL: "other"},
        "plain": {},
    }
    before = [api.create(secret(called, offer)) for called, offer in offers.items()]
    given = ["--secret=pooled/user", "--secret=a=b=named/token", "--secret=c=theirs/token"]

    done = admin("claim", "pool", "--no-wait", "--name=mine", *given, "--secret=d=plain/user")
    whole = admin.json("claim", "pool", "--no-wait", "--secret=named")

    assert files_of(api, api.get("SandboxClaim", "mine")) == {
        "user": (b"ada", "pooled"),
        "a=b": (TOKEN, "named"),
        "c": (TOKEN, "own"),
        "d": (b"ada", "own"),
    }
    assert files_of(api, whole) == {"token": (TOKEN, "own"), "user": (b"ada", "own")}
    assert [called for called in offers if f'"{called}"' in done.stderr] == ["theirs", "plain"]
    assert [api.get("Secret", called) for called in offers] == before


def test_a_tenant_gives_text_in_the_claim_and_names_keys_of_secrets(api, student, local):
    api.create(secret("github"))
    claim = "claim", "pool", "--no-wait"

    assert "with --inline" in student(*claim, "--file=a=text", code=1).stderr
    assert "--secret github/KEY" in student(*claim, "--secret=github", code=1).stderr
    assert api.list("SandboxClaim") == []
    made = student.json(
        *claim, "--inline", "--file=a=text", "--file=b=empty", "--secret=github/token"
    )

    assert files_of(api, made) == {
        "a": ("é\r\n".encode(), "inline"),
        "b": (b"", "inline"),
        "token": (TOKEN, "github"),
    }


def test_bad_input_names_its_cause_and_creates_nothing(api, admin, local):
    api.create(secret("github"))
    complaints = {
        ("--file=text",): "write PATH=LOCAL",
        ("--file=a=absent",): "No such file",
        ("--file=a=.",): "Is a directory",
        ("--file=a=large",): "1048576 bytes",
        ("--file=a=half", "--file=b=half"): "1048576",
        ("--file=../a=text",): "../a",
        ("--file=/a=text",): "/a",
        ("--file=env=text",): "reserved",
        ("--file=token=text", "--secret=github"): "token",
        tuple(f"--file={number}=text" for number in range(65)): "64",
        ("--file=a=-a=b", "--inline"): "omit --inline",
        ("--secret=absent",): 'no Secret "absent"',
        ("--secret=../github",): "is not a Secret's name",
        ("--secret=github/tokn",): "it has token, user",
        ("--secret=a=github",): "PATH=NAME/KEY",
        ("--env=hunter2",): "KEY=VALUE",
        ("--env=A=hunter2\udcff",): "UTF-8",
    }

    for given, complaint in complaints.items():
        said = admin("claim", "pool", "--no-wait", *given, code=1).stderr
        assert complaint in said
        assert "hunter2" not in said

    assert api.list("SandboxClaim") == []
    assert [name(each) for each in api.list("Secret")] == ["github"]


def test_a_claim_whose_secret_is_refused_is_deleted(api, admin, local):
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "none"}}
    api.create(quota | {"spec": {"hard": {"secrets": "0"}}})
    api.wait("ResourceQuota", "none", lambda found: found["status"].get("used"))

    assert "exceeded quota" in admin("claim", "pool", "--file=a=text", code=1).stderr

    assert api.list("SandboxClaim") == []
