"""Reads the API server's address and our credentials, from a kubeconfig or a service account.

Tokens and certificates rotate, so callers read them again for each new connection.
"""

import base64
import contextlib
import os
import re
import ssl
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote as escape
from urllib.parse import unquote

from nodeplugin.config.documents import Value, dig
from nodeplugin.errors import BadInputError
from nodeplugin.host.files import read_file
from nodeplugin.host.yaml_files import blaming, read_documents
from nodeplugin.text import quote

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_TRUE = ("true", "yes", "y", "on")  # in YAML 1.1, which Go's clients read
_CERTIFICATE = re.compile(
    rb"(?m)^-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]*-----END CERTIFICATE-----"
)


class CredentialsError(BadInputError):
    def __init__(self, what: str, cause: object) -> None:
        super().__init__(f"{what} ({cause})")
        self.cause = cause


class Access(NamedTuple):
    url: str
    tls: tuple[ssl.SSLContext, ...]  # to try in turn
    token: str = ""
    server_name: str = ""  # for the certificate, in place of the URL's host
    headers: tuple[tuple[str, str], ...] = ()  # any others that say who we are


def in_cluster_url() -> str | None:
    host = os.environ.get("KUBERNETES_SERVICE_HOST")
    port = os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    return host and (f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}")


def read_access(kubeconfig: Path | None) -> Access:
    """Read the kubeconfig or, if none is given, the pod's service account.

    The call blocks on the disk. Raises BadInputError if the credentials are missing or unusable.
    """
    if kubeconfig:
        with blaming(kubeconfig):
            return _from_kubeconfig(kubeconfig)
    if not (url := in_cluster_url()):
        raise BadInputError("KUBERNETES_SERVICE_HOST is unset; outside a pod, give --kubeconfig")
    return read_service_account(url, SERVICE_ACCOUNT)


def read_service_account(url: str, directory: Path, needs_authority: bool = False) -> Access:
    """Read `token` and `ca.crt` in a directory. Raises CredentialsError if either is unusable.

    An empty `ca.crt` stands for the system's authorities, unless `needs_authority` forbids that.
    """
    token, authority = (_read(directory / name) for name in ("token", "ca.crt"))
    if needs_authority and not authority:
        raise CredentialsError(f"cannot use {quote(directory / 'ca.crt', 400)}", "no certificate")
    return Access(url, _tls(authority, b"", b"", True), token.decode(errors="replace").strip())


def _from_kubeconfig(path: Path) -> Access:
    document = next(iter(read_documents(path, last_wins=True)), None)
    context = _named(document, "context", dig(document, "current-context"))
    cluster = _named(document, "cluster", dig(context, "cluster"))
    user = _named(document, "user", dig(context, "user"))

    def text(section: Value, key: str) -> str:
        return str(dig(section, key) or "")

    def content(section: Value, key: str) -> bytes:
        """Return KEY-data, or else the file KEY, whose path is relative to the kubeconfig."""
        if data := text(section, f"{key}-data"):
            try:
                return base64.b64decode(data)
            except ValueError:
                raise BadInputError(f"{key}-data is not base64") from None
        return _read(path.parent / file) if (file := text(section, key)) else b""

    for section, key in ((user, "exec"), (user, "auth-provider"), (cluster, "proxy-url")):
        if dig(section, key):
            raise BadInputError(f'"{key}" is not supported; use a token or a client certificate')
    if not (url := text(cluster, "server")).lower().startswith("https://"):
        raise BadInputError(f"server {quote(url)} must be https://HOST:PORT")
    authority = content(cluster, "certificate-authority")
    verify = text(cluster, "insecure-skip-tls-verify").lower() not in _TRUE
    if authority and not verify:
        raise BadInputError("it has both an authority and insecure-skip-tls-verify; keep one")
    certificate = content(user, "client-certificate")
    tls = _tls(authority, certificate, certificate and content(user, "client-key"), verify)
    token = text(user, "token")
    try:
        token = content(user, "tokenFile").decode(errors="replace").strip() or token
    except CredentialsError:
        if not token:
            raise
    headers = list(_impersonation(user))
    login = text(user, "username") and f"{text(user, 'username')}:{text(user, 'password')}"
    if in_url := re.match(r"(?i)https://([^/?#:]*):?([^/?#]*)@", url):  # for kubectl, this wins
        url, token = f"https://{url[in_url.end() :]}", ""
        login = unquote(f"{in_url[1]}:{in_url[2]}")
    if login and not token:
        headers.append(("Authorization", f"Basic {base64.b64encode(login.encode()).decode()}"))
    return Access(url, tls, token, text(cluster, "tls-server-name"), tuple(headers))


