"""The runtime's flags. They are not variables, since commands inherit those."""

import argparse
from dataclasses import dataclass
from pathlib import Path

from sandkeeper.runtime import contract


@dataclass(frozen=True)
class Settings:
    directory: str
    secret_hash: str
    sandbox_uid: str
    env_file: Path
    state_folder: Path
    address: str
    ports: list[int]
    agent_sandbox_port: int
    no_port_forward: bool
    command: list[str]

    @property
    def all_ports(self) -> list[int]:
        return self.ports + [self.agent_sandbox_port] * bool(self.agent_sandbox_port)


def parse() -> Settings:
    parser = argparse.ArgumentParser(prog="sandkeeper.runtime")
    add = parser.add_argument
    add("--directory", required=True, help="where commands start")
    add("--secret-hash", required=True, help="the SHA-256 of the gateway's secret, in hex")
    add("--sandbox-uid", required=True, help="what the activity probe shows")
    add("--env-file", type=Path, required=True, help="the claim's variables, if it exists")
    add("--state-folder", type=Path, default="/dev/shm", help="private, and in memory")
    add("--address", default="", help="where to listen; by default everywhere")
    add("--ports", type=int, nargs=2, default=[contract.PORT, contract.CODE_PORT])
    add("--agent-sandbox-port", type=int, default=contract.AGENT_SANDBOX_PORT, help="0 for none")
    add("--no-port-forward", action="store_true", help="ask loopback for the secret too")
    add("command", nargs="*", help="the template's command, after --")
    return Settings(**vars(parser.parse_args()))
