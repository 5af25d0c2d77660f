"""A mistake in cluster.toml is named, and the way that it was typed does not matter."""

import datetime
import ipaddress
import socket
from dataclasses import replace
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import dsa, ec, ed448, ed25519, rsa
from cryptography.x509.oid import NameOID

import spu_kernels as sk
from protocols.errors import ConfigError
from protocols.transports.rpc import channels, identity
from spu_kernels.cli.keys import write_cluster
from spu_kernels.compat.nodes import NodeSpec, pinned_cluster
from spu_kernels.deploy.cluster import Cluster, read_cluster, trial_cluster
from tests.deploy.parties import RUN, new_cluster, ping_pong, play_all
from tests.deploy.test_refusals import issued_by_bob

CLUSTER = trial_cluster({"alice": "a.example:7000", "bob": "[::1]:7001", "carol": "10.0.0.3:7002"})


@pytest.fixture
def path(tmp_path):
    return write_cluster(CLUSTER, tmp_path)


def test_a_party_reads_its_own_key_only(path):
    (path.parent / "bob.key").unlink()
    cluster = read_cluster(path, ["alice"])
    assert (cluster.members, cluster.helper) == (CLUSTER.members, "carol")
    assert cluster.keys == {"alice": CLUSTER.keys["alice"]}
    assert "PRIVATE" not in repr(cluster)


@pytest.mark.parametrize(
    "retype",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(':7000"', ':7000 "  # the first'),
        lambda text: "\n\n".join(text.split("\n\n")[i] for i in (0, 3, 1, 2)),
    ],
)
def test_typing_makes_no_difference(path, retype):
    path.write_bytes(retype(path.read_text()).encode())
    assert read_cluster(path, CLUSTER.names) == CLUSTER


def test_names_need_not_be_ascii(tmp_path):
    cluster = trial_cluster({"Bank A": "a:1", "klinik.süd": "b:1", "医院": "c:1"})
    assert read_cluster(write_cluster(cluster, tmp_path), cluster.names) == cluster


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('helper = "carol"', "", "`helper` is missing"),
        ('helper = "carol"', 'protocol = "two_party"', "must list two parties, not 3"),
        ('helper = "carol"', 'protocol = "two-party"', '`protocol` must be "masked", "two_party" or'),
        ('helper = "carol"', 'helper = "carol"\nprotocol = "two_party"', "has no `helper`"),
        ("[parties.bob]", 'protocol = "two_party"\n[parties.bob]', "`protocol` belongs at the top"),
        ('helper = "carol"', 'helper = "dave"', "`helper` is 'dave'"),
        ('helper = "carol"', "helper = carol", "not valid TOML.*`helper`"),
        ('helper = "carol"', "helper = 2", "`helper` must be a string"),
        ('"carol.crt"', '"carol.crt"\nhelper = "carol"', "belongs at the top"),
        ("[parties.bob]", "[party.bob]", "`party`: did you mean `parties`"),
        ("[parties.bob]", "[[parties.bob]]", "`parties.bob` must be a table"),
        ("[parties.bob]", '[parties."../bob"]', "cannot name one of the `parties`"),
        ('address = "a.', 'adress = "a.', "`parties.alice.adress`: did you mean `address`"),
        ('address = "a.example:7000"', "", "`parties.alice.address` is missing"),
        ("a.example:7000", "a.example", "`parties.alice.address` must be"),
        ("a.example:7000", "https://a.example:7000", "`parties.alice.address` must be"),
        ("a.example:7000", "a.example:70000", "`parties.alice.address` must be"),
        ("a.example:7000", "10.0.0.3:7002", "`parties.alice.address` and `parties.carol.address`"),
        ("bob.crt", "carol.crt", "`parties.bob.certificate` and `parties.carol.certificate`"),
        ("bob.crt", "missing.crt", "`parties.bob.certificate`: cannot read"),
        ("bob.crt", "bob.key", "`parties.bob.certificate` is not a PEM certificate"),
        ('"alice.crt"', '"alice.crt"\nkey = "bob.key"', "`parties.alice.key` does not belong"),
        ('"alice.crt"', '"alice.crt"\nkey = "alice.crt"', "`parties.alice.key` is not an unencrypted"),
        ('"alice.crt"', '"alice.crt"\nkey = "-----BEGIN PRIVATE"', "`parties.alice.key` must be the path"),
        ('[parties.bob]\naddress = "[::1]:7001"\ncertificate = "bob.crt"', "", "`parties` must list three"),
    ],
)
def test_a_mistake_names_its_key(path, old, new, message):
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ConfigError, match=message) as error:
        read_cluster(path, ["alice"])
    assert str(path) in str(error.value) and "PRIVATE" not in str(error.value)


