"""The `podExec` probe: runs a script in the pod, and reads the file that it writes."""

import asyncio

from sandkeeper.controller.activity import pod_spec
from sandkeeper.controller.cluster import PODS
from sandkeeper.kube.client import Client
from sandkeeper.kube.errors import ApiError
from sandkeeper.kube.resource import key_of
from sandkeeper.policies.activity import replies
from sandkeeper.policies.activity.clock import ProbeReply
from sandkeeper.policies.activity.replies import LARGEST_REPLY, ProbeError
from sandkeeper.policies.objects import Obj, dig

# Arguments: the timeout, the script's text, then its interpreter. All are data to this wrapper.
# /dev/shm is writable even on a read-only root, but nothing there can be executed, which is why
# the interpreter is named. Closing an exec stream kills nothing, hence the watchdog. Its sleep gets
# KILL, since a TERM that comes between fork and exec is lost.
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


async def run(client: Client, settings: Obj, pod: Obj, timeout: int) -> ProbeReply:
    async with asyncio.timeout(timeout):
        # Exec goes by name, so first see that the name still means this pod.
        live = await pod_spec.read(client, pod)
        container = settings.get("container") or live["spec"]["containers"][0]["name"]
        words = command(settings["script"], timeout)
        try:
            output, status = await client.execute(
                PODS.path(*key_of(pod)), container, words, LARGEST_REPLY
            )
        except ApiError as error:
            hint = "the controller may not exec" if error.status == 403 else "does it run?"
            raise ProbeError(f'exec in container "{container}": {error} ({hint})') from None
    if len(output) > LARGEST_REPLY:
        raise ProbeError("the script wrote more than 1 MiB")
    if status.get("status") == "Success":
        return replies.script_output(output)
    for cause in dig(status, "details", "causes", default=()):
        if cause.get("reason") == "ExitCode":
            raise ProbeError(f"the script exited with {cause['message']}")
    raise ProbeError(f'the script did not run to its end; container "{container}" needs sh')
