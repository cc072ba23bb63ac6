"""Which container a probe means, and which token that container was given."""

import base64

import pytest

from sandkeeper.policies.activity import containers, tokens
from sandkeeper.policies.activity.replies import ProbeError
from sandkeeper.policies.kinds import Pod, Sandbox, View
from sandkeeper.policies.times import format_time

CREATED, STARTED = 100, 200
SANDBOX = Sandbox(
    {"spec": {"podTemplate": {"spec": {"containers": [{"name": "main"}, {"name": "logs"}]}}}}
)
IMPORTED = [{"secretRef": {"name": "jupyter"}}]


def pod(*listed, restarts=0):
    state = {"running": {"startedAt": format_time(STARTED)}}
    return Pod(
        {
            "metadata": {"name": "ada", "creationTimestamp": format_time(CREATED)},
            "spec": {"containers": list(listed)},
            "status": {
                "containerStatuses": [{"name": "main", "restartCount": restarts, "state": state}]
            },
        }
    )


def secret(written=50, created=50, part="f:data", other_key_written=999):
    edits = [(written, "T"), (other_key_written, "OTHER")]
    return {
        "metadata": {
            "creationTimestamp": format_time(created),
            "managedFields": [
                {"time": format_time(at), "fieldsV1": {part: {f"f:{key}": {}}}} for at, key in edits
            ],
        },
        "data": {"T": base64.b64encode(b"se$$cret\n").decode()},
    }


def from_secret(name="T", secret_name="jupyter", **ref):
    return {"name": name, "valueFrom": {"secretKeyRef": {"name": secret_name, "key": "T", **ref}}}


def from_field(name, path):
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}


def literal(value, name="T"):
    return {"name": name, "value": value}


def token(env=(), sources=(), stored=None):
    main, known = {"name": "main", "env": list(env), "envFrom": list(sources)}, {}
    while True:
        try:
            return tokens.find(SANDBOX, pod(main), "T", known)
        except tokens.SecretNeeded as needed:
            known[needed.name] = View(stored or secret()) if needed.name == "jupyter" else None


@pytest.mark.parametrize(
    ("names", "chosen"),
    [
        (["istio-proxy", "main", "logs"], "main"),
        (["logs", "main"], "main"),
        (["istio-proxy", "logs"], "logs"),
        (["renamed"], "renamed"),
    ],
)
def test_a_script_runs_in_the_templates_first_container(names, chosen):
    assert containers.default_container(SANDBOX, pod(*({"name": n} for n in names))) == chosen


def test_a_script_runs_in_no_container_that_was_only_guessed():
    with pytest.raises(ProbeError, match=r"set podExec\.container"):
        containers.default_container(SANDBOX, pod({"name": "istio-proxy"}, {"name": "renamed"}))


def test_a_proxy_does_not_shadow_the_workloads_port_or_token():
    meshed = pod(
        *(
            {"name": name, "ports": [{"name": "http", "containerPort": n}], "env": [literal(name)]}
            for name, n in (("proxy", 15090), ("main", 8888))
        )
    )

    assert containers.named_port(SANDBOX, meshed, "http") == 8888
    assert tokens.find(SANDBOX, meshed, "T", {}).value == "main"


@pytest.mark.parametrize(
    ("env", "sources", "value"),
    [
        ([literal("a"), literal("b")], IMPORTED, "b"),
        ([literal("a", "A"), literal("<$(A)$(A)>")], [], "<aa>"),
        ([literal("a", "A"), literal("$$(A) $$$(A) $$ $ $A")], [], "$(A) $a $ $ $A"),
        ([literal("$(A) $() $(A $$"), literal("later", "A")], [], "$(A) $() $(A $"),
        ([literal("a", "A"), literal("$$(A)", "B"), literal("$(B)")], [], "$(A)"),
        ([literal("a"), literal("$(T)b")], [], "ab"),
        ([from_secret("A"), literal("$(A)")], [], "se$$cret"),
        ([from_field("A", "metadata.name"), literal("$(A)")], [], "ada"),
        ([literal("$(X_T)")], [IMPORTED[0] | {"prefix": "X_"}], "se$$cret"),
        ([literal("a"), from_secret(secret_name="absent", optional=True)], [], "a"),
        ([], [*IMPORTED, {"secretRef": {"name": "absent"}}], "se$$cret"),
    ],
)
def test_a_token_is_worked_out_as_the_kubelet_does(env, sources, value):
    assert token(env, sources).value == value


@pytest.mark.parametrize(
    ("env", "sources", "message"),
    [
        ([], [], "no container has T"),
        ([from_secret(secret_name="absent")], IMPORTED, "is gone"),
        ([{"name": "T", "valueFrom": {"configMapKeyRef": {}}}], IMPORTED, "cannot read"),
        ([from_field("A", "metadata.labels['a']"), literal("$(A)")], [], "cannot read"),
        ([literal("$(A)")], [{"configMapRef": {"name": "settings"}}], "cannot read"),
        ([literal("a\r\nHost: b")], [], "no HTTP header"),
        ([literal("a"), *[literal("$(T)$(T)")] * 1000], [], "over 32 references"),
        ([literal("$(" * 5000)], [], "over 8192 characters"),
        ([], [{"secretRef": {"name": f"s{n}"}} for n in range(1000)], "none of 32 Secrets"),
    ],
)
def test_a_token_that_cannot_be_known_is_an_error(env, sources, message):
    with pytest.raises(ProbeError, match=message):
        token(env, sources)


@pytest.mark.parametrize(
    ("stored", "trusted"),
    [
        pytest.param(secret(STARTED - 1), True, id="written-before-the-start"),
        pytest.param(secret(STARTED, STARTED), True, id="created-in-the-same-second"),
        pytest.param(secret(STARTED), False, id="rotated-in-the-same-second"),
        pytest.param(secret(STARTED + 1), False, id="rotated"),
        pytest.param(secret(STARTED + 1, part="f:stringData"), False, id="applied"),
        pytest.param(secret(STARTED + 1, STARTED + 1), False, id="made-anew"),
        pytest.param(secret(part="f:other"), False, id="no-record-of-writes"),
    ],
)
@pytest.mark.parametrize("given", [([from_secret()], []), ([], IMPORTED)], ids=["env", "envFrom"])
def test_only_a_secret_from_before_the_containers_start_is_trusted(given, stored, trusted):
    if trusted:
        assert token(*given, stored).value == "se$$cret"
    else:
        with pytest.raises(ProbeError, match='Secret "jupyter" may have changed'):
            token(*given, stored)


def test_a_token_is_kept_until_its_container_restarts():
    kept = token([from_secret()])

    assert kept.is_current(pod(), "T")
    assert not kept.is_current(pod(restarts=1), "T")
    assert not kept.is_current(pod(), "ANOTHER")
