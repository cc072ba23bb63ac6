"""podExec probes, pause and resume, in containers that are not root and have a read-only root."""

import pytest

from sandkeeper.policies.objects import annotations, dig, uid
from sandkeeper.policies.times import parse_time
from tests.real.site import with_volume
from tests.support import builders
from tests.support.objects import is_true

pytestmark = pytest.mark.real

PAUSE_WHEN_IDLE = [{"config": {"secondsSinceActive": 16}, "effect": {"pauseSandbox": True}}]


def writes(output):
    return f"#!/bin/sh\necho '{output}' >\"$OUTPUT_JSON_PATH\"\n"


SAYS_IDLE = writes('{"has_activity": false}')
IDLE = {
    "not-active": SAYS_IDLE,
    "old-time": writes('{"last_activity": "2020-01-01T00:00:00Z"}'),
}
ACTIVE = {
    "active-wins": writes('{"has_activity": true, "last_activity": "2020-01-01T00:00:00Z"}'),
    "recent-time": '#!/bin/sh\ndate -u \'+{"last_activity": "%FT%TZ"}\' >"$OUTPUT_JSON_PATH"\n',
    "empty-file": '#!/bin/sh\n: >"$OUTPUT_JSON_PATH"\n',
    # Only the file counts, whatever the script prints.
    "no-file": "#!/bin/sh\necho '{\"has_activity\": false}'\n",
}
FAILING = {
    "exit-3": (SAYS_IDLE + "echo '{\"has_activity\": false}'\nexit 3\n", "Failure"),
    "not-json": (writes("idle"), "Failure"),
    "timeout": (SAYS_IDLE + "sleep 3600\n", "Timeout"),
}
# To a shell that runs this file, all but one line is a comment. Spliced into another shell's
# line or here-document, or through echo or printf, it would make files or lose bytes.
AWKWARD = r"""#!/bin/sh
# '; touch /data/single; '
# "; touch /data/double; "
# $(touch /data/substituted) `touch /data/backticks` ${HOME} %s %n \n \c \\ * é
cat "$0" >/data/.copy; mv /data/.copy /data/script; exit
EOF
touch /data/after-here-document
"""


def probed(name, script, timeout=60, **fields):
    probe = {
        "probeIntervalSeconds": 6,
        "podExec": {"script": script, "timeoutSeconds": timeout},
    }
    return builders.sandbox(name, **with_volume(), activityProbe=probe, **fields)


@pytest.fixture(scope="module")
def api(site):
    """Every case starts at once, because each needs 16 s of idleness to show anything."""
    site.first_install(3)
    inside = site.namespace("activity")
    scripts = IDLE | ACTIVE | {case: script for case, (script, _) in FAILING.items()}
    resting = "#!/bin/sh\n[ ! -e /data/idle ] || " + SAYS_IDLE.splitlines()[1]
    inside.create_all(
        probed(case, script, 3 if case == "timeout" else 60, activityRules=PAUSE_WHEN_IDLE)
        for case, script in (scripts | {"notebook": resting, "awkward": AWKWARD}).items()
    )
    yield inside
    inside.delete_all("Sandbox")
    inside.delete_all("Pod")


def activity(sandbox, *path):
    return dig(sandbox, "status", "activity", *path)


def seconds_into_run(sandbox, *path):
    start, moment = activity(sandbox, "runStartTime"), activity(sandbox, *path)
    return parse_time(moment) - parse_time(start) if start and moment else 0


def wait_paused(api, name):
    api.wait_reason("Sandbox", name, "PodTerminated", type="Suspended")
    return api.get("Sandbox", name)


def test_a_file_on_the_volume_survives_pause_and_resume(site, api):
    api.wait_ready("Sandbox", "notebook")
    first_pod = api.get("Pod", "notebook")
    site.exec(api, "notebook", "sh", "-c", "echo thesis >/data/work; touch /data/idle")
    wait_paused(api, "notebook")
    assert api.find("Pod", "notebook") is None

    resume = {"operatingMode": "Running", "activityRules": None}
    api.patch("Sandbox", "notebook", {"spec": resume})
    api.wait_ready("Sandbox", "notebook")

    assert uid(api.get("Pod", "notebook")) != uid(first_pod)
    assert site.exec(api, "notebook", "sh", "-c", "id -u; cat /data/work") == "1000\nthesis\n"


@pytest.mark.parametrize("case", IDLE)
def test_idle_output_pauses(site, api, case):
    sandbox = wait_paused(api, case)

    assert sandbox["spec"]["operatingMode"] == "Suspended"
    assert "sandkeeper.io/paused-by" in annotations(sandbox)


@pytest.mark.parametrize("case", ACTIVE)
def test_active_output_outlives_the_idle_limit(site, api, case):
    sandbox = api.wait("Sandbox", case, lambda found: seconds_into_run(found, "lastActivity") > 16)

    assert sandbox["spec"]["operatingMode"] == "Running"
    assert activity(sandbox, "lastProbe", "result") == "Success"


@pytest.mark.parametrize("case", FAILING)
def test_a_failing_script_never_pauses(site, api, case):
    sandbox = api.wait(
        "Sandbox", case, lambda found: seconds_into_run(found, "lastProbe", "startTime") > 18
    )

    assert activity(sandbox, "lastProbe", "result") == FAILING[case][1]
    assert activity(sandbox, "lastUpdate") is None
    assert sandbox["spec"]["operatingMode"] == "Running"


def test_the_exit_code_is_read_and_ordinary_calls_go_on(site, api):
    failed = api.wait("Sandbox", "exit-3", lambda found: activity(found, "lastProbe", "result"))

    assert "3" in activity(failed, "lastProbe", "message")
    site.agents.create(builders.claim("beside-probes", pool="shell"))
    assert is_true(site.agents.wait_ready("SandboxClaim", "beside-probes"), "Ready")


def test_script_text_reaches_the_pod_as_data(site, api):
    api.wait("Sandbox", "awkward", lambda found: activity(found, "lastUpdate"))

    assert site.exec(api, "awkward", "cat", "/data/script").rstrip("\n") == AWKWARD.rstrip("\n")
    assert site.exec(api, "awkward", "ls", "/data") == "script\n"
