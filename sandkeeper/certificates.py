"""Makes certificates, for the webhook and for the controller's metrics port."""

from datetime import datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

PrivateKey = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey
BACKDATE = timedelta(hours=1)  # for a client whose clock is behind ours
_PEM = serialization.Encoding.PEM


def new_key() -> PrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def key_pem(key: PrivateKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def certify(
    name: str,
    key: PrivateKey,
    now: datetime,
    lifetime: timedelta,
    *extensions: x509.ExtensionType,
    issuer: tuple[str, PrivateKey] | None = None,
) -> bytes:
    """A certificate in PEM. Without an issuer's name and key, it is self-signed."""
    issuer_name, signer = issuer or (name, key)
    public, serial = key.public_key(), x509.random_serial_number()
    valid = now - BACKDATE, now + lifetime
    draft = x509.CertificateBuilder(_name(issuer_name), _name(name), public, serial, *valid)
    identifiers = (
        x509.SubjectKeyIdentifier.from_public_key(public),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
    )
    for extension in (*identifiers, *extensions):
        critical = isinstance(extension, x509.BasicConstraints | x509.KeyUsage)
        draft = draft.add_extension(extension, critical)
    return draft.sign(signer, hashes.SHA256()).public_bytes(_PEM)


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])