def test_certificates_that_tls_would_reject_are_explained(path, monkeypatch):
    (path.parent / "alice.crt").write_bytes(issued_by_bob(CLUSTER, "alice")[1])
    with pytest.raises(ConfigError, match=r"`parties\.alice\.certificate` is not self-signed"):
        read_cluster(path)
    monkeypatch.setattr(identity, "_VALIDITY", datetime.timedelta(hours=-1))
    (path.parent / "alice.crt").write_bytes(identity.generate("alice")[1])
    with pytest.raises(ConfigError, match=r"`parties\.alice\.certificate` has expired"):
        read_cluster(path)


def credentials(key=None, name="alice", alternatives=(), extensions=(), days=(-1, 1)):
    key = key or ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)] if name else [])
    now = datetime.datetime.now(datetime.timezone.utc)
    builder = x509.CertificateBuilder(
        subject, subject, key.public_key(), 1, *(now + datetime.timedelta(days=each) for each in days)
    )
    for extension in [*extensions, *([x509.SubjectAlternativeName(alternatives)] if alternatives else [])]:
        builder = builder.add_extension(extension, critical=False)
    edwards = isinstance(key, ed25519.Ed25519PrivateKey | ed448.Ed448PrivateKey)
    certificate = builder.sign(key, None if edwards else hashes.SHA256())
    return identity._key_pem(key), certificate.public_bytes(serialization.Encoding.PEM)


def on_curve(curve):
    return credentials(ec.generate_private_key(curve))


def rsa_512():
    """`cryptography` generates none so short."""
    p, q, e = 2**256 - 189, 2**256 - 357, 65537
    d = pow(e, -1, (p - 1) * (q - 1))
    public = rsa.RSAPublicNumbers(e, p * q)
    return rsa.RSAPrivateNumbers(p, q, d, d % (p - 1), d % (q - 1), pow(q, -1, p), public).private_key()


def usage(signs):
    return [x509.KeyUsage(signs, False, False, False, False, True, False, False, False)]


def install(folder, **parties):
    """A cluster file on loopback, in which these parties have other keys and certificates."""
    path = write_cluster(new_cluster(), folder)
    for party, (key, certificate) in parties.items():
        (folder / f"{party}.key").write_bytes(key)
        (folder / f"{party}.crt").write_bytes(certificate)
    return path


def assert_connects(path):
    cluster = read_cluster(path, ["alice", "bob", "carol"])
    results = play_all(lambda transport, _: transport.execute(RUN, ping_pong(1, 8)), cluster, timeout=5)
    assert results == [{rank: None} for rank in range(3)]


UNUSABLE = {
    "Ed25519": lambda: credentials(ed25519.Ed25519PrivateKey.generate()),
    "Ed448": lambda: credentials(ed448.Ed448PrivateKey.generate()),
    "DSA": lambda: credentials(dsa.generate_private_key(1024)),
    "secp521r1": lambda: on_curve(ec.SECP521R1()),
    "secp224r1": lambda: on_curve(ec.SECP224R1()),
    "secp256k1": lambda: on_curve(ec.SECP256K1()),
    "brainpoolP256r1": lambda: on_curve(ec.BrainpoolP256R1()),
    "no name": lambda: credentials(name=None),
    "no name that gRPC can match": lambda: credentials(name="alice.example:7000"),
    "digitalSignature": lambda: credentials(extensions=usage(signs=False)),
    "malformed": lambda: credentials(extensions=[x509.UnrecognizedExtension(x509.KeyUsage.oid, b"\5\0")]),
    "expired": lambda: credentials(days=(-2, -1)),
    "not valid yet": lambda: credentials(days=(1, 2)),
}


@pytest.mark.filterwarnings("ignore:DSA")
@pytest.mark.parametrize("cause", UNUSABLE)
def test_a_certificate_that_grpc_cannot_use_is_refused_with_the_cause(cause, tmp_path):
    with pytest.raises(ConfigError, match=rf"`parties\.alice\.certificate` .*{cause}"):
        read_cluster(install(tmp_path, alice=UNUSABLE[cause]()), ["bob"])


WEAK = {
    "an RSA key of 512 bits": rsa_512,
    "an RSA key of 1024 bits": lambda: rsa.generate_private_key(65537, 1024),
    "an RSA key of 2047 bits": lambda: rsa.generate_private_key(65537, 2047),
    "a key on the curve secp192r1": lambda: ec.generate_private_key(ec.SECP192R1()),
}


