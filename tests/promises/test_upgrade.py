"""Today's operator starts on what a release stored, and serves what was written against it."""

import copy
import json
import time
from typing import NamedTuple
from urllib.parse import urlsplit

import pytest

from sandkeeper.policies import keys
from sandkeeper.policies.objects import annotations, dig, labels, name, uid
from sandkeeper.policies.schemas import KINDS
from sandkeeper.policies.times import format_time, parse_time
from tests.gateway.support import DOMAIN, Server, bearer, running_gateway, to
from tests.promises import live_offers, offers, stored, work_scene
from tests.promises.comparing import losses
from tests.promises.work_scene import QUEUE, mounted
from tests.support import barrier, namespaces
from tests.support.audit import Audit
from tests.support.builders import claim
from tests.support.kube import Kube
from tests.support.objects import is_deleting, is_true, owner

pytestmark = pytest.mark.xdist_group("promises")

# Where status shows a deadline. One that appears has moved too, from never.
DEADLINES = (
    ("expiryTime",),
    ("next", "time"),
    ("activity", "rules", "pauseSandbox", "eligibleAfter"),
    ("activity", "rules", "deleteSandbox", "eligibleAfter"),
)
PVC = "PersistentVolumeClaim"


class Upgrade(NamedTuple):
    """The objects, by `Kind/name`, at each step of an upgrade."""

    api: Kube
    before: dict  # as the release stored them
    opened: dict  # as today's CRDs serve them, before the controller starts
    after: dict  # once the controller has reconciled them all
    audit: Audit


@pytest.fixture(scope="module", params=offers.releases(), ids=lambda each: each.name)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def upgrade(release, cluster, _controller):
    before = stored.load(release / "objects.jsonl")
    (home,) = (name(obj) for obj in before.values() if obj["kind"] == "Namespace")
    api = Kube(cluster.kubeconfig).within(home)
    audit = Audit(cluster.layout.audit_log, api)
    try:
        with _controller.stopped():
            stored.restore(cluster, before)
            # A PVC's status is not compared: Kubernetes calls a PVC Lost for a moment if it sees
            # the PVC before its volume.
            for obj in before.values():
                if obj["kind"] == PVC:
                    del obj["status"]
            api.wait("ServiceAccount", "default")
            opened = stored.read(api)
        barrier.settle(api, _controller)
        yield Upgrade(api, before, opened, stored.read(api), audit)
    finally:
        _controller.restore()
        namespaces.remove_all(api, "SandboxPolicy")
        namespaces.empty(api)


@pytest.fixture(scope="module")
def gateway(cluster):
    with running_gateway(cluster, "gateway", "--auth=token", f"--domain={DOMAIN}") as running:
        yield running


@pytest.fixture(scope="module")
def offered(release, upgrade, cluster, gateway):
    commands = {line.partition(": ")[0] for line in offers.promised(release, "json")}
    return live_offers.survey(offers.TODAY, cluster, upgrade.api, sorted(commands))


@pytest.fixture(scope="module")
def known(release):
    """What users knew of `work_scene`. Its tests change that scene, so they follow the survey."""
    if not (release / "known.json").exists():
        pytest.skip("this release had no kept volumes, files, queues or gateway")
    return json.loads((release / "known.json").read_text())


def without_bookkeeping(objects):
    """The objects, less the marks on kept volumes that the manual does not show to users.

    Those may be migrated. The tests of restores show that they still mean the same.
    """
    shown = {"sandkeeper.io/kept-name", "sandkeeper.io/kept-until"}
    seen = copy.deepcopy(objects)
    for obj in seen.values():
        if obj["kind"] == PVC and "sandkeeper.io/kept-name" in annotations(obj):
            obj["metadata"]["labels"] = dict.fromkeys(labels(obj).keys() & {keys.KEPT_FOR}, "")
        for key in annotations(obj).keys() - shown:
            if key.startswith(("sandkeeper.io/kept-", "sandkeeper.io/volumes")):
                del obj["metadata"]["annotations"][key]
    return seen


