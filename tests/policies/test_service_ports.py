"""The ports of a Sandbox's Service."""

import itertools
import random

import pytest

from sandkeeper.policies.sandboxes.manifests import service_ports


def container(*declared, **more):
    fields = ("containerPort", "name", "protocol")
    return {"ports": [dict(zip(fields, port, strict=False)) for port in declared], **more}


@pytest.mark.parametrize(
    ("containers", "init", "expected"),
    [
        pytest.param([{}], [], [], id="none"),
        pytest.param([container((90,), (80, "web"))], [], ["web:80", "p-90-tcp:90"], id="sorted"),
        pytest.param([container((80,)), container((80, "web"))], [], ["web:80"], id="distinct"),
        pytest.param(
            [container((53, "", "UDP"), (53,))], [], ["p-53-tcp:53", "p-53-udp:53"], id="protocols"
        ),
        pytest.param(
            [container((80, "web")), container((81, "web"), (82, "web"), (82, "alt"))],
            [],
            ["web:80", "p-81-tcp:81", "alt:82"],
            id="name-taken",
        ),
        pytest.param(
            [container((80,), (81, "p-80-tcp"))], [], ["p-80-tcp-2:80", "p-80-tcp:81"], id="clash"
        ),
        pytest.param(
            [container((2, "main"))],
            [container((1, "once")), container((2, "side"), (3,), restartPolicy="Always")],
            ["main:2", "p-3-tcp:3"],
            id="sidecars-only",
        ),
    ],
)
def test_ports(containers, init, expected):
    found = service_ports({"containers": containers, "initContainers": init})

    assert [f"{port['name']}:{port['port']}" for port in found] == expected


@pytest.mark.parametrize("seed", range(20))
def test_every_declared_port_is_there_once_under_a_name_of_its_own(seed):
    dice, names = random.Random(seed), ["", "", "web", "p-1-tcp", "p-1-tcp-2", "p-2-udp"]
    declared = [
        (dice.randint(1, 4), dice.choice(names), dice.choice(["TCP", "UDP"])) for _ in range(10)
    ]

    found = service_ports({"containers": [container(port) for port in declared]})

    assert [(p["targetPort"], p["protocol"]) for p in found] == sorted({p[::2] for p in declared})
    assert len({port["name"] for port in found}) == len(found)


def test_ports_that_all_want_one_name_are_numbered_in_turn():
    """A search from the start for each of these would take minutes."""
    spellings = map(
        "".join, itertools.product(*zip("abcdefghijklmno", "ABCDEFGHIJKLMNO", strict=True))
    )

    found = service_ports({"containers": [container(*((1, "", each) for each in spellings))]})

    assert len({port["name"] for port in found}) == 2**15
    assert found[-1]["name"] == f"p-1-abcdefghijklmno-{2**15}"
