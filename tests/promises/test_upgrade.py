"""Today's operator starts on what a release stored, and serves what was written against it."""

import copy
from typing import NamedTuple

import pytest

from sandkeeper.policies import keys
from sandkeeper.policies.objects import dig, is_deleting, labels, name, uid
from sandkeeper.policies.schemas import KINDS
from sandkeeper.policies.times import format_time, parse_time
from tests.promises import live_offers, offers, stored
from tests.promises.comparing import losses
from tests.support import barrier, namespaces
from tests.support.kube import Kube

pytestmark = pytest.mark.xdist_group("promises")

# Where status shows a deadline. One that appears has moved too, from never.
DEADLINES = (
    ("expiryTime",),
    ("next", "time"),
    ("activity", "rules", "pauseSandbox", "eligibleAfter"),
    ("activity", "rules", "deleteSandbox", "eligibleAfter"),
)


class Upgrade(NamedTuple):
    """The objects, by `Kind/name`, at each step of an upgrade."""

    api: Kube
    before: dict  # as the release stored them
    opened: dict  # as today's CRDs serve them, before the controller starts
    after: dict  # once the controller has reconciled them all


@pytest.fixture(scope="module", params=offers.releases(), ids=lambda each: each.name)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def upgrade(release, cluster, _controller):
    before = stored.load(release / "objects.jsonl")
    (home,) = (name(obj) for obj in before.values() if obj["kind"] == "Namespace")
    api = Kube(cluster.kubeconfig).within(home)
    try:
        with _controller.stopped():
            stored.restore(cluster, before)
            # A PVC's status is not compared: Kubernetes calls a PVC Lost for a moment if it sees
            # the PVC before its volume.
            for obj in before.values():
                if obj["kind"] == "PersistentVolumeClaim":
                    del obj["status"]
            api.wait("ServiceAccount", "default")
            opened = stored.read(api)
        barrier.settle(api, _controller)
        yield Upgrade(api, before, opened, stored.read(api))
    finally:
        _controller.restore()
        namespaces.remove_all(api, "SandboxPolicy")
        namespaces.empty(api)


@pytest.fixture(scope="module")
def offered(upgrade, cluster):
    return live_offers.survey(offers.TODAY, cluster, upgrade.api)


def with_corrections(objects):
    """The objects as they should have been shown.

    895ce6a showed an idle deletion's time as if no pause came first. A pause restarts that clock,
    so the deletion itself has always happened later: the rule's idle time after the pause.
    """
    corrected = copy.deepcopy(objects)
    for obj in corrected.values():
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
    assert {obj["kind"] for obj in upgrade.before.values()} == stored.FOLDERS.keys()
    assert list(losses(upgrade.before, upgrade.opened)) == []


def test_no_deadline_moves(upgrade):
    def deadlines(objects):
        return {
            (key, *path): at
            for key in upgrade.before
            for path in DEADLINES
            if (at := dig(objects.get(key), "status", *path))
        }

    assert {found[1:] for found in deadlines(upgrade.before)} == set(DEADLINES)
    assert deadlines(upgrade.after) == deadlines(with_corrections(upgrade.before))


def test_no_pod_member_or_volume_is_replaced_added_or_deleted(upgrade):
    def identities(objects):
        kinds = (*KINDS, "Pod", "PersistentVolumeClaim")
        return {
            key: (uid(obj), is_deleting(obj))
            for key, obj in objects.items()
            if obj["kind"] in kinds
        }

    assert identities(upgrade.after) == identities(upgrade.before)


def test_the_controller_keeps_all_that_was_stored(upgrade):
    assert list(losses(with_corrections(upgrade.before), upgrade.after)) == []


def test_the_webhook_lets_each_stored_object_be_edited(upgrade):
    edit = {"metadata": {"annotations": {"edited": "yes"}}}

    for obj in (obj for obj in upgrade.before.values() if obj["kind"] in KINDS):
        edited = upgrade.api.patch(obj["kind"], name(obj), edit, dryRun="All")
        assert list(losses(obj["spec"], edited["spec"], name(obj))) == []


@pytest.mark.parametrize("pool", ["recreate", "plain"])
def test_a_stored_member_is_handed_out_with_its_pod(upgrade, pool):
    sandbox = upgrade.api.claim(f"from-{pool}", pool=pool)

    assert labels(sandbox)[keys.LAUNCH_TYPE] == "warm"
    pod = upgrade.api.get("Pod", name(sandbox))
    assert uid(pod) == dig(upgrade.before, f"Pod/{name(pod)}", "metadata", "uid")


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
