"""Who a party is: a name bound to one certificate. No authority is trusted."""

import datetime
import importlib.metadata
import re
from dataclasses import dataclass, field
from typing import TypeVar

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes, PrivateKeyTypes
from cryptography.x509.oid import NameOID, PublicKeyAlgorithmOID

GRPC_RELEASE = tuple(map(int, importlib.metadata.version("grpcio").split(".")[:2]))

_VALIDITY = datetime.timedelta(days=3650)
_CLOCK_SKEW = datetime.timedelta(days=1)

# TLS insists on a host name, though the pinned certificate alone says who a party is.
_HOST_NAME = "party.spu-kernels.invalid"

# The keys that gRPC's TLS takes. A curve comes with its object identifier, in DER.
_CURVES = {"secp256r1": bytes.fromhex("06082a8648ce3d030107"), "secp384r1": bytes.fromhex("06052b81040022")}
_MOST_RSA_BITS = 16384
_LEAST_MODULUS_BITS, _LEAST_CURVE_BITS = 2048, 224  # for 112 bits of security

_Extension = TypeVar("_Extension", bound=x509.ExtensionType)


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
        return next(iter(_host_names(self.certificate)), _HOST_NAME)

    def certificate_fault(self) -> str | None:
        """What is unsafe, or what TLS would reject without saying why."""
        try:
            certificate = self.certificate
        except (ValueError, x509.InvalidVersion):
            return "is not a PEM certificate"
        if fault := _key_fault(certificate):
            return (
                f"has {fault}: use P-256, as `spu-kernels keygen` does, P-384, or RSA of "
                f"{_LEAST_MODULUS_BITS:,} bits or more"
            )
        try:
            certificate.verify_directly_issued_by(certificate)
        except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
            return "is not self-signed with SHA-2 or SHA-3, and no authority is trusted here"
        start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
        if not start <= datetime.datetime.now(datetime.timezone.utc) <= end:
            return f"has expired or is not valid yet: it runs from {start:%Y-%m-%d} to {end:%Y-%m-%d}"
        try:
            usage = _extension(certificate, x509.KeyUsage)
        except (ValueError, x509.DuplicateExtension, x509.UnsupportedGeneralNameType):
            return "has a malformed extension"
        if usage and not usage.digital_signature:
            return "has a key usage without digitalSignature, which TLS needs"
        if not _host_names(certificate):
            return "has no name that gRPC can match: give it a DNS name as its subject alternative name"
        return None

    def hides(self, later: "Member") -> bool:
        """Whether TLS, given both certificates in this order, finds this one when it looks for `later`."""
        ours, theirs = self.certificate, later.certificate
        if _folded(ours.subject) != _folded(theirs.subject):
            return False
        own = _extension(ours, x509.SubjectKeyIdentifier)
        sought = _extension(theirs, x509.AuthorityKeyIdentifier)
        return not sought or (
            sought.authority_cert_serial_number in (None, ours.serial_number)
            and (not own or sought.key_identifier in (None, own.digest))
        )

    def key_fault(self, key: bytes) -> str | None:
        try:
            private = serialization.load_pem_private_key(key, password=None)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            return "is not an unencrypted PEM private key"
        if private.public_key() != self.certificate.public_key():
            return f"does not belong to {self.name}'s certificate"
        return None


def _key_fault(certificate: x509.Certificate) -> str | None:
    try:
        key = certificate.public_key()
    except (ValueError, UnsupportedAlgorithm):
        return "a key of an unknown kind or curve, which gRPC cannot use"
    if kind := _weak_key(key):
        return f"{kind}, which is too weak"
    return (kind := _unusable_key(key, certificate)) and f"{kind}, which gRPC cannot use"


def _weak_key(key: CertificatePublicKeyTypes) -> str | None:
    if isinstance(key, ec.EllipticCurvePublicKey) and key.key_size < _LEAST_CURVE_BITS:
        return f"a key on the curve {key.curve.name}"
    if isinstance(key, rsa.RSAPublicKey) and key.key_size < _LEAST_MODULUS_BITS:
        return f"an RSA key of {key.key_size} bits"
    return None


def _unusable_key(key: CertificatePublicKeyTypes, certificate: x509.Certificate) -> str | None:
    if isinstance(key, ec.EllipticCurvePublicKey):
        if key.curve.name not in _CURVES:
            return f"a key on the curve {key.curve.name}"
        named = _CURVES[key.curve.name] in certificate.tbs_certificate_bytes
        return None if named else "a key whose curve is given by parameters and not by name"
    if not isinstance(key, rsa.RSAPublicKey):
        return f"a key of the kind {type(key).__name__.removesuffix('PublicKey')}"
    if certificate.public_key_algorithm_oid != PublicKeyAlgorithmOID.RSAES_PKCS1_v1_5:
        return "an RSA-PSS key"
    if key.key_size > _MOST_RSA_BITS:
        return f"an RSA key of {key.key_size} bits"
    return "an RSA key with an exponent of over 33 bits" if key.public_numbers().e >> 33 else None


def _extension(certificate: x509.Certificate, kind: type[_Extension]) -> _Extension | None:
    return next((each.value for each in certificate.extensions if isinstance(each.value, kind)), None)


def _host_names(certificate: x509.Certificate) -> list[str]:
    """Those that this release of gRPC can match."""
    alternatives = _extension(certificate, x509.SubjectAlternativeName) or ()
    names = [str(name.value) for name in alternatives if isinstance(name, x509.DNSName | x509.IPAddress)]
    common = [str(n.value) for n in certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)]
    if GRPC_RELEASE >= (1, 78):
        names = [name for name in names or common if name != "*" and not name.startswith(".")]
    elif not alternatives:  # the common name counts only where it is alone, and never as an address
        names = [name for name in common if not re.fullmatch(r"\d{1,3}(\.\d{1,3}){3}|\d*:.*", name)]
    # gRPC cuts off what looks like a port, brackets or a zone.
    return [name for name in names if name and name.count(":") != 1 and name[0] != "[" and "%" not in name]


def _folded(name: x509.Name) -> list[set[tuple[x509.ObjectIdentifier, bytes]]]:
    """As TLS compares names: without regard to ASCII case, or to the length of a run of spaces."""
    return [{(n.oid, b" ".join(str(n.value).encode().lower().split())) for n in part} for part in name.rdns]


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
    return _key_pem(key), certificate.public_bytes(serialization.Encoding.PEM)


def bare_key(key: bytes) -> bytes:
    """The private key as PEM, without anything else that its file held."""
    return _key_pem(serialization.load_pem_private_key(key, password=None))


def _key_pem(key: PrivateKeyTypes) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
