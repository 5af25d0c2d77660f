"""Who a party is: a name bound to one certificate. No authority is trusted."""

import datetime
from dataclasses import dataclass, field

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

_VALIDITY = datetime.timedelta(days=3650)
_CLOCK_SKEW = datetime.timedelta(days=1)

# TLS insists on a host name, though the pinned certificate alone says who a party is.
_HOST_NAME = "party.spu-kernels.invalid"


@dataclass(frozen=True)
class Member:
    """A party as the others know it."""

    name: str
    address: str  # HOST:PORT
    pem: bytes = field(repr=False)  # its certificate

    @property
    def certificate(self) -> x509.Certificate:
        return x509.load_pem_x509_certificate(self.pem)

    @property
    def pinned(self) -> bytes:
        """The certificate as PEM, without anything else that its file held."""
        return self.certificate.public_bytes(serialization.Encoding.PEM)

    @property
    def fingerprint(self) -> str:
        return self.certificate.fingerprint(hashes.SHA256()).hex()

    @property
    def host_name(self) -> str:
        """A name that the certificate is valid for, so that addresses can change without a new one."""
        certificate = self.certificate
        names = [
            str(name.value)
            for extension in certificate.extensions
            if isinstance(extension.value, x509.SubjectAlternativeName)
            for name in extension.value
            if isinstance(name, x509.DNSName | x509.IPAddress)
        ]
        names += [str(n.value) for n in certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)]
        return names[0] if names else _HOST_NAME

    def certificate_fault(self) -> str | None:
        """What TLS would reject, but without saying why."""
        try:
            certificate = self.certificate
        except ValueError:
            return "is not a PEM certificate"
        try:
            certificate.verify_directly_issued_by(certificate)
        except (ValueError, TypeError, InvalidSignature):
            return "is not self-signed, and no authority is trusted here"
        start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
        if not start <= datetime.datetime.now(datetime.timezone.utc) <= end:
            return f"has expired or is not valid yet: it runs from {start:%Y-%m-%d} to {end:%Y-%m-%d}"
        return None

    def key_fault(self, key: bytes) -> str | None:
        try:
            private = serialization.load_pem_private_key(key, password=None)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            return "is not an unencrypted PEM private key"
        if private.public_key() != self.certificate.public_key():
            return f"does not belong to {self.name}'s certificate"
        return None


def generate(name: str) -> tuple[bytes, bytes]:
    """A new private key and its self-signed certificate, both as PEM."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    now = datetime.datetime.now(datetime.timezone.utc)
    certificate = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + _VALIDITY)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(_HOST_NAME)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return private, certificate.public_bytes(pem)
