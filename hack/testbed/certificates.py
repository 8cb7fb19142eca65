"""This module makes a throwaway certificate authority and the cluster's certificates.

The node gets one certificate, and the rest of the cluster shares another.
"""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import cast

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from testbed.namespace import ADDRESS, API_SERVICE_ADDRESS
from testbed.workspace import WORK

AUTHORITY = WORK / "ca.crt"
CERTIFICATE = WORK / "admin.crt"
KEY = WORK / "admin.key"
NODE_CERTIFICATE = WORK / "node.crt"
NODE_KEY = WORK / "node.key"
AUTHORITY_KEY = WORK / "ca.key"
_AUTHORITY_NAME = x509.Name.from_rfc4514_string("CN=testbed")


def issue(node_name: str) -> None:
    _sign(_AUTHORITY_NAME, x509.BasicConstraints(ca=True, path_length=0), AUTHORITY, AUTHORITY_KEY)
    issue_client("CN=admin,O=system:masters", CERTIFICATE, KEY)
    issue_client(f"CN=system:node:{node_name},O=system:nodes", NODE_CERTIFICATE, NODE_KEY)


def issue_client(subject: str, certificate_file: Path, key_file: Path) -> None:
    """Write a client certificate that a server at the control plane's addresses can use too."""
    addresses = [x509.IPAddress(ip_address(a)) for a in (ADDRESS, API_SERVICE_ADDRESS, "127.0.0.1")]
    name = x509.Name.from_rfc4514_string(subject)
    _sign(name, x509.SubjectAlternativeName(addresses), certificate_file, key_file)


def _sign(
    subject: x509.Name, extension: x509.ExtensionType, certificate_file: Path, key_file: Path
) -> None:
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    key_file.write_bytes(
        key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
    )
    authority_key = serialization.load_pem_private_key(AUTHORITY_KEY.read_bytes(), None)
    certificate = (
        x509.CertificateBuilder(
            issuer_name=_AUTHORITY_NAME,
            subject_name=subject,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(days=1),
            not_valid_after=now + timedelta(days=365),
        )
        .add_extension(extension, critical=False)
        .sign(cast(ec.EllipticCurvePrivateKey, authority_key), hashes.SHA256())
    )
    certificate_file.write_bytes(certificate.public_bytes(serialization.Encoding.PEM))
