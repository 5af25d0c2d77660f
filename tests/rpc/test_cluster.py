"""A mistake in cluster.toml is named, and the way that it was typed does not matter."""

import datetime

import pytest

from protocols.errors import ConfigError
from protocols.rpc import identity
from spu_kernels.cli.keys import write_cluster
from spu_kernels.cluster import read_cluster, trial_cluster
from tests.rpc.test_refusals import issued_by_bob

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


def test_an_unreadable_file_is_explained(path):
    with pytest.raises(ConfigError, match="cannot read the cluster file"):
        read_cluster(path.parent)
    path.write_text(path.read_text(), encoding="utf-16")
    with pytest.raises(ConfigError, match="save it as UTF-8"):
        read_cluster(path)
