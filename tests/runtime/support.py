"""The runtime as a local process, and the published SDKs pointed at one."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import e2b_code_interpreter
import requests
from e2b.connection_config import ConnectionConfig
from k8s_agent_sandbox.commands.command_executor import CommandExecutor
from k8s_agent_sandbox.connector import SandboxConnector
from k8s_agent_sandbox.files.filesystem import Filesystem
from k8s_agent_sandbox.models import SandboxDirectConnectionConfig
from packaging.version import Version

from sandkeeper.dev.loopback import free_port
from sandkeeper.dev.waiting import wait_for
from sandkeeper.runtime import contract

MIB = 1 << 20
SECRET, UID = "a-secret-for-tests", "a-uid-for-tests"
SHOWN = {contract.SECRET_HEADER: SECRET}


class _Interpreter(e2b_code_interpreter.Sandbox):
    """`run_code` sends none of the extra headers that the SDK's other calls do."""

    @property
    def _client(self):
        client = super()._client
        client.headers.update(self.connection_config.sandbox_headers)
        return client


def e2b_client(url, headers, kind=_Interpreter):
    """Every address that the SDK has is on loopback."""
    config = ConnectionConfig(
        sandbox_url=url, api_url=url, domain="localhost", extra_sandbox_headers=headers
    )
    return kind(
        sandbox_id="sandbox",
        sandbox_domain="localhost",
        envd_version=Version("0.6.4"),
        envd_access_token=None,
        traffic_access_token=None,
        connection_config=config,
    )


class AgentSandbox:
    def __init__(self, url, name="sandbox", namespace="default", headers=None):
        direct = SandboxDirectConnectionConfig(api_url=url, extra_headers=headers or {})
        connector = SandboxConnector(name, namespace, direct, k8s_helper=None)
        self.run = CommandExecutor(connector, None, "test").run
        self.files = Filesystem(connector, None, "test")


class Runtime:
    def __init__(self, folder, flags, env):
        self.folder, self.env_file = folder / "work", folder / "env"
        self.port, self.code_port, self.agent_port = free_port(), free_port(), free_port()
        self.url, self.agent_url = (f"http://127.0.0.1:{p}" for p in (self.port, self.agent_port))
        self.process = subprocess.Popen(
            [
                *(sys.executable, "-m", "sandkeeper.runtime"),
                *(f"--directory={self.folder}", f"--env-file={self.env_file}"),
                *(f"--state-folder={folder}", f"--sandbox-uid={UID}"),
                f"--secret-hash={contract.secret_hash(SECRET)}",
                "--address=127.0.0.1",
                *("--ports", str(self.port), str(self.code_port)),
                f"--agent-sandbox-port={self.agent_port}",
                *flags,
            ],
            env={"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "HOME": "/", **env},
        )
        self.e2b = e2b_client(self.url, SHOWN)
        self.agent = AgentSandbox(self.agent_url, headers=SHOWN)
        self.http = requests.Session()
        self.http.headers.update(SHOWN)

    def listens(self):
        try:
            return self.http.get(f"{self.url}/health").ok
        except requests.ConnectionError:
            return self.process.poll() is not None

    def activity(self):
        return requests.get(self.url + contract.ACTIVITY_PATH + UID).json()

    def peak_memory(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024

    def pid_in(self, name):
        """Wait for a command to write a pid to this file."""
        file = self.folder / name
        return int(wait_for(lambda: file.exists() and file.read_text(), f"the file {name}"))


@contextmanager
def running(folder, *flags, trusts_port_forward=False, env=None):
    flags = ["--no-port-forward"] * (not trusts_port_forward) + list(flags)
    runtime = Runtime(folder, flags, env or {})
    try:
        wait_for(runtime.listens, "the runtime to listen")
        yield runtime
    finally:
        runtime.process.terminate()
        runtime.process.wait()


def state(pid):
    """As `ps` shows it, or None once the process has ended."""
    try:
        found = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if found == "Z" else found


def is_root():
    return os.getuid() == 0
