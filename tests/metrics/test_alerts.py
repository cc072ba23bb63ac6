"""Each alert fires, and stays quiet, on series that promtool plays at a sample a minute."""

import pytest
import yaml

from tests.metrics.prometheus import ALERTS, RULES, promtool
from tests.support.tools import Tool

pytestmark = pytest.mark.xdist_group("alerts")

LEADER, STANDBY = (f'sandkeeper_leader{{instance="{each}"}}' for each in "ab")
WEBHOOK, OTHER_WEBHOOK = (f'up{{job="sandkeeper-webhook",instance="{each}"}}' for each in "ab")
ERRORS, REFUSALS = (
    f'sandkeeper_webhook_reviews_total{{result="{each}"}}' for each in ("error", "refused")
)
EXPIRY = "sandkeeper_webhook_certificate_expiry_timestamp_seconds"
SKEW = 'sandkeeper_clock_skew_seconds{instance="a"}'
UNSYNCED = "sandkeeper_unsynced_seconds"
PENDING = "sandkeeper_work_pending"
NAMESPACE, POOL = {"namespace": "ml"}, {"namespace": "ml", "pool": "gpu"}
IN_POOL = 'namespace="ml",pool="gpu"'
NO_NODE, NO_QUOTA = (
    f'sandkeeper_pool_degraded{{{IN_POOL},reason="{each}"}}'
    for each in ("Unschedulable", "QuotaExceeded")
)
WARM = f'sandkeeper_claims_total{{{IN_POOL},launch_type="warm"}}'
EMPTY, ENV = (
    f'sandkeeper_claims_total{{{IN_POOL},launch_type="cold",reason="{each}"}}'
    for each in ("PoolEmpty", "Env")
)
SIZE = f'sandkeeper_pool_members{{{IN_POOL},state="desired"}}'
WAIT = 'sandkeeper_claim_longest_wait_seconds{namespace="ml"}'
FAILING = 'sandkeeper_probes_failing{namespace="ml"}'
QUIET, FIRES = None, {}

# The alert, the case, its series, and the alert's labels at minute 60.
CASES = [
    ("NoLeader", "only-standbys", {LEADER: "0x60", STANDBY: "0x60"}, FIRES),
    ("NoLeader", "no-replica", {LEADER: "1x40"}, FIRES),
    ("NoLeader", "a-failover", {LEADER: "1x58 0 0", STANDBY: "0x59 1"}, QUIET),
    ("SeveralLeaders", "two", {LEADER: "1x60", STANDBY: "1x60"}, FIRES),
    ("SeveralLeaders", "one-lost-target", {LEADER: "1x55", STANDBY: "0x55 1x5"}, QUIET),
    ("NotSynced", "five-minutes", {UNSYNCED: "0x54 0+60x5"}, FIRES),
    ("NotSynced", "an-api-restart", {UNSYNCED: "0x57 30 90 0"}, QUIET),
    ("WebhookDown", "both", {WEBHOOK: "0x60", OTHER_WEBHOOK: "1x40"}, FIRES),
    ("WebhookDown", "one-of-two", {WEBHOOK: "0x60", OTHER_WEBHOOK: "1x60"}, QUIET),
    ("WebhookErrors", "the-first", {ERRORS: "0x54 1x5"}, FIRES),
    ("WebhookErrors", "long-ago", {ERRORS: "0x10 1x50", REFUSALS: "0+9x60"}, QUIET),
    ("CertificateExpiring", "in-six-days", {EXPIRY: f"{6 * 86400}x60"}, FIRES),
    ("CertificateExpiring", "after-a-start", {EXPIRY: f"0x2 {8 * 86400}x57"}, QUIET),
    ("ClockSkew", "behind", {SKEW: "-45+0x60", LEADER: "1x60"}, FIRES),
    ("ClockSkew", "small", {SKEW: "2x60", LEADER: "1x60"}, QUIET),
    ("ClockSkew", "on-a-former-leader", {SKEW: "45x60", LEADER: "0x60", STANDBY: "1x60"}, QUIET),
    ("Backlog", "lasting", {PENDING: "900x60"}, FIRES),
    ("Backlog", "a-burst", {PENDING: "0x55 3000x4"}, QUIET),
    ("PoolDegraded", "reason-changes", {NO_NODE: "1x54 stale", NO_QUOTA: "_x55 1x5"}, POOL),
    ("PoolDegraded", "while-a-node-boots", {NO_NODE: "_x55 1x5"}, QUIET),
    ("MostlyCold", "empty", {EMPTY: "0+2x60", WARM: "0+1x60", SIZE: "5x60"}, POOL),
    ("MostlyCold", "never-warm", {EMPTY: "0+2x60", WARM: "0x60", SIZE: "5x60"}, POOL),
    ("MostlyCold", "mostly-warm", {EMPTY: "0+2x60", WARM: "0+3x60", SIZE: "5x60"}, QUIET),
    ("MostlyCold", "few-claims", {EMPTY: "0+0.2x60", WARM: "0x60", SIZE: "5x60"}, QUIET),
    ("MostlyCold", "size-0", {EMPTY: "0+2x60", WARM: "0x60", SIZE: "0x60"}, QUIET),
    ("MostlyCold", "env", {ENV: "0+9x60", EMPTY: "0x60", WARM: "0x60", SIZE: "5x60"}, QUIET),
    ("ClaimStuck", "16-minutes", {WAIT: "0x43 0+60x16"}, NAMESPACE),
    ("ClaimStuck", "12-minutes", {WAIT: "0x47 0+60x12"}, QUIET),
    ("ProbesFailing", "wrong-tokens", {FAILING: "30x60"}, NAMESPACE),
    ("ProbesFailing", "a-restart", {FAILING: "0x50 1x9"}, QUIET),
]


@pytest.fixture(scope="module")
def tool(tmp_path_factory):
    return Tool(promtool(tmp_path_factory.mktemp("promtool")))


@pytest.mark.parametrize(
    ("alert", "series", "labels"),
    [pytest.param(f"Sandkeeper{a}", s, at, id=f"{a}-{case}") for a, case, s, at in CASES],
)
def test_an_alert_fires_only_when_it_should(tool, tmp_path, alert, series, labels):
    rule, expected = RULES[alert], []
    if labels is not QUIET:
        expected = [{"exp_labels": labels | rule["labels"], "exp_annotations": rule["annotations"]}]
    test = {
        "interval": "1m",
        "input_series": [{"series": each, "values": values} for each, values in series.items()],
        "alert_rule_test": [{"eval_time": "60m", "alertname": alert, "exp_alerts": expected}],
    }
    (tmp_path / "t.yaml").write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": [test]}))

    assert "SUCCESS" in tool("test", "rules", tmp_path / "t.yaml").stdout


def test_every_alert_has_a_case_on_each_side():
    sides = {(f"Sandkeeper{alert}", labels is QUIET) for alert, _, _, labels in CASES}

    assert sides == {(alert, quiet) for alert in RULES for quiet in (True, False)}
