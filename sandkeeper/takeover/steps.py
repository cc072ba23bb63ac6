"""The writes that replace the CRDs, in an order that loses no object.

Each step is safe to repeat, and yields lines that say what it did.
"""

import time
from collections.abc import Iterable, Iterator

from sandkeeper.kube.errors import ApiError
from sandkeeper.policies.kinds import View
from sandkeeper.policies.objects import Obj, annotations, labels, name
from sandkeeper.takeover import checks, old_version, owners
from sandkeeper.takeover.api import METADATA_ONLY, Api, resource_of, storage_version
from sandkeeper.takeover.left_behind import Plan
from sandkeeper.takeover.survey import survey

ESTABLISH_SECONDS = 120
CONFLICT_RETRIES = 5


class Refused(Exception):
    def __init__(self, findings: Iterable[checks.Finding]) -> None:
        super().__init__("\n".join([*map(str, findings), "No CRD was replaced."]))


def install(api: Api, plan: Plan) -> Iterator[str]:
    """Make the cluster's CRDs the chart's. None is replaced until all of them can be."""
    _refuse_blockers(survey(api, plan))
    yield from migrate(api)
    wanted = [
        old_version.listed_if_needed(api, api.crd(name(ours)), ours) for ours in checks.chart_crds()
    ]
    for ours in wanted:
        _write(api, ours, dry_run=True)
    for ours in wanted:
        yield f"{name(ours)}: {_write(api, ours)}"
    for ours in wanted:
        _wait_until_served(api, name(ours))


def migrate(api: Api) -> Iterator[str]:
    """Rewrite every record and owner reference that names an old version.

    Old records can be read only while agent-sandbox's conversion webhook still runs.
    """
    for ours in checks.chart_crds():
        if (live := api.crd(name(ours))) is None:
            continue
        if finding := checks.other_storage_version(live, ours):
            raise Refused([finding])
        if checks.old_versions(live):
            count = _rewrite_objects(api, live)
            api.forget_old_versions(live)
            yield f"{name(live)}: {count} stored as {storage_version(live)['name']}"
    if count := _renew_owners(api):
        yield f"owner references: {count} renewed"


def _rewrite_objects(api: Api, live: Obj) -> int:
    try:
        objects = list(api.each(resource_of(live), METADATA_ONLY))
        if objects:
            _refuse_blockers(checks.old_records(live))
        for obj in objects:
            # An empty patch stores an old record in the current version, and skips a current one.
            api.patch(resource_of(live), obj, [])
    except ApiError as error:
        if "conversion webhook" in str(error):
            raise Refused([checks.unreadable(live, error)]) from error
        raise
    return len(objects)


def _renew_owners(api: Api) -> int:
    outdated = list(owners.outdated(api))
    try:
        for resource, obj, operations in outdated:
            api.patch(resource, obj, operations)
    except ApiError as error:
        # The chart's hook may read pods and volumes, and not change them.
        if error.status == 403:
            raise Refused(checks.old_owners(len(outdated), blocks=True)) from error
        raise
    return len(outdated)


def _write(api: Api, ours: Obj, *, dry_run: bool = False, retries: int = CONFLICT_RETRIES) -> str:
    live = api.crd(name(ours))
    try:
        written = api.write_crd(_replacement(live, ours) if live else ours, dry_run=dry_run)
    except ApiError as error:
        # The API server writes a CRD's status by itself, most of all just after its creation.
        if error.status == 409 and retries:
            return _write(api, ours, dry_run=dry_run, retries=retries - 1)
        raise
    if live is None:
        return "created"
    return "unchanged" if written["spec"] == live["spec"] else "updated"


def _replacement(live: Obj, ours: Obj) -> Obj:
    """Return our CRD with the live one's metadata, ready to replace the live one.

    The spec is replaced whole, because an apply could not remove the conversion webhook that
    another manager set. Labels and annotations are kept, since some protect against pruning.
    """
    merged = {
        "labels": labels(live) | labels(ours),
        "annotations": annotations(live) | annotations(ours),
    }
    return ours | {"metadata": live["metadata"] | merged}


def _wait_until_served(api: Api, crd_name: str) -> None:
    deadline = time.monotonic() + ESTABLISH_SECONDS
    while not View(api.crd(crd_name) or {}).is_true("Established"):
        if time.monotonic() > deadline:
            raise ApiError(
                0, f"{crd_name} is not served; `kubectl describe crd {crd_name}` says why"
            )
        time.sleep(0.2)


def _refuse_blockers(findings: Iterable[checks.Finding]) -> None:
    if blockers := [finding for finding in findings if finding.blocks]:
        raise Refused(blockers)