def without_members(objects, upgrade):
    """An upgrade may replace unclaimed members, with what they own and their pools' counts."""
    every = *upgrade.before.values(), *upgrade.after.values()
    members = {uid(obj) for obj in every if owner(obj, "SandboxWarmPool")}
    members |= {uid(obj) for obj in every if dig(owner(obj), "uid") in members}
    return {
        key: obj | {"status": {}} if obj["kind"] == "SandboxWarmPool" else obj
        for key, obj in objects.items()
        if members.isdisjoint([uid(obj), dig(obj, "spec", "claimRef", "uid")])
    }


def with_corrections(release, objects):
    """The objects as they should have been shown.

    895ce6a showed an idle deletion's time as if no pause came first. A pause restarts that clock,
    so the deletion itself has always happened later: the rule's idle time after the pause.
    """
    corrected = copy.deepcopy(objects)
    for obj in corrected.values() if release.name == "895ce6a" else ():
        rules = dig(obj, "status", "activity", "rules", default={})
        if rules.keys() == {"pauseSandbox", "deleteSandbox"}:
            called = dig(obj, "status", "sandbox", "name", default=name(obj))
            clock = objects[f"Sandbox/{called}"]["status"]["activity"]
            pause, delete = (
                parse_time(rules[key]["eligibleAfter"]) for key in ("pauseSandbox", "deleteSandbox")
            )
            idle_seconds = delete - parse_time(clock["lastActivity"])
            rules["deleteSandbox"]["eligibleAfter"] = format_time(pause + idle_seconds)
    return corrected


def test_the_stored_objects_open_whole(upgrade):
    assert {obj["kind"] for obj in upgrade.before.values()} | {"Secret"} == stored.FOLDERS.keys()
    assert list(losses(upgrade.before, upgrade.opened)) == []


def test_no_deadline_moves(release, upgrade):
    def deadlines(objects):
        return {
            (key, *path): at
            for key in upgrade.before
            for path in DEADLINES
            if (at := dig(objects.get(key), "status", *path))
        }

    def kept_until(objects):
        return {key: annotations(objects.get(key)).get(keys.KEPT_UNTIL) for key in upgrade.before}

    assert {found[1:] for found in deadlines(upgrade.before)} == set(DEADLINES)
    assert deadlines(upgrade.after) == deadlines(with_corrections(release, upgrade.before))
    assert kept_until(upgrade.after) == kept_until(upgrade.before)


def test_no_pod_or_volume_in_use_is_replaced_added_or_deleted(upgrade):
    def identities(objects):
        kinds = (*KINDS, "Pod", PVC)
        return {
            key: (uid(obj), is_deleting(obj))
            for key, obj in without_members(objects, upgrade).items()
            if obj["kind"] in kinds
        }

    assert identities(upgrade.after) == identities(upgrade.before)


def test_the_controller_keeps_all_that_was_stored(release, upgrade):
    before = without_bookkeeping(with_corrections(release, upgrade.before))
    before = without_members(before, upgrade)

    assert list(losses(before, without_bookkeeping(upgrade.after))) == []


def test_the_webhook_lets_each_stored_object_be_edited(upgrade):
    edit = {"metadata": {"annotations": {"edited": "yes"}}}

    stored_and_kept = (obj for key, obj in upgrade.before.items() if key in upgrade.after)
    for obj in (obj for obj in stored_and_kept if obj["kind"] in KINDS):
        edited = upgrade.api.patch(obj["kind"], name(obj), edit, dryRun="All")
        assert list(losses(obj["spec"], edited["spec"], name(obj))) == []


def test_a_stored_pool_hands_out_a_member_with_its_pod(upgrade):
    sandbox = upgrade.api.claim("from-plain", pool="plain")

    assert labels(sandbox)[keys.LAUNCH_TYPE] == "warm"
    pod = upgrade.api.get("Pod", name(sandbox))
    assert uid(pod) == dig(upgrade.after, f"Pod/{name(pod)}", "metadata", "uid")


