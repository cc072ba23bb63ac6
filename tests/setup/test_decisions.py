"""The decisions of claim setup, as tables."""

import base64
import random
import subprocess

import pytest

from sandkeeper.policies import keys, setup
from sandkeeper.policies.claims import binding, files
from sandkeeper.policies.conditions import Condition, Refusal, not_ready
from sandkeeper.policies.kinds import Pod, View, view
from sandkeeper.policies.lifetime.deadline import DeadlineInputs
from sandkeeper.policies.lifetime.sandbox import sandbox_timeline
from sandkeeper.policies.objects import dig, owner_reference
from sandkeeper.policies.pools.template import TemplateRevision, new_member
from sandkeeper.policies.sandboxes import setup as rules
from sandkeeper.policies.sandboxes.manifests import new_pod
from sandkeeper.policies.sandboxes.setup import Problem, Progress
from tests.admission.judging import NOW, judge, later, lines, rule, stored
from tests.support.builders import claim, pod_template, pool, sandbox, template

MIB = 1 << 20
AS_FILE = {"claimSetup": {"envAsFile": True}, "envVarsInjectionPolicy": "Allowed"}
FROM_SECRET = {"path": "token", "secretKeyRef": {"name": "s", "key": "k"}}


def text(*paths, value=""):
    return [{"path": path, "value": value} for path in paths]


def mine(**fields):
    return view(stored(claim(**fields), uid="claim-uid"))


def member(made_from):
    made = new_member(
        view(stored(pool(), uid="p")), TemplateRevision(made_from), "x", evictable=True
    )
    return view(stored(made, uid="sandbox-uid"))


def bound(asking=None, **fields):
    given = view(template(**fields or AS_FILE))
    return binding.bound(member(given), asking or mine(), given, NOW)


