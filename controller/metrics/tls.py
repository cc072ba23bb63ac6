"""TLS for the metrics port, with the administrator's certificate or a self-signed one."""

import os
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path

import structlog
from cryptography.hazmat.primitives.asymmetric import rsa

from sandkeeper.certificates import certify, key_pem, new_key
from sandkeeper.controller.settings import Tls

log = structlog.get_logger()
_FILES = "tls.crt", "tls.key"
# For when no suite is named. All have forward secrecy, and those with CBC serve TLS 1.0 and 1.1.
_USUAL_CIPHERS = "ECDHE+AESGCM", "ECDHE+CHACHA20", "ECDHE+AES+SHA1"


def server_context(tls: Tls) -> ssl.SSLContext:
    return _following_files(tls) if tls.cert_dir else _self_signed(tls)


def context_from_files(tls: Tls) -> ssl.SSLContext:
    """Raises OSError unless the folder holds a certificate and its key."""
    context = _without_certificate(tls)
    certificate, key = (Path(tls.cert_dir, file) for file in _FILES)
    context.load_cert_chain(certificate, key, password="")  # never prompt for one
    return context


def _without_certificate(tls: Tls) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion[tls.min_version]
    # OpenSSL 3 refuses TLS 1.0 and 1.1 at any security level above 0.
    level = 0 if context.minimum_version < ssl.TLSVersion.TLSv1_2 else 2
    context.set_ciphers(":".join([*(tls.ciphers or _USUAL_CIPHERS), f"@SECLEVEL={level}"]))
    return context


def _following_files(tls: Tls) -> ssl.SSLContext:
    """Return a context that serves a renewed certificate from the next handshake on."""

    def edit_times() -> list[int]:
        return [Path(tls.cert_dir, file).stat().st_mtime_ns for file in _FILES]

    seen = edit_times()
    first = newest = context_from_files(tls)

    def use_newest(connection: ssl.SSLObject, _name: str | None, _context: object) -> None:
        nonlocal seen, newest
        try:
            if (times := edit_times()) != seen:
                seen = times
                newest = context_from_files(tls)
        except OSError as error:
            log.warning("keeping the last metrics certificate", error=str(error))
        connection.context = newest

    first.sni_callback = use_newest
    return first


def _self_signed(tls: Tls) -> ssl.SSLContext:
    context = _without_certificate(tls)
    # A cipher suite works with one type of key, so there is a certificate for each type.
    for key in (new_key(), rsa.generate_private_key(65537, 2048)):
        certificate = certify("sandkeeper-controller", key, datetime.now(UTC), timedelta(days=3650))
        # `ssl` loads only from a file, and the container has no folder that it may write to.
        with os.fdopen(os.memfd_create("metrics-certificate"), "wb", buffering=0) as file:
            file.write(certificate + key_pem(key))
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    return context
