"""A throwaway authority, a certificate for the node, and one for the rest of the cluster."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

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


def issue(node_name: str) -> None:
    authority_key = ec.generate_private_key(ec.SECP256R1())
    authority_name = x509.Name.from_rfc4514_string("CN=testbed")
    now = datetime.now(UTC)

    def sign(
        path: Path,
        subject: x509.Name,
        holder: ec.EllipticCurvePrivateKey,
        extension: x509.ExtensionType,
    ) -> None:
        certificate = (
            x509.CertificateBuilder(
                issuer_name=authority_name,
                subject_name=subject,
                public_key=holder.public_key(),
                serial_number=x509.random_serial_number(),
                not_valid_before=now - timedelta(days=1),
                not_valid_after=now + timedelta(days=365),
            )
            .add_extension(extension, critical=False)
            .sign(authority_key, hashes.SHA256())
        )
        path.write_bytes(certificate.public_bytes(serialization.Encoding.PEM))

    addresses = [x509.IPAddress(ip_address(a)) for a in (ADDRESS, API_SERVICE_ADDRESS, "127.0.0.1")]
    sign(AUTHORITY, authority_name, authority_key, x509.BasicConstraints(ca=True, path_length=0))
    for certificate_file, key_file, holder in (
        (CERTIFICATE, KEY, "CN=admin,O=system:masters"),
        (NODE_CERTIFICATE, NODE_KEY, f"CN=system:node:{node_name},O=system:nodes"),
    ):
        key, subject = (
            ec.generate_private_key(ec.SECP256R1()),
            x509.Name.from_rfc4514_string(holder),
        )
        sign(certificate_file, subject, key, x509.SubjectAlternativeName(addresses))
        key_file.write_bytes(
            key.private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.TraditionalOpenSSL,
                serialization.NoEncryption(),
            )
        )
