"""The `podExec` probe: runs a script in the pod, and reads the file that it writes."""

import time

from sandkeeper.controller.activity.pod_spec import PodReader
from sandkeeper.controller.cluster import PODS
from sandkeeper.kube.client import Client
from sandkeeper.kube.errors import ApiError
from sandkeeper.policies.activity import containers, replies, rules
from sandkeeper.policies.activity.clock import ProbeReply
from sandkeeper.policies.activity.replies import LARGEST_REPLY, ProbeError
from sandkeeper.policies.kinds import Pod, Sandbox
from sandkeeper.policies.objects import Obj, dig

# This wrapper runs the user's script, and prints the file that the script wrote. Its arguments are
# the timeout, the script's text and its interpreter, so no user text is read as shell code.
#
# - The script is saved in /dev/shm, which is writable even on a read-only root. Files there cannot
#   be executed, so the wrapper calls the interpreter itself.
# - Closing an exec stream does not end the process, so a watchdog kills a script that overruns.
# - The watchdog's `sleep` is ended with KILL, because it would miss a TERM that came between its
#   fork and its exec.
_WRAPPER = """
dir=$(mktemp -d /dev/shm/probe.XXXXXX 2>/dev/null || mktemp -d) || exit 125
trap 'rm -rf "$dir"' EXIT
seconds=$1
printf %s "$2" >"$dir/script" || exit 125
shift 2
export OUTPUT_JSON_PATH="$dir/output.json"
if command -v setsid >/dev/null; then set -- setsid "$@"; fi
"$@" "$dir/script" </dev/null >/dev/null 2>&1 &
script=$!
(
  trap 'kill -9 $!; wait; exit' TERM
  sleep "$seconds" &
  wait $! && { kill -9 "-$script" || kill -9 "$script"; }
) </dev/null >/dev/null 2>&1 &
watchdog=$!
wait "$script"
code=$?
kill "$watchdog" 2>/dev/null
wait "$watchdog" 2>/dev/null
[ "$code" = 0 ] || exit "$code"
[ ! -e "$OUTPUT_JSON_PATH" ] || cat "$OUTPUT_JSON_PATH"
"""


def command(script: str, timeout: int) -> list[str]:
    script = script.replace("\r\n", "\n")
    interpreter = script.partition("\n")[0].removeprefix("#!").strip().split(maxsplit=1)
    return ["sh", "-c", _WRAPPER, "probe", str(timeout + 1), script, *interpreter]


async def run(
    client: Client, reader: PodReader, probe: Obj, sandbox: Sandbox, pod: Pod
) -> ProbeReply:
    # An exec addresses a pod by name, so first check that no other pod has taken the name.
    live = await reader.read(pod)
    container = probe["podExec"].get("container") or containers.default_container(sandbox, live)
    words = command(probe["podExec"]["script"], rules.probe_timeout(probe))
    try:
        output, status = await client.execute(PODS.path(*pod.key), container, words, LARGEST_REPLY)
    except ApiError as error:
        hint = "the controller may not exec" if error.status == 403 else "does it run?"
        raise ProbeError(f'exec in container "{container}": {error} ({hint})') from None
    if len(output) > LARGEST_REPLY:
        raise ProbeError("the script wrote more than 1 MiB")
    if status.get("status") == "Success":
        return replies.script_output(output, time.time())
    for cause in dig(status, "details", "causes", default=()):
        if cause.get("reason") == "ExitCode":
            raise ProbeError(f"the script exited with {cause['message']}")
    if output and not status:
        raise ProbeError("the script's output was cut short, or came in too many pieces")
    raise ProbeError(f'the script did not run to its end; container "{container}" needs sh')