BAD_FILES = {
    "parent": (text("a/../../b"), 'spec.files[0].path: "a/../../b" leaves the directory'),
    "absolute": (text("/etc/passwd"), "leaves the directory"),
    "empty": (text(""), "is not a file's path"),
    "directory": (text("a/"), "is not a file's path"),
    "dot": (text("./env"), "is not a file's path"),
    "nul": (text("a\0"), "is not a file's path"),
    "env": (text("env"), "is reserved"),
    "under-ready": (text(".ready/a"), "is reserved"),
    "ours": (text("..data"), "is reserved"),
    "long-in-bytes": (text("é" * 128), "is too long"),
    "twice": (text("a", "b", "a"), 'spec.files[2].path: "a" is the path of spec.files[0] too'),
    "file-then-directory": (text("a", "a/b"), "as a file and as a directory"),
    "directory-then-file": (text("a/b", "a"), "as a file and as a directory"),
    "neither": ([{"path": "a"}], "has neither of value and secretKeyRef"),
    "both": ([FROM_SECRET | {"value": ""}], "has both"),
    "secret-name": ([{"path": "a", "secretKeyRef": {"name": "../x", "key": "k"}}], "is not a name"),
    "bytes": (text("a", "b", value="é" * (MIB // 4)) + text("c", value="x"), "over 1 MiB"),
    "count": (text(*map(str, range(65))), "has 65 entries; keep it to 64"),
}


@pytest.mark.parametrize(("entries", "words"), BAD_FILES.values(), ids=BAD_FILES)
def test_bad_files_are_refused_with_their_cause(entries, words):
    [fault] = lines(judge(claim(files=entries)).faults)

    assert words in fault


def test_odd_names_and_exactly_the_limit_are_accepted():
    entries = text("-a", "a\n'$(b)", "x/env", "x/..y", "envy", "é" * 127) + text(
        "z", value="z" * MIB
    )

    files.check(view(claim(files=entries)), view(template(claimSetup={})))


def env(*pairs, **more):
    return claim(env=[{"name": key, "value": value, **more} for key, value in pairs])


TAKEN = pod_template(container={"env": [{"name": "A", "value": "1"}]})
REFUSED = {
    "no-setup": (claim(files=text("a")), {}, 'SandboxTemplate "template" has no claimSetup'),
    "policy": (env(("A", "")), {"claimSetup": {"envAsFile": True}}, "not allowed by the template"),
    "override": (env(("A", "")), AS_FILE | {"podTemplate": TAKEN}, '"A" is already set'),
    "name": (env(("A;id", "")), AS_FILE, "is not a name that sh can read"),
    "name-and-line-break": (env(("A\n", "")), AS_FILE, "is not a name that sh can read"),
    "nul": (env(("A", "\0")), AS_FILE, "has a NUL character"),
    "container": (env(("A", ""), containerName="other"), AS_FILE, 'only container "main"'),
    "bytes": (env(("A", "a" * MIB)), AS_FILE, "over 1 MiB"),
}


@pytest.mark.parametrize(("asking", "fields", "words"), REFUSED.values(), ids=REFUSED)
def test_what_the_template_cannot_give_is_refused(asking, fields, words):
    with pytest.raises(Refusal, match=words):
        files.check(view(asking), view(template(**fields)))


@pytest.mark.parametrize("case", sorted(REFUSED.keys() - {"bytes"}))
def test_the_webhook_warns_of_it(case):
    asking, fields, words = REFUSED[case]

    assert words in str(lines(judge(asking, pool(), template(**fields)).warnings))


def test_sh_reads_any_value_back_unchanged(tmp_path):
    pieces = ["'", '"', "\\", "\n", "$(touch ran)", "`touch ran`", "$A", "-", " ", "é", "\x01", "!"]
    chance = random.Random(1)
    values = {f"V{n}": "".join(chance.choices(pieces, k=n % 9)) for n in range(200)}
    (tmp_path / "env").write_bytes(
        files.env_file(view(env(*values.items())), view(template(**AS_FILE)))
    )

    shown = subprocess.check_output(["sh", "-c", ". ./env; env -0"], cwd=tmp_path).decode()

    assert values.items() <= {tuple(pair.split("=", 1)) for pair in shown.split("\0")}
    assert not (tmp_path / "ran").exists()


def test_an_edit_after_binding_does_not_escape_the_policy():
    held = bound(claimSetup={"envAsFile": True})

    with pytest.raises(Refusal, match="not allowed by the template"):
        files.Contents(view(env(("A", ""))), held)


def test_an_edit_after_binding_is_held_to_the_size_limit():
    with pytest.raises(Refusal, match="has over 10000 values"):
        files.Contents(view(env(*((f"V{number}", "") for number in range(4000)))), bound())


def test_a_message_fits_in_the_status_whatever_the_claim_says():
    with pytest.raises(Refusal, match="choose another name") as caught:
        files.Contents(view(env(*[("é" * 300_000, "")] * 2)), bound())

    shown = Progress({}, "Update", Problem("Failure", caught.value.message * 100)).status
    assert len(shown["message"]) == 1024


def secret(owner_uid=None, data=b"t", **offers):
    owners = [owner_reference(stored(claim(), uid=owner_uid), controller=False)]
    given = {f"sandkeeper.io/for-{kind}": target for kind, target in offers.items()}
    metadata = {"annotations": given} | ({"ownerReferences": owners} if owner_uid else {})
    return {"metadata": metadata, "data": {"k": base64.b64encode(data).decode()}}


def delivered(found):
    # The claim was bound from "pool", and its author has pointed it at another since.
    contents = files.Contents(mine(pool="other", files=[FROM_SECRET]), bound())
    try:
        contents.add("s", found and View(found))
    except files.Unavailable as unavailable:
        return str(unavailable)
    return contents.files["token"]


@pytest.mark.parametrize(
    ("found", "offered"),
    [
        pytest.param(secret(claim="claim"), True, id="for-the-claim"),
        pytest.param(secret(pool="pool"), True, id="for-its-pool"),
        pytest.param(secret("claim-uid"), True, id="owned"),
        pytest.param(secret(), False, id="for-nobody"),
        pytest.param(secret(claim="claim-2"), False, id="for-another-claim"),
        pytest.param(secret(claim="*", pool=""), False, id="no-wildcards"),
        pytest.param(secret(pool="other"), False, id="for-the-pool-that-it-names-now"),
        pytest.param(secret("old", claim="claim", pool="pool"), False, id="owned-by-a-namesake"),
    ],
)
def test_a_secret_that_is_not_offered_looks_missing(found, offered):
    assert delivered(found) == (b"t" if offered else delivered(None))


def test_an_offered_secret_can_lack_the_key_or_be_too_large():
    assert 'Secret "s", which has no key "k"' in delivered(secret("claim-uid") | {"data": {}})
    with pytest.raises(Refusal, match="over 1 MiB"):
        delivered(secret("claim-uid", bytes(MIB + 1)))


@pytest.mark.parametrize(
    ("before", "after", "lacks"),
    [
        pytest.param(None, {}, True, id="added"),
        pytest.param({}, {"directory": "/other"}, True, id="moved"),
        pytest.param({}, {"container": "other"}, True, id="another-container"),
        pytest.param({}, {"container": "main", "directory": "/run/claim"}, False, id="spelt-out"),
        pytest.param({}, {"script": "true", "envAsFile": True}, False, id="new-script"),
        pytest.param({}, None, False, id="removed"),
    ],
)
def test_a_member_gets_the_templates_setup_only_if_its_pod_has_the_volume(before, after, lacks):
    waiting, edited = member(view(template(claimSetup=before))), view(template(claimSetup=after))

    kept = binding.bound(waiting, mine(), edited, NOW)["spec"].get("claimSetup")

    assert TemplateRevision(edited).lacks_setup(waiting) == lacks
    assert TemplateRevision(edited).is_outdated(waiting) == (lacks or after is None)
    assert kept == (before if lacks else after)


def test_the_pod_gets_a_memory_volume_in_one_container_and_no_forged_uid():
    forged = {"name": "b", "env": [{"name": "SANDKEEPER_POD_UID", "value": "x"}]}
    pod = {"spec": {"containers": [{"name": "a"}, forged]}}

    made = new_pod(view(stored(sandbox(podTemplate=pod, claimSetup={"container": "b"}), uid="1")))[
        "spec"
    ]

    first, second = made["containers"]
    assert first == {"name": "a"}
    assert second["volumeMounts"] == [{"name": setup.VOLUME, "mountPath": "/run/claim"}]
    assert [each.get("value") for each in second["env"]] == ["/run/claim", None]
    assert made["volumes"][0]["emptyDir"]["medium"] == "Memory"
    with pytest.raises(Refusal, match='no container or sidecar "c"'):
        new_pod(view(stored(sandbox(podTemplate=pod, claimSetup={"container": "c"}), uid="1")))


def pod(uid="pod-1", restarts=0):
    status = {"containerStatuses": [{"name": "main", "restartCount": restarts}]}
    return Pod({"metadata": {"uid": uid}, "status": status})


def edited(**fields):
    return mine(**fields).with_metadata(generation=2)


@pytest.mark.parametrize(
    ("asking", "now", "step"),
    [
        pytest.param(mine(), pod(), None, id="at-rest"),
        pytest.param(edited(ttl={"seconds": 5}), pod(), None, id="another-field"),
        pytest.param(edited(files=text("a")), pod(), "Update", id="files"),
        pytest.param(edited(env=[{"name": "A", "value": ""}]), pod(), "Update", id="env"),
        pytest.param(mine(annotations={keys.FILES_VERSION: "2"}), pod(), "Update", id="version"),
        pytest.param(mine(), pod(restarts=1), "Check", id="restart"),
        pytest.param(mine(), pod("pod-2"), "Setup", id="new-pod"),
    ],
)
def test_the_next_step(asking, now, step):
    record = rules.wanted_record(bound(), mine(), pod(), {})

    assert rules.next_step(record, rules.wanted_record(bound(), asking, now, record)) == step


@pytest.mark.parametrize(
    ("step", "set_up", "was_ready", "expected"),
    [
        pytest.param("Update", "pod-1", True, False, id="edited-in-use"),
        pytest.param("Update", "pod-1", False, True, id="edited-before-the-first-ready"),
        pytest.param("Update", "pod-0", True, True, id="edited-during-a-new-pods-setup"),
        pytest.param("Check", "pod-1", False, False, id="restarted-before-the-first-ready"),
    ],
)
def test_an_edit_before_ready_is_part_of_the_setup(step, set_up, was_ready, expected):
    asking = mine() | {"status": {"firstReadyTime": later(0)} if was_ready else {}}

    assert rules.is_part_of_setup(step, {"podUID": set_up}, asking, pod()) is expected


READY = Condition("Ready", "True", "DependenciesReady", "Pod is Ready")
FAILED, WAITING = Problem("Failure", "it exited"), Problem("Waiting", "waiting for it")


@pytest.mark.parametrize(
    ("ready", "step", "problem", "reason"),
    [
        pytest.param(READY, None, None, "DependenciesReady", id="done"),
        pytest.param(READY, "Setup", None, "DependenciesNotReady", id="under-way"),
        pytest.param(READY, "Check", None, "DependenciesNotReady", id="being-checked"),
        pytest.param(READY, "Setup", WAITING, "DependenciesNotReady", id="waiting"),
        pytest.param(READY, "Setup", FAILED, "SetupFailed", id="failed"),
        pytest.param(READY, "Update", FAILED, "DependenciesReady", id="an-update-never-counts"),
        pytest.param(not_ready("PodFailed", ""), "Setup", FAILED, "PodFailed", id="worse-wins"),
    ],
)
def test_ready_waits_for_the_setup(ready, step, problem, reason):
    assert rules.held_ready(ready, Progress({}, step, problem)).reason == reason


@pytest.mark.parametrize(
    ("failures", "wasted", "was_ready", "reason"),
    [
        pytest.param(4, 1, False, "SetupFailed", id="a-few-quick-failures"),
        pytest.param(5, 1, False, "InvalidConfiguration", id="many"),
        pytest.param(1, 60, False, "SetupFailed", id="one-timeout"),
        pytest.param(2, 120, False, "InvalidConfiguration", id="two-timeouts"),
        pytest.param(1, 120, False, "InvalidConfiguration", id="one-long-timeout"),
        pytest.param(50, 600, True, "SetupFailed", id="never-for-a-claim-that-was-in-use"),
    ],
)
def test_clients_are_told_to_give_up_on_a_first_setup(failures, wasted, was_ready, reason):
    progress = Progress({}, "Setup", FAILED, hopeless=rules.is_hopeless(failures, wasted))
    asking = mine() | {"status": {"firstReadyTime": later(0)} if was_ready else {}}
    of_sandbox = rules.held_ready(READY, progress)

    shown = setup.shown_on_claim(of_sandbox, asking)

    assert (of_sandbox.reason, shown.reason) == ("SetupFailed", reason)
    assert shown.message.endswith(": it exited")


def test_the_digest_of_stored_records_still_holds():
    asking = mine(files=[FROM_SECRET], env=[{"name": "A", "value": "1"}])

    assert rules.wanted_record(bound(), asking, pod(), {})["digest"] == "44d16ef13c27810f"


def test_only_the_pod_that_was_set_up_is_done():
    held = bound() | {"status": {"setup": {"podUID": "pod-1"}}}

    assert [setup.is_done(held, uid) for uid in ("pod-1", "pod-2", None)] == [True, False, False]
    assert not setup.is_done(bound(), None)
    assert setup.is_done(view(sandbox()), "pod-1")


@pytest.mark.parametrize(
    ("message", "was_ready", "actions"),
    [
        pytest.param("waiting for Secret", True, [("Pause", NOW + 40, True)], id="stuck"),
        pytest.param(None, True, [], id="the-script-is-at-work"),
        pytest.param("waiting for Secret", False, [], id="never-ready"),
    ],
)
def test_a_pod_that_cannot_be_set_up_is_paused_but_not_deleted(message, was_ready, actions):
    listed = [rule(100, pauseSandbox=True), rule(16, deleteSandbox=True)]
    held = bound(claimSetup={}, activityProbe={"http": {"port": 80}}, activityRules=listed)
    held = held | {"status": {"setup": {"podUID": "earlier", "message": message}}}
    asking = mine() | {"status": {"firstReadyTime": later(-900) if was_ready else None}}
    new = {"metadata": {"uid": "pod-1", "creationTimestamp": later(-60)}}
    home = {"metadata": {"name": "default"}}

    found = sandbox_timeline(DeadlineInputs(held, Pod(new), asking, View(home), [], 0), NOW)

    assert [(each.action, each.at, each.confirmed) for each in found.deadlines] == actions
    assert dig(found.status, "activity", "lastActivity") == (message and later(-60))


def test_retries_slow_down_to_a_limit():
    assert [rules.retry_delay(FAILED, n, 0) for n in (1, 2, 3, 10**6)] == [1, 2, 4, 300]
    assert [rules.retry_delay(WAITING, 0, s) for s in (0, 8, 10**6)] == [0.05, 2, 30]


def mounting(path, name="own"):
    return pod_template(container={"volumeMounts": [{"name": name, "mountPath": path}]})


BAD_TEMPLATES = {
    "container": ({"claimSetup": {"container": "x"}}, '"x" is not a container'),
    "relative": ({"claimSetup": {"directory": "run"}}, "write an absolute path"),
    "parent": ({"claimSetup": {"directory": "/run/../etc"}}, "write an absolute path"),
    "line-endings": ({"claimSetup": {"script": "#!/bin/sh\r\nid"}}, "Windows line endings"),
    "mount": ({"claimSetup": {}, "podTemplate": mounting("/run/claim/")}, "mounts another volume"),
    "volume": (
        {"claimSetup": {}, "podTemplate": pod_template(volumes=[{"name": setup.VOLUME}])},
        "the pod has one of that name",
    ),
}


@pytest.mark.parametrize(("fields", "words"), BAD_TEMPLATES.values(), ids=BAD_TEMPLATES)
def test_a_bad_setup_is_refused(fields, words):
    [fault] = lines(judge(template(**fields)).faults)

    assert words in fault


@pytest.mark.parametrize(
    ("script", "warns"),
    [
        ("\n#!/bin/bash\nid", True),
        ("  #!/bin/bash\nid", True),
        ("\ufeff#!/bin/bash\nid", True),
        ("# Clones it.\n\n#!/bin/bash\nid", True),
        ("#!/bin/bash\n#!/bin/sh", False),
        ("\nid", False),
        ("cat >run <<END\n#!/bin/bash\nEND", False),
    ],
)
def test_a_shebang_that_would_be_ignored_gets_a_warning(script, warns):
    said = lines(judge(template(claimSetup={"script": script})).warnings)

    assert ["so sh runs it" in line for line in said] == [True] * warns


DOUBTFUL = {
    "tilde": (claim(files=text("~/.ssh/id")), "not in a home directory"),
    "home": (claim(files=text("$HOME/.netrc")), "not in a home directory"),
    "space": (claim(files=text("id ")), "starts or ends with white space"),
    "decimal": (claim(files=[FROM_SECRET | {"mode": 400}]), "means 0620; write 0400, or 256"),
    "export": (env(("export A", "1")), '"export A" is the variable\'s whole name'),
    "plain": (claim(files=[*text("~a", "a b", "a/~/b"), FROM_SECRET | {"mode": 0o777}]), None),
    "dotted": (env(("my.app-name", "a b")), None),
}


@pytest.mark.parametrize(("asking", "words"), DOUBTFUL.values(), ids=DOUBTFUL)
def test_input_that_cannot_mean_what_it_seems_to_gets_a_warning(asking, words):
    said = lines(
        judge(asking, pool(), template(claimSetup={}, envVarsInjectionPolicy="Allowed")).warnings
    )

    assert [words in line for line in said] == [True] * bool(words)


OTHER_IMAGE = {"podTemplate": pod_template(image="other")}


@pytest.mark.parametrize("build", [template, sandbox])
@pytest.mark.parametrize(
    ("before", "after", "guarded"),
    [
        pytest.param({}, {"claimSetup": {}}, True, id="added-with-no-script"),
        pytest.param({"claimSetup": {}}, {"claimSetup": {"script": "id"}}, True, id="script"),
        pytest.param({"claimSetup": {}}, {"claimSetup": {}} | OTHER_IMAGE, True, id="image"),
        pytest.param({"claimSetup": {}}, {"claimSetup": {}, "service": True}, False, id="service"),
        pytest.param({"claimSetup": {}}, OTHER_IMAGE, False, id="removed"),
    ],
)
def test_deciding_what_setup_runs_or_where_needs_the_right_to_exec(build, before, after, guarded):
    faults = judge(build(**after), old=stored(build(**before)), may_exec=False).faults

    assert ["may not exec" in line for line in lines(faults)] == [True] * guarded
