"""Every check that comes before the CRDs are replaced."""

from datetime import UTC, datetime

from sandkeeper.kube.errors import ApiError
from sandkeeper.policies.objects import name
from sandkeeper.takeover import checks, left_behind, owners
from sandkeeper.takeover.api import Api
from sandkeeper.takeover.checks import Finding


def survey(api: Api, plan: left_behind.Plan) -> list[Finding]:
    now = datetime.now(UTC)
    leases = checks.leases(api, plan.instance)
    findings = list(checks.other_controllers(leases, plan.lease_namespace, now=now))
    unreadable = False
    for ours in checks.chart_crds():
        if live := api.crd(name(ours)):
            stored = list(checks.object_findings(api, live, ours))
            unreadable = unreadable or any(finding.blocks for finding in stored)
            findings += [*stored, *checks.prune_risks(live)]
    if not unreadable:
        findings += checks.old_owners(sum(1 for _ in owners.outdated(api)))
    try:
        findings += left_behind.findings(api, plan)
    except ApiError as error:
        if error.status != 403:
            raise
        problem = f"they were not compared with agent-sandbox's ({error})"
        fix = "run `sandkeeper crds --check` as a cluster administrator"
        findings.append(Finding("settings", problem, fix, blocks=plan.label_domains is not None))
    return findings