def _impersonation(user: Value) -> Iterator[tuple[str, str]]:
    """Yield the headers for `as` and its kin. Without them we would have the user's own rights."""
    given = {"User": dig(user, "as"), "Uid": dig(user, "as-uid"), "Group": dig(user, "as-groups")}
    if isinstance(extra := dig(user, "as-user-extra"), dict):
        given |= {f"Extra-{escape(key, safe='')}": values for key, values in extra.items()}
    for name, values in given.items():
        for value in filter(None, values if isinstance(values, list) else [values]):
            yield f"Impersonate-{name}", str(value)


def _named(document: Value, kind: str, name: Value) -> Value:
    entries = dig(document, f"{kind}s")
    for entry in entries if isinstance(entries, list) else ():
        if (dig(entry, "name") or "") == (name or ""):
            return dig(entry, kind)
    raise BadInputError(f"it has no {kind} named {quote(name or '')}; check current-context")


def _read(path: Path) -> bytes:
    try:
        return read_file(path)
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", error)
        raise CredentialsError(f"cannot read {quote(path, 400)}", why) from None


@lru_cache(maxsize=1)
def _tls(
    authority: bytes, certificate: bytes, key: bytes, verify: bool
) -> tuple[ssl.SSLContext, ...]:
    """Return a context for each authority that shares its name, and then one that trusts all.

    During a rotation, two have the same name. Unless the server's certificate names its issuer's
    key, OpenSSL tries only the first of them, while kubectl tries both.
    """
    whole = _context(authority, certificate, key, verify)
    subjects = [each["subject"] for each in whole.get_ca_certs()] if authority else []
    namesakes = (
        ssl.DER_cert_to_PEM_cert(each).encode()
        for subject, each in zip(subjects, whole.get_ca_certs(binary_form=True), strict=False)
        if subjects.count(subject) > 1
    )
    return *(_context(each, certificate, key, verify) for each in namesakes), whole


def _context(authority: bytes, certificate: bytes, key: bytes, verify: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # As for kubectl, an intermediate authority needs no root above it.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        if not verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        elif authority:
            _trust(context, authority)
        else:
            context.load_default_certs()
        if certificate:
            with _as_file(certificate) as chain, _as_file(key) as secret:
                context.load_cert_chain(chain, secret, password="")
    except (ssl.SSLError, ValueError, TypeError) as error:
        raise CredentialsError("its certificates or its key are not usable PEM", error) from None
    return context


@contextlib.contextmanager
def _as_file(data: bytes) -> Iterator[str]:
    """Yield a path to some bytes in memory, because ssl takes a key only from a file."""
    with open(os.memfd_create("identity"), "wb", buffering=0) as file:
        file.write(data)
        yield f"/proc/self/fd/{file.fileno()}"


def _trust(context: ssl.SSLContext, authority: bytes) -> None:
    """Trust each certificate in a file. Like kubectl, skip other text and broken blocks."""
    for block in _CERTIFICATE.findall(authority):
        with contextlib.suppress(ssl.SSLError):
            context.load_verify_locations(cadata=block.decode())
    if not context.cert_store_stats()["x509"]:
        raise ValueError("no certificate of an authority")