def test_its_manifests_are_accepted_and_nothing_is_dropped(release, upgrade):
    manifests = offers.documents((release / "manifests.yaml").read_text())

    assert {obj["kind"] for obj in manifests} == KINDS.keys()
    for obj in manifests:
        obj["metadata"].pop("namespace", None)
        accepted = upgrade.api.create(obj, dryRun="All", fieldValidation="Strict")
        assert list(losses(obj, accepted, name(accepted))) == []


@pytest.mark.parametrize("section", live_offers.SECTIONS)
def test_everything_that_it_served_is_still_served(release, offered, section):
    promised = offers.promised(release, section)

    assert promised
    assert sorted(promised - offered[section]) == []


def restored(api, wanted, called=None):
    """Restore a name, and return what the new claim has mounted."""
    return mounted(api, api.claim(called or wanted, pool="keeping", restoreFrom=wanted))


@pytest.mark.parametrize("wanted", ["ended", "pinned", "bare", "latecomer"])
def test_what_was_kept_is_restored_by_name_into_the_same_volumes(upgrade, known, wanted):
    assert [restored(upgrade.api, wanted)] == known["volumes"][wanted]


def test_two_sets_of_one_name_are_restored_newest_first(upgrade, known, cluster):
    api = upgrade.api

    offers.TODAY.aimed_at(cluster, api)("restore", "twice")
    older = restored(api, "twice", "older")

    assert [mounted(api, api.sandbox_of("twice")), older] == known["volumes"]["twice"]


def test_the_volumes_of_a_stored_claim_are_kept_when_it_ends(upgrade, known):
    api, names = upgrade.api, ("working", "resting", "second-life")
    volumes, released = {each: known["volumes"][each][0] for each in names}, time.time()

    for each in names:
        api.delete("SandboxClaim", each)

    for pvc in (pvc for each in names for pvc in work_scene.wait_clock(api, volumes[each])):
        start = parse_time(annotations(pvc)[keys.KEPT_UNTIL]) - work_scene.KEEP_SECONDS
        assert released - 1 <= start <= time.time() + 2
    assert {each: restored(api, each) for each in names} == volumes


@pytest.mark.parametrize("wanted", ["taken-out", "first-life", "placed"])
def test_volumes_that_somebody_else_has_are_not_restored(upgrade, known, wanted):
    api = upgrade.api

    api.create(claim(f"wants-{wanted}", pool="keeping", restoreFrom=wanted))

    api.wait_reason("SandboxClaim", f"wants-{wanted}", "InvalidConfiguration")


def test_no_setup_runs_again(upgrade, known, offered):
    execs = upgrade.audit.entries(resource="pods/exec", namespace=upgrade.api.namespace)

    for each in ("prepared", "refreshed"):
        assert is_true(upgrade.api.get("SandboxClaim", each), "Ready")
    # The survey's setup shows that one would be seen here.
    assert {entry.name for entry in execs} == {name(upgrade.api.sandbox_of("set-up"))}


def test_the_queue_is_served_in_its_order(upgrade, known):
    api, had = upgrade.api, {}

    for leaving, called in zip(("placed", *QUEUE), QUEUE, strict=False):
        api.delete("SandboxClaim", leaving)
        api.wait_ready("SandboxClaim", called)
        had[called] = mounted(api, api.sandbox_of(called))

    assert had[QUEUE[1]] == known["volumes"]["awaited"][0]


def test_its_link_and_its_token_still_open_the_sandbox(upgrade, known, gateway):
    api, link = upgrade.api, urlsplit(known["link"])
    with Server() as server:
        # The recorded address could be that of another test's server.
        api.set_status("Pod", "linked", {"podIP": server.ip, "podIPs": [{"ip": server.ip}]})
        traded = gateway.ask({"Host": link.netloc}, f"{link.path}?{link.query}")
        cookie = {"Host": link.netloc, "Cookie": traded.headers["Set-Cookie"].partition(";")[0]}
        token = to(api, "linked") | bearer(link.query.partition("=")[2])

        assert [gateway.ask(each).json["ip"] for each in (cookie, token)] == [server.ip] * 2
