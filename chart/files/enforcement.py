"""`helm test`: the cluster enforces NetworkPolicies.

A listener answers on two ports, and a NetworkPolicy leaves only the first open. That one is the
control: while it answers, nothing but the policy explains why the second does not.
"""

import select
import socket
import sys
import time
from contextlib import suppress

WAIT_SECONDS = 120
# An enforcer may learn of a pod some seconds after it has started.
GRACE_SECONDS = 20
GREETING = b"sandkeeper"


def listen(ports: list[int]) -> None:
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    servers = [socket.create_server(("", p), family=family, dualstack_ipv6=both) for p in ports]
    while True:
        for server in select.select(servers, [], [])[0]:
            with suppress(OSError), server.accept()[0] as connection:
                connection.sendall(GREETING)


def answers(host: str, port: int) -> bool:
    """A connection alone proves nothing, since a service mesh's proxy accepts every one."""
    with suppress(OSError), socket.create_connection((host, port), timeout=3) as connection:
        return connection.recv(len(GREETING)) == GREETING
    return False


def check(host: str, control: int, closed: int) -> None:
    deadline = time.monotonic() + WAIT_SECONDS
    open_since, blocked = None, 0
    while blocked < 3:  # in a row, so that a lost packet is not taken for a policy
        time.sleep(0.5)
        if not answers(host, control):
            blocked = 0
            if time.monotonic() > deadline:
                sys.exit(
                    f"Could not tell whether NetworkPolicies are enforced: {host}:{control} did "
                    f"not answer in {WAIT_SECONDS} s, though it is allowed. Look at the events of "
                    f"the ReplicaSet {host} and its pod, and check the cluster's DNS."
                )
        elif answers(host, closed):
            open_since, blocked = open_since or time.monotonic(), 0
            if time.monotonic() > open_since + GRACE_SECONDS:
                sys.exit(
                    f"NetworkPolicies are not enforced: a pod reached {host}:{closed}, which one "
                    "forbids. Sandboxes can therefore reach each other, other pods and the API "
                    "server. Turn on enforcement in the cluster's network plugin; on EKS, that is "
                    "enableNetworkPolicy in the VPC CNI add-on. If it is on, another "
                    "NetworkPolicy in this namespace allows both ends of that connection."
                )
        else:
            blocked += 1
    print("NetworkPolicies are enforced.")


if __name__ == "__main__":
    role, service, *numbers = sys.argv[1:]
    if role == "listen":
        listen([*map(int, numbers)])
    else:
        check(service, *map(int, numbers))
