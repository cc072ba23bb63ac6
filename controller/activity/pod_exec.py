"""The `podExec` probe: runs a script in the pod, and reads the file that it writes."""

import time

from sandkeeper.controller import shell
from sandkeeper.controller.activity.pod_spec import PodReader
from sandkeeper.kube.client import Client
from sandkeeper.kube.errors import ApiError
from sandkeeper.policies.activity import containers, replies, rules
from sandkeeper.policies.activity.clock import ProbeReply
from sandkeeper.policies.activity.replies import LARGEST_REPLY, ProbeError
from sandkeeper.policies.kinds import Pod, Sandbox
from sandkeeper.policies.objects import Obj, dig

# This runs the user's script, and prints the file that the script wrote. Its arguments are the
# script's text and its interpreter. /dev/shm is writable even on a read-only root.
_PROGRAM = """
dir=$(mktemp -d /dev/shm/probe.XXXXXX 2>/dev/null || mktemp -d) || exit 125
trap 'rm -rf "$dir"' EXIT
printf %s "$1" >"$dir/script" || exit 125
shift
export OUTPUT_JSON_PATH="$dir/output.json"
watched /dev/null "$@" "$dir/script"
[ "$code" = 0 ] || exit "$code"
[ ! -e "$OUTPUT_JSON_PATH" ] || cat "$OUTPUT_JSON_PATH"
"""


def command(script: str, timeout: int) -> list[str]:
    script = script.replace("\r\n", "\n")
    return shell.command("probe", _PROGRAM, timeout + 1, script, *shell.interpreter(script))


async def run(
    client: Client, reader: PodReader, probe: Obj, sandbox: Sandbox, pod: Pod
) -> ProbeReply:
    # An exec addresses a pod by name, so first check that no other pod has taken the name.
    live = await reader.read(pod)
    container = probe["podExec"].get("container") or containers.default_container(sandbox, live)
    words = command(probe["podExec"]["script"], rules.probe_timeout(probe))
    try:
        async with shell.start(client, pod.key, container, words, LARGEST_REPLY) as process:
            output, status = await process.finish()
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
