"""Making a CA and a serving certificate, and deciding which CAs to trust."""

import ipaddress
import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import serialization
from cryptography.x509.oid import ExtendedKeyUsageOID

from sandkeeper.certificates import BACKDATE, certify, key_pem, new_key

LIFETIME = timedelta(days=365)
RENEW_BEFORE = timedelta(days=120)
OVERLAP = timedelta(hours=1)  # how long older CAs stay trusted once a new one is made
_BLOCK = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----\n")


class Identity(NamedTuple):
    """All in PEM. The CA signs this one certificate, and its own key is then thrown away."""

    ca: bytes
    certificate: bytes
    key: bytes


def issue(hosts: Sequence[str], now: datetime) -> Identity:
    issuer = f"sandkeeper-webhook-ca-{x509.random_serial_number() % 16**8:08x}", new_key()
    is_ca = x509.BasicConstraints(ca=True, path_length=0)
    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    ca = certify(*issuer, now, LIFETIME, is_ca, signs_certificates)

    key, names = new_key(), x509.SubjectAlternativeName(map(_host, hosts))
    serves = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
    certificate = certify("sandkeeper-webhook", key, now, LIFETIME, names, serves, issuer=issuer)
    return Identity(ca, certificate, key_pem(key))


def is_sound(identity: Identity, hosts: Sequence[str], now: datetime) -> bool:
    """Whether its parts belong together, it names every host, and it is not due for renewal."""
    try:
        certificate = x509.load_pem_x509_certificate(identity.certificate)
        certificate.verify_directly_issued_by(x509.load_pem_x509_certificate(identity.ca))
        key = serialization.load_pem_private_key(identity.key, password=None)
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (ValueError, TypeError, InvalidSignature, x509.ExtensionNotFound):
        return False
    return (
        key.public_key() == certificate.public_key()
        and all(_host(host) in names for host in hosts)
        and now < certificate.not_valid_after_utc - RENEW_BEFORE
    )


def bundle(present: bytes, newest: Identity, serving: Identity, now: datetime) -> bytes:
    """The CAs to trust. Older ones stay for a while, since other replicas may still use them."""
    made = x509.load_pem_x509_certificate(newest.ca).not_valid_before_utc + BACKDATE
    older = _BLOCK.findall(present) if now < made + OVERLAP else []
    return b"".join(sorted({newest.ca, serving.ca, *older}))


def expiry(certificate: bytes) -> float:
    return x509.load_pem_x509_certificate(certificate).not_valid_after_utc.timestamp()


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
