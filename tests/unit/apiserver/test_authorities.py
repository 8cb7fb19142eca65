"""The daemon and the webhook trust the same files of authorities as kubectl does."""

import asyncio
import json
import textwrap
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from typing import NamedTuple

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from nodeplugin.admission.lookups import Lookups
from nodeplugin.apiserver.client import Client
from nodeplugin.apiserver.credentials import read_access, read_service_account
from nodeplugin.apiserver.objects import Named
from nodeplugin.errors import BadInputError, OperationError
from tests.standins.api_server import NODE


class Issued(NamedTuple):
    name: x509.Name
    key: ec.EllipticCurvePrivateKey
    pem: bytes


def issue(title, issuer=None, is_authority=True):
    name, key = (
        x509.Name.from_rfc4514_string(f"CN={title}"),
        ec.generate_private_key(ec.SECP256R1()),
    )
    signer, now = issuer or Issued(name, key, b""), datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder(signer.name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=1))
        .add_extension(x509.BasicConstraints(is_authority, None), critical=True)
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False
        )
        .sign(signer.key, hashes.SHA256())
    )
    return Issued(name, key, certificate.public_bytes(Encoding.PEM))


ROOT = issue("company")
CLUSTER, SIBLING = issue("cluster", ROOT), issue("another cluster", ROOT)
SERVER = issue("server", CLUSTER, is_authority=False)
SERVER_KEY = SERVER.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
BROKEN = b"-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
TRUSTING = {
    "the root": ROOT.pem,
    "an intermediate": CLUSTER.pem,
    "the server's own": SERVER.pem,
    "the second of two": SIBLING.pem + CLUSTER.pem,
    "an older one of the same name": issue("company").pem + ROOT.pem,
    "a newer one of the same name": ROOT.pem + issue("company").pem,
    "a comment in UTF-8": "# Autorité\n".encode() + ROOT.pem + "fin, déjà\n".encode(),
    "a comment in Latin-1": "# Autorité\n".encode("latin-1") + ROOT.pem,
    "Windows line ends": ROOT.pem.replace(b"\n", b"\r\n"),
    "no last line end": ROOT.pem.strip(),
    "a key beside it": SERVER_KEY + ROOT.pem,
    "a broken block first": BROKEN + ROOT.pem,
    "an unfinished block first": SIBLING.pem[:100] + b"\n" + ROOT.pem,
}
NOT_TRUSTING = {
    "another intermediate": SIBLING.pem,
    "two others of the same name": issue("company").pem + issue("company").pem,
    "commented out": SIBLING.pem + textwrap.indent(ROOT.pem.decode(), "# ").encode(),
}


async def read_node(access):
    async def given():
        return access

    return await Client(given).call("GET", f"/api/v1/nodes/{NODE}", Named)


WAYS = {
    "kubeconfig": lambda url, root: read_node(read_access(root / "kubeconfig")),
    "service account": lambda url, root: read_node(read_service_account(url, root)),
    "webhook": lambda url, root: Lookups(url, root).node(NODE),
}


@pytest.fixture(params=WAYS)
def ask(request, api, tmp_path):
    """Return a function that reads the node, with some bytes as the file of authorities."""
    (tmp_path / "server.pem").write_bytes(SERVER.pem + CLUSTER.pem + SERVER_KEY)
    api.present(tmp_path / "server.pem")
    config = json.loads(api.kubeconfig.read_text())
    url = config["clusters"][0]["cluster"]["server"]
    config["clusters"][0]["cluster"] = {"server": url, "certificate-authority": "ca.crt"}
    api.kubeconfig.write_text(json.dumps(config))

    def run(authorities):
        (tmp_path / "ca.crt").write_bytes(authorities)
        return asyncio.run(WAYS[request.param](url, tmp_path))

    return run


@pytest.mark.parametrize("file", TRUSTING)
def test_any_certificate_in_the_file_is_trusted(ask, file):
    assert ask(TRUSTING[file]) is not None


@pytest.mark.parametrize("file", NOT_TRUSTING)
def test_no_other_is_trusted(ask, file):
    with pytest.raises(OperationError, match="certificate verify failed"):
        ask(NOT_TRUSTING[file])


@pytest.mark.parametrize(
    "content", [b"\n", b"# none yet\n", BROKEN], ids=["blank", "text", "broken"]
)
def test_a_file_with_no_certificate_is_refused(ask, content):
    with pytest.raises(BadInputError, match="no certificate"):
        ask(content)


def test_a_client_certificate_may_have_text_around_it(api, tmp_path):
    config = json.loads(api.kubeconfig.read_text())
    config["users"][0]["user"] = {"client-certificate": "own.pem", "client-key": "own.pem"}
    api.kubeconfig.write_text(json.dumps(config))
    (tmp_path / "own.pem").write_bytes(f"# Nœud\n{api.take_only_new_certificate()}".encode())
    assert asyncio.run(read_node(read_access(api.kubeconfig))).metadata.name == NODE
