"""What the runtime, its pod's manifest, the gateway and the activity probe agree on."""

import hashlib

PORT = 49983
CODE_PORT = 49999
AGENT_SANDBOX_PORT = 8888
SECRET_HEADER = "X-Sandkeeper-Secret"
# The probe shows the Sandbox's UID after this path. That opens nothing else.
ACTIVITY_PATH = "/runtime/activity/"
# Where the image has the runtime's own Python, and where a sandbox gets its copy.
BUNDLE = "/opt/runtime"
COPY = "/.sandkeeper"
# Linux gives a process no argument and no NAME=VALUE that is longer.
MAX_STRING_BYTES = 128 * 1024 - 1
# Linux allows 2 MiB for all of them under the usual stack limit. A claim's may take half of this.
MAX_COMMAND_BYTES = 1 << 20


def launcher(bundle: str, module: str) -> list[str]:
    """The command that runs a module with the bundle's own loader, whatever libc the image has.

    No word of it has "python" in it, so that a command's `pkill -f python` spares the runtime.
    """
    loader = [f"{bundle}/lib/loader", "--library-path", f"{bundle}/lib"]
    return [*loader, f"{bundle}/bin/runtime", "-IBS", "-Xutf8", "-m", module]


def secret_hash(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
