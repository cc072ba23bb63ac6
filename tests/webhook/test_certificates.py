import base64
import socket
import ssl
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from sandkeeper.dev.api import ApiError
from sandkeeper.dev.loopback import answers
from sandkeeper.dev.operator import NAMESPACE
from sandkeeper.dev.waiting import wait_for
from sandkeeper.webhook import authority
from tests.support.builders import claim

SECRET = "sandkeeper-webhook-certs"
HOSTS = ["127.0.0.1"]
NOW = datetime(2027, 1, 4, tzinfo=UTC)
SECOND = timedelta(seconds=1)


def served(port):
    return ssl.get_server_certificate(("127.0.0.1", port))


def stored(api, key="tls.crt"):
    secret = api.within(NAMESPACE).wait("Secret", SECRET)
    return base64.b64decode(secret["data"][key]).decode()


def admit(api):
    return api.create(claim(ttl={"seconds": 60}), dryRun="All")


@contextmanager
def traffic(*calls):
    """Repeat the calls throughout the block, and fail if any of them does."""
    failures, rounds, done = [], [], threading.Event()

    def run():
        while not done.wait(0.1):
            try:
                rounds.append([call() for call in calls])
            except (ApiError, OSError) as error:
                failures.append(error)

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield
        so_far = len(rounds)
        wait_for(lambda: failures or len(rounds) > so_far + 2, "more traffic")
    finally:
        done.set()
        thread.join()
    assert failures == []


def test_replicas_agree_on_one_ca_and_rotate_it_under_traffic(api, webhook, endpoint, add_replica):
    webhook.kill()
    api.within(NAMESPACE).delete("Secret", SECRET)
    other, ready = add_replica()
    webhook.start()
    wait_for(lambda: answers(ready), "the second replica")
    ports, first, first_ca = (endpoint.address[1], other), stored(api), stored(api, "ca.crt")
    assert [served(port) for port in ports] == [first, first]

    def greet_other():
        tls = endpoint.tls()
        with socket.create_connection(("127.0.0.1", other)) as connection:
            tls.wrap_socket(connection, server_hostname="127.0.0.1").close()

    with traffic(lambda: admit(api), greet_other):
        api.within(NAMESPACE).delete("Secret", SECRET)
        second = stored(api)
        wait_for(lambda: all(served(port) == second for port in ports), "both to serve the new one")

    assert second != first
    assert all(first_ca in each and stored(api, "ca.crt") in each for each in endpoint.bundles())


def test_a_wiped_bundle_is_restored(api, cluster, endpoint):
    wipe = [{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]
    for kind in ("Mutating", "Validating"):
        api.patch(f"{kind}WebhookConfiguration", "sandkeeper", wipe)

    wait_for(lambda: all(stored(api, "ca.crt") in each for each in endpoint.bundles()), "the CA")

    cluster.operator.wait_admitting()
    assert admit(api)["spec"]["ttl"]["startPolicy"] == "onCreate"


def test_files_from_cert_manager_are_reloaded(api, cluster, add_replica, tmp_path):
    first, second = (authority.issue(HOSTS, datetime.now(UTC)) for _ in range(2))
    (tmp_path / "tls.crt").write_bytes(first.certificate)
    (tmp_path / "tls.key").write_bytes(first.key)
    port, ready = add_replica(f"--cert-dir={tmp_path}")
    wait_for(lambda: answers(ready), "the replica")

    (tmp_path / "tls.crt").write_bytes(second.certificate)
    wait_for(lambda: "refresh_failed" in cluster.processes.log("webhook-2"), "the mismatch")
    assert served(port) == first.certificate.decode()

    (tmp_path / "tls.key").write_bytes(second.key)
    assert wait_for(lambda: served(port) == second.certificate.decode(), "the new certificate")


def test_a_certificate_is_renewed_in_time_and_when_it_is_unfit():
    identity, other = authority.issue(HOSTS, NOW), authority.issue(HOSTS, NOW)
    due = NOW + authority.LIFETIME - authority.RENEW_BEFORE

    assert authority.is_sound(identity, HOSTS, due - SECOND)
    assert not authority.is_sound(identity, HOSTS, due)
    assert not authority.is_sound(identity, [*HOSTS, "another.svc"], NOW)
    for part in identity._fields:
        assert not authority.is_sound(identity._replace(**{part: getattr(other, part)}), HOSTS, NOW)
        assert not authority.is_sound(identity._replace(**{part: b""}), HOSTS, NOW)


def test_a_damaged_secret_is_replaced(api):
    secrets = api.within(NAMESPACE)
    before = secrets.get("Secret", SECRET)["data"]

    secrets.patch("Secret", SECRET, {"data": {"ca.crt": ""}})

    assert secrets.wait("Secret", SECRET, lambda obj: obj["data"]["tls.key"] != before["tls.key"])


def test_an_old_ca_is_trusted_for_the_overlap_or_while_it_is_served():
    old, new = authority.issue(HOSTS, NOW - authority.RENEW_BEFORE), authority.issue(HOSTS, NOW)
    end = NOW + authority.OVERLAP

    assert old.ca in authority.bundle(old.ca, new, new, end - SECOND)
    assert authority.bundle(old.ca + new.ca, new, new, end) == new.ca
    assert old.ca in authority.bundle(b"", new, old, end)
