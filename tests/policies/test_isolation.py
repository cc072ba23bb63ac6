"""When a template's sandboxes may start, and which addresses its default rules close."""

import random
from ipaddress import ip_address, ip_network

import pytest

from sandkeeper.policies import keys
from sandkeeper.policies.kinds import View, view
from sandkeeper.policies.pools import isolation, network_policy, ranges
from sandkeeper.policies.pools.isolation import Write
from tests.support.builders import sandbox, template

HOMES = {"own_namespace": "a", "router_namespace": "b"}
SPEC = network_policy.spec(view(template()), (), **HOMES, collides=False)
STORED = {"metadata": {}, "spec": SPEC}
WRITTEN = Write(None, (SPEC,))
MARKED = sandbox(annotations={keys.ISOLATED: "true"})


def deleting(obj):
    return obj | {"metadata": obj["metadata"] | {"deletionTimestamp": "2027-01-01T00:00:00Z"}}


def edited(**fields):
    return STORED | {"spec": SPEC | fields}


def case(label, outcome, made_from=template(), policy=STORED, last=WRITTEN, of=None):  # noqa: B008
    return pytest.param(made_from, policy, last, of, outcome, id=label)


@pytest.mark.parametrize(
    ("made_from", "policy", "last", "of", "outcome"),
    [
        case("stored", None),
        case("unmanaged", None, template(networkPolicyManagement="Unmanaged"), None, None, MARKED),
        case("not-yet-checked-by-this-leader", "brief", last=None),
        case("deleted", "brief", policy=None),
        case("being-deleted", "brief", policy=deleting(STORED)),
        case("edited", "brief", policy=edited(egress=[{}])),
        case("other-rules-stand", "brief", template(networkPolicy={})),
        case("another-field-was-edited", None, template(service=True)),
        case("refused", isolation.REASON, last=Write(None, error="denied")),
        case("invalid", "InvalidConfiguration", last=Write(None, error="no", invalid=True)),
        case("corrected", "brief", last=Write({}, error="no", invalid=True)),
        case("an-update-met-an-outage", None, last=Write(None, (SPEC,), "timeout")),
        case("gone", None, None, last=None, of=MARKED),
        case("gone-with-its-policy", isolation.REASON, None, None, None, MARKED),
        case(
            "gone-and-one-way", isolation.REASON, None, edited(policyTypes=["Ingress"]), of=MARKED
        ),
        case("gone-and-never-managed", None, None, None, None, sandbox()),
        case("going-with-no-policy", isolation.REASON, deleting(template()), None),
    ],
)
def test_what_keeps_a_sandbox_from_starting(made_from, policy, last, of, outcome):
    made_from, policy, of = (each and view(each) for each in (made_from, policy, of))

    found = isolation.obstacle("template", made_from, policy, last, of)

    assert (found and ("brief" if found.brief else found.reason)) == outcome


def node(*addresses, pods=()):
    listed = [{"address": address} for address in addresses]
    return {"spec": {"podCIDRs": list(pods)}, "status": {"addresses": listed}}


@pytest.mark.parametrize(
    ("objects", "closed"),
    [
        pytest.param([node("10.0.0.1", "fd00::1", pods=["10.244.0.0/24"])], (), id="private"),
        pytest.param([node("a.example", "::ffff:11.0.0.1", "::1", "fe80::1%a")], (), id="odd"),
        pytest.param([node("11.0.0.1", pods=["11.0.0.0/24"])], ("11.0.0.0/24",), id="nested"),
        pytest.param([node("2600:1::5"), node("2600:1::6")], ("2600:1::/64",), id="a-subnet"),
        pytest.param(
            [{"spec": {"cidrs": ["34.118.224.0/20"]}}], ("34.118.224.0/20",), id="services"
        ),
        pytest.param(
            [{"endpoints": [{"addresses": ["11.0.0.1"]}]}], ("11.0.0.1/32",), id="servers"
        ),
        pytest.param([{"endpoints": None}], (), id="no-server"),
    ],
)
def test_the_clusters_own_ranges(objects, closed):
    assert ranges.cluster_ranges(map(View, objects)) == closed


@pytest.mark.parametrize("spread", [12, 16, 24])
def test_the_ranges_of_many_nodes_stay_few_and_cover_them_all_and_no_far_address(spread):
    chance = random.Random(spread)
    addresses = [ip_address("11.0.0.0") + chance.getrandbits(spread) for _ in range(1000)]
    nodes = [View(node(str(address))) for address in (*addresses, "99.0.0.1")]

    closed = ranges.cluster_ranges(nodes)

    *near, far = map(ip_network, closed)
    assert ranges.MOST_RANGES / 2 < len(closed) <= ranges.MOST_RANGES
    assert all(any(address in each for each in near) for address in addresses)
    assert all(each.subnet_of(ip_network(f"11.0.0.0/{32 - spread}")) for each in near)
    assert str(far) == "99.0.0.1/32"
    assert ranges.cluster_ranges(reversed(nodes)) == closed
