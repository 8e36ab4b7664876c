"""A throw-away CA, and a certificate for 127.0.0.1 that every listener uses."""

import ipaddress
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

SIGNS_CERTIFICATES = x509.KeyUsage(
    key_cert_sign=True,
    crl_sign=False,
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    encipher_only=False,
    decipher_only=False,
)


class Pki:
    def __init__(self, directory: Path, days: int = 30, name: str = "localhost") -> None:
        self.ca, self.cert, self.key = (directory / n for n in ("ca.crt", "tls.crt", "tls.key"))
        ca_key, key = (rsa.generate_private_key(65537, 2048) for _ in range(2))
        self._keys = ca_key, key
        ca = (
            _unsigned("lab CA", ca_key, ca_key)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(SIGNS_CERTIFICATES, critical=True)
        )
        loopback = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
        leaf = _unsigned("lab", key, ca_key, days).add_extension(
            x509.SubjectAlternativeName([loopback, x509.DNSName(name)]), critical=False
        )
        pem = serialization.Encoding.PEM
        self.ca.write_bytes(ca.sign(ca_key, hashes.SHA256()).public_bytes(pem))
        self.cert.write_bytes(leaf.sign(ca_key, hashes.SHA256()).public_bytes(pem))
        self.key.write_bytes(
            key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )

    def client(self, name: str, *groups: str) -> tuple[Path, Path]:
        """A client certificate and its key."""
        ca_key, key = self._keys
        subject = ",".join([name, *(f"O={group}" for group in groups)])
        path = self.ca.with_name(f"client-{name}.crt")
        signed = _unsigned(subject, key, ca_key).sign(ca_key, hashes.SHA256())
        path.write_bytes(signed.public_bytes(serialization.Encoding.PEM))
        return path, self.key

    def trust(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self.ca)

    def tls_table(self) -> dict[str, str]:
        return {"cert_file": str(self.cert), "key_file": str(self.key)}


def _unsigned(
    name: str, key: rsa.RSAPrivateKey, ca_key: rsa.RSAPrivateKey, days: int = 30
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    authority = x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key())
    return (
        x509.CertificateBuilder()
        .subject_name(x509.Name.from_rfc4514_string(f"CN={name}"))
        .issuer_name(x509.Name.from_rfc4514_string("CN=lab CA"))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(authority, critical=False)
    )
