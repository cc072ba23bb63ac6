"""claim, exec, pause and release, as a person uses them on a sandbox that really runs."""

import base64

import pytest

from tests.real.site import with_volume

pytestmark = pytest.mark.real

ODD = "-n 'a' \"b\"\n$(touch /data/ran) \\ é"
BINARY = bytes(range(256)) * 64


def test_a_warm_claim_brings_its_inputs_and_exec_finds_them_again_after_a_pause(site, tmp_path):
    site.first_install(4)
    api = site.namespace("verbs")
    setup = {"claimSetup": {"envAsFile": True}, "envVarsInjectionPolicy": "Allowed"}
    api.warm_pool(replicas=1, **setup, **with_volume())
    token = {"metadata": {"name": "github"}, "stringData": {"token": "hunter2"}}
    api.create({"apiVersion": "v1", "kind": "Secret", **token})
    (tmp_path / "local").write_bytes(BINARY)

    def sandkeeper(*words, **options):
        return site.sandkeeper("-n", api.namespace, *words, **options)

    inputs = [f"--file=-it's\nodd={tmp_path / 'local'}", "--secret=github", f"--env=ODD={ODD}"]
    assert ", warm" in sandkeeper("claim", "pool", "--name=mine", *inputs).stdout
    script = 'cat >/data/note; printf %s "$1"; exit 3'
    first = sandkeeper(
        *("exec", "mine", "-i", "--", "sh", "-c", script, "-n=3", ODD), stdin="kept", check=False
    )
    assert (first.returncode, first.stdout) == (3, ODD)

    sandkeeper("pause", "mine")
    assert not api.find("Pod", api.sandbox_of("mine")["metadata"]["name"])
    script = 'cat /run/claim/token /data/*; printf %s "$ODD"; echo @; base64 /run/claim/-it*'
    words, _, encoded = sandkeeper("exec", "mine", "--", "sh", "-c", script).stdout.partition("@")

    assert words == f"hunter2kept{ODD}"
    assert base64.b64decode(encoded) == BINARY
    api.delete("SandboxWarmPool", "pool")
    sandkeeper("release", "mine")
    assert api.list("SandboxClaim") == []
