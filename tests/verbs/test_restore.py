"""restore, and what release says of it."""

import json
import shlex

from sandkeeper.policies.objects import dig, labels, uid
from tests.support.builders import claim, pod_template, pool, sandbox, steer, volume
from tests.support.objects import is_true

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

    api.wait("Pod", "claim", lambda it: '"claimName": "data-claim"' in json.dumps(it["spec"]))
    assert "readyTimeoutSeconds" not in api.get(CLAIM, "claim")["spec"]


def test_every_set_of_a_name_can_be_seen_and_chosen(api, admin):
    api.warm_pool(replicas=0, **KEEPS)
    lives = []
    for _ in range(2):
        lives.append((uid(api.claim("thesis")), volumes_of(api, "thesis")))
        api.delete(CLAIM, "thesis")
        api.wait_list(
            "PersistentVolumeClaim", lambda found: all("kept-until" in str(it) for it in found)
        )
    (first, files), (second, empty) = lives

    listed = admin.json("restore", "--list", "thesis")["sets"]
    table = admin("restore", "--list").stdout
    explained = admin("explain", "thesis", code=1).stderr
    newest = admin("restore", "thesis", "--name=newest").stdout
    chosen = admin("restore", "thesis", f"--set={first}").stdout

    assert [each["id"] for each in listed] == [second, first]
    assert first in table and listed[0]["until"] in table
    assert f"kept until {listed[0]['until']}. To get them back: sandkeeper restore" in explained
    assert f"Restored the set {second}" in newest and "Other sets are kept" in newest
    assert f"Restored the set {first}" in chosen and "Other sets" not in chosen
    assert (volumes_of(api, "newest"), volumes_of(api, "thesis")) == (empty, files)
    assert "in that set" in admin("restore", "thesis", "--set=x", "--name=x", code=1).stderr


def test_a_restore_starts_from_the_pool_that_has_replaced_its_own(api, admin):
    api.warm_pool(replicas=0, **KEEPS)
    admin("claim", "pool", "--name=thesis", "--label=student=ada", "-l", "course=ml")
    before = volumes_of(api, "thesis")
    admin("release", "thesis")
    api.delete("SandboxWarmPool", "pool")
    api.create(pool("pool-v2", replicas=0))

    assert "pool-v2" in admin("restore", "thesis", code=1).stderr
    assert "KEY=VALUE" in admin("restore", "thesis", "--pool=pool-v2", "-l", "a b", code=1).stderr
    admin("restore", "thesis", "--pool=pool-v2", "--label=course=nlp")

    assert volumes_of(api, "thesis") == before
    assert labels(api.get(CLAIM, "thesis")) == {"student": "ada", "course": "nlp"}
