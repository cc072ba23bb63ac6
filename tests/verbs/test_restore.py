"""restore, and what release says of it."""

import shlex

from sandkeeper.policies import keys
from sandkeeper.policies.objects import dig, is_true, labels, uid
from tests.support.builders import claim, pod_template, sandbox, steer, volume

KEEPS = {"volumeClaimTemplates": [volume()], "keepVolumesSeconds": 7 * 86400}
CLAIM = "SandboxClaim"


def volumes_of(api, called):
    mounted = api.get("Pod", api.get(CLAIM, called)["status"]["sandbox"]["name"])["spec"]["volumes"]
    names = filter(None, (dig(each, "persistentVolumeClaim", "claimName") for each in mounted))
    return [uid(api.get("PersistentVolumeClaim", each)) for each in names]


def test_the_command_that_release_prints_gets_the_volumes_back_at_once(api, admin):
    api.warm_pool(replicas=1, **KEEPS)
    api.claim("thesis")
    before = volumes_of(api, "thesis")

    assert "exists, and its state is Ready" in admin("restore", "thesis", code=1).stderr
    assert "may be in use" in admin("restore", "thesis", "--name=copy", code=1).stderr
    assert not api.find(CLAIM, "copy")
    kept, _, command = admin("release", "thesis").stdout.partition(": sandkeeper ")
    shown = admin(*shlex.split(command), "--ttl=1h").stdout

    assert "Its volumes are kept for 7d" in kept
    assert shown.startswith("sandboxclaim/thesis is Ready: Sandbox thesis, cold")
    assert volumes_of(api, "thesis") == before != []
    assert api.get(CLAIM, "thesis")["spec"]["ttl"]["seconds"] == 3600


def test_restore_says_what_it_lacks(api, admin, student, tenant):
    api.warm_pool(replicas=0)
    api.create(sandbox("bare", **KEEPS))
    api.create(claim("over", lifecycle={"shutdownTime": "2020-01-01T00:00:00Z"}))
    api.wait_ready("Sandbox", "bare")
    api.wait_reason(CLAIM, "over", "ClaimExpired")
    restorer = tenant(["get", "create", "restore"], ["sandboxclaims"])

    assert "--pool POOL" in admin("release", "sandbox/bare").stdout
    assert 'no volumes are kept for "absent"' in admin("restore", "absent", code=1).stderr
    assert "`sandkeeper release over` frees" in admin("restore", "over", code=1).stderr
    assert "came from no pool" in admin("restore", "bare", code=1).stderr
    assert "name the pool with --pool" in restorer("restore", "bare", code=1).stderr
    assert "the verb restore" in student("restore", "bare", "--pool=pool", code=1).stderr
    assert is_true(restorer.json("restore", "sandbox/bare", "--pool=pool", "--name=new"), "Ready")


def test_a_restore_that_is_slow_to_start_keeps_its_claim(api, admin):
    api.warm_pool(replicas=0, **KEEPS)
    api.claim()
    slow = {"spec": {"podTemplate": pod_template(annotations=steer("NotReady"))}}
    api.patch("SandboxTemplate", "template", slow)
    admin("release", "claim")

    assert "The claim stays" in admin("restore", "claim", "--timeout=1", code=1).stderr

    holder = uid(api.sandbox_of("claim"))
    api.wait("PersistentVolumeClaim", "data-claim", lambda it: labels(it)[keys.KEPT_FOR] == holder)
    assert "readyTimeoutSeconds" not in api.get(CLAIM, "claim")["spec"]
