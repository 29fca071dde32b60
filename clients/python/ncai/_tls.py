"""The client's side of TLS. The server has proved itself before anything is sent to it."""

import hashlib
import socket
import ssl
from typing import Any, NoReturn

from ncai_protocol.address import TcpAddress


class _Socket(ssl.SSLSocket):
    """Says that it would block as a plain socket does."""

    def send(self, data: Any, flags: int = 0) -> int:
        try:
            return super().send(data, flags)
        except (ssl.SSLWantReadError, ssl.SSLWantWriteError):
            raise BlockingIOError from None

    def recv_into(self, buffer: Any, nbytes: int | None = None, flags: int = 0) -> int:
        try:
            return super().recv_into(buffer, nbytes, flags)
        except (ssl.SSLWantReadError, ssl.SSLWantWriteError):
            raise BlockingIOError from None
        except ssl.SSLError as error:
            raise OSError(error.errno, _reason(error)) from None


def secure(sock: socket.socket, address: TcpAddress) -> ssl.SSLSocket:
    """Blocks for the handshake. Takes over `sock`, and closes it on failure."""
    try:
        sock = secured = _context(address).wrap_socket(sock, server_hostname=address.host)
        if address.fingerprint is not None:
            shown = hashlib.sha256(secured.getpeercert(binary_form=True) or b"").hexdigest()
            if shown != address.fingerprint:
                raise OSError(f"its certificate has another fingerprint, {shown}")
    except BaseException as error:
        sock.close()
        if isinstance(error, ssl.SSLCertVerificationError):
            raise OSError(
                f"its certificate is not trusted ({error.verify_message}); add to the address"
                " the ?fingerprint= that the server printed, or ?ca=FILE"
            ) from None
        if isinstance(error, ssl.SSLError):
            raise OSError(_reason(error)) from None
        raise
    return secured


def _context(address: TcpAddress) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.sslsocket_class = _Socket
    file = address.ca
    try:
        if address.ca is not None:
            context.load_verify_locations(address.ca)
        elif address.fingerprint is None:
            context.load_default_certs()
        else:
            # The handshake still proves that the server holds the pinned certificate's key.
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        if (file := address.cert) is not None:
            context.load_cert_chain(file, address.key, _refuse_password)
    except OSError as error:
        raise OSError(f"cannot use {file}: {error.strerror or error}") from None
    return context


def _refuse_password() -> NoReturn:
    raise OSError("its key is encrypted")


def _reason(error: ssl.SSLError) -> str:
    return f"TLS failed: {(error.reason or str(error)).lower().replace('_', ' ')}"
