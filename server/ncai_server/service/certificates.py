"""The certificate that a TLS listener shows, and those that it accepts."""

import contextlib
import datetime
import hashlib
import os
import re
import ssl
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, NoReturn

from ncai_server.service.options import StartupError, TlsFiles

_PEM_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)


class Identity(NamedTuple):
    context: ssl.SSLContext
    fingerprint: str
    """The SHA-256 of the certificate, in hex."""


def load(files: TlsFiles) -> Identity:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.num_tickets = 0  # Every connection proves itself afresh.
    if files.certificate is not None:
        with _blaming(f"the certificate {files.certificate} and its key"):
            context.load_cert_chain(files.certificate, files.key, _refuse_password)
            fingerprint = _fingerprint(files.certificate.read_text("latin-1"))
    elif files.key is not None:
        raise StartupError("--tls-key needs --tls-cert")
    else:
        pem = _self_signed()
        # `ssl` loads a key only from a path, and this one should never reach a disk.
        with open(os.memfd_create("ncai-key"), "wb", buffering=0) as memory:
            memory.write(pem)
            context.load_cert_chain(Path(f"/proc/self/fd/{memory.fileno()}"))
        fingerprint = _fingerprint(pem.decode())
    if files.client_ca is not None:
        with _blaming(f"the clients' authority {files.client_ca}"):
            context.load_verify_locations(files.client_ca)
        context.verify_mode = ssl.CERT_REQUIRED
    return Identity(context, fingerprint)


@contextlib.contextmanager
def _blaming(what: str) -> Iterator[None]:
    try:
        yield
    except ssl.SSLError as error:
        reason = error.reason.lower().replace("_", " ") if error.reason else "expected PEM"
        raise StartupError(f"cannot use {what}: {reason}") from None
    except (OSError, ValueError) as error:
        raise StartupError(f"cannot use {what}: {getattr(error, 'strerror', error)}") from None


def _refuse_password() -> NoReturn:
    """OpenSSL would otherwise ask on the terminal, which a service does not have."""
    raise ValueError("the key is encrypted")


def _fingerprint(pem: str) -> str:
    if (first := _PEM_CERTIFICATE.search(pem)) is None:
        raise ValueError("expected PEM")
    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(first[0])).hexdigest()


def _self_signed() -> bytes:
    """A key and its certificate. Clients pin it, so its name and dates mean nothing."""
    from cryptography import x509  # Slow to import, and few servers need it.
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "ncai")])
    now = datetime.datetime.now(datetime.UTC)
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - datetime.timedelta(days=1),
        not_valid_after=now + datetime.timedelta(days=3650),
    ).sign(key, hashes.SHA256())
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return secret + certificate.public_bytes(Encoding.PEM)
