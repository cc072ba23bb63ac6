"""The shell wrapper of podExec probes, in a local shell."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

from sandkeeper.controller.activity.pod_exec import command


def test_a_script_that_ends_at_once_never_waits_for_its_watchdog():
    def exit_code(_):
        return subprocess.run(command("#!/bin/true\n", timeout=120), timeout=60).returncode

    # Many at once, since it takes a race for the watchdog to miss its signal.
    with ThreadPoolExecutor(16) as threads:
        assert set(threads.map(exit_code, range(300))) == {0}