@pytest.mark.parametrize("cause", WEAK)
def test_a_weak_key_is_refused_wherever_a_certificate_is_taken_in(cause, tmp_path):
    path = install(tmp_path, alice=credentials(WEAK[cause]()))
    own = {"private_key_path": tmp_path / "bob.key"}
    nodes = [NodeSpec(x.name, x.address, None, tmp_path / f"{x.name}.crt", own) for x in CLUSTER.members]
    offered = replace(CLUSTER.members[0], pem=(tmp_path / "alice.crt").read_bytes())
    for take_in in (
        lambda: sk.connect(path, "alice"),
        lambda: sk.connect(path, "bob"),
        lambda: pinned_cluster(nodes, "carol", "bob"),  # SecretFlow and `ppd`
        lambda: Cluster((offered, *CLUSTER.members[1:]), "carol"),  # Dask's workers
    ):
        with pytest.raises(ConfigError, match=rf"alice\.certificate` has {cause}, which is too weak.*2,048"):
            take_in()


@pytest.mark.parametrize(
    ("written", "names", "helper"),
    [
        ("16f592d/cluster", ("alice", "bob", "carol"), "carol"),
        ("dd5538e/cluster", ("alice", "bob", "carol"), "bob"),
        ("dd5538e/two-party", ("alice", "bob"), None),
    ],
)
def test_what_a_release_wrote_with_init_is_read(written, names, helper):
    cluster = read_cluster(Path(__file__).parents[1] / "fixtures/releases" / written / "cluster.toml")
    assert (cluster.names, cluster.helper) == (names, helper)


USABLE = {
    "P-384": lambda: on_curve(ec.SECP384R1()),
    "RSA-2048": lambda: credentials(rsa.generate_private_key(65537, 2048), extensions=usage(signs=True)),
    "an address alone": lambda: credentials(None, None, [x509.IPAddress(ipaddress.ip_address("::1"))]),
    "a second name": lambda: credentials(alternatives=[x509.DNSName("a:1"), x509.DNSName("*.a.example")]),
    "byte-order marks": lambda: [b"\xef\xbb\xbf" + pem for pem in credentials()],
}


@pytest.mark.parametrize("kind", USABLE)
def test_an_accepted_certificate_connects(kind, tmp_path):
    assert_connects(install(tmp_path, alice=USABLE[kind]()))


@pytest.mark.parametrize(
    ("names", "needs_recent"),
    [
        ({"name": "127.0.0.1"}, True),
        ({"alternatives": [x509.RFC822Name("a@b.example")]}, True),
        ({"name": "*"}, False),
    ],
)
def test_a_name_is_refused_only_where_this_grpc_cannot_match_it(names, needs_recent, tmp_path):
    path = install(tmp_path, alice=credentials(**names))
    if needs_recent == (channels.GRPC_RELEASE >= (1, 78)):
        assert_connects(path)
    else:
        with pytest.raises(ConfigError, match="no name that gRPC can match"):
            read_cluster(path)


@pytest.mark.parametrize("names", [("Bank", "bank"), ("a b", "a  b"), ("a", "a "), ("Äb", "ÄB")])
def test_names_that_tls_cannot_tell_apart_are_refused(names):
    with pytest.raises(ConfigError, match=rf"parties\.{names[0]}\..*parties\.{names[1]}\..*case or spacing"):
        new_cluster([*names, "carol"])


def test_similar_names_that_tls_tells_apart_connect(tmp_path):
    def identified(name):
        tag = name.encode()
        return credentials(
            None, name, (), [x509.SubjectKeyIdentifier(tag), x509.AuthorityKeyIdentifier(tag, None, None)]
        )

    assert_connects(install(tmp_path / "ids", alice=identified("Bank"), bob=identified("bank")))
    assert_connects(install(tmp_path / "umlaut", alice=credentials(name="Ä"), bob=credentials(name="ä")))


def test_proxies_in_the_environment_are_ignored(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for name in ("grpc_proxy", "https_proxy", "http_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{silent.getsockname()[1]}")
        for name in ("no_grpc_proxy", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        assert_connects(install(tmp_path))


def test_an_unreadable_file_is_explained(path):
    with pytest.raises(ConfigError, match="cannot read the cluster file"):
        read_cluster(path.parent)
    path.write_text(path.read_text(), encoding="utf-16")
    with pytest.raises(ConfigError, match="save it as UTF-8"):
        read_cluster(path)
