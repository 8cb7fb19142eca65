"""The server's TLS certificate, read again whenever its files change."""

import logging
import ssl
from pathlib import Path

from nodeplugin.errors import BadInputError

log = logging.getLogger(__name__)


def reloading_context(certificate: Path, key: Path) -> ssl.SSLContext:
    """Return a TLS context that checks the files at each handshake, and loads them if changed."""
    last_read = _contents(certificate, key)
    current = _load(certificate, key)

    def choose(connection: ssl.SSLSocket | ssl.SSLObject, _name: object, _context: object) -> None:
        nonlocal last_read, current
        if (now := _contents(certificate, key)) != last_read:
            last_read = now
            try:
                current = _load(certificate, key)
                log.info("loaded the new certificate in %s", certificate)
            except BadInputError as error:
                log.warning("%s; serving the previous certificate meanwhile", error)
        connection.context = current

    current.sni_callback = choose  # also called for a client that sends no server name
    return current


def _contents(*paths: Path) -> list[bytes] | None:
    try:
        return [path.read_bytes() for path in paths]
    except OSError:
        return None


def _load(certificate: Path, key: Path) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, password="")  # never prompt
    except OSError as error:
        raise BadInputError(
            f"cannot load the certificate {certificate} with the key {key} ({error.strerror}); "
            "give a matching pair of PEM files with no password"
        ) from None
    return context
