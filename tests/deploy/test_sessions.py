"""`sk.connect` and `sk.session`: the script that ran in simulation, between real parties."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import spu_kernels as sk
from spu_kernels.cli.keys import write_cluster
from spu_kernels.runtime import revealing, structure
from tests.deploy.parties import NAMES, in_threads, new_cluster

X = np.array([1.5, -2.0, 3.25], np.float32)


def script(mpc, name=None):
    def load(owner):
        assert name in (None, owner), "a loader ran away from its owner"
        return {"x": X}

    x, y = mpc.input("alice", lambda: load("alice")), mpc.input("carol", lambda: load("carol"))
    z = mpc.run(lambda x, y, scale: jnp.maximum(x["x"], 0) * y["x"] * scale, x, y, 2.0)
    return mpc.reveal(z, to="carol"), mpc.reveal(z), mpc.traffic


@pytest.mark.parametrize(("names", "options"), [(NAMES, {}), ((*NAMES, "dave"), {"ring": 128})])
def test_real_parties_get_what_simulation_gets(tmp_path, names, options):
    path = write_cluster(new_cluster(names), tmp_path)

    def play(name):
        with sk.connect(path, party=name, **options) as mpc:
            assert [mpc.is_local(party) for party in names] == [party == name for party in names]
            return script(mpc, name)

    with sk.session(parties=names, timeout=5, **options) as mpc:
        *_, simulated_traffic = script(mpc)
    for name, (private, common, traffic) in zip(names, in_threads(play, names)):
        np.testing.assert_allclose(common, [4.5, 0, 21.125], atol=1e-4)
        assert np.array_equal(private, common) if name == "carol" else private is None
        assert traffic == simulated_traffic


def test_large_values_are_revealed_in_slices(monkeypatch):
    monkeypatch.setattr(revealing, "SLICE_ELEMENTS", 4)
    cluster, x = new_cluster(), np.arange(-7, 8, dtype=np.float32).reshape(3, 5)
    values = [x, x > 0, x.astype(np.int8), (x * (1 + 2j)).astype(np.complex64), X]

    def derive(x):
        return x.T * x.T, jnp.ones(11), jnp.where(x > 0, x, -jnp.inf)

    def play(name):
        with sk.connect(cluster, party=name) if name else sk.simulate() as mpc:
            shared = mpc.input("alice", lambda: values)
            return mpc.reveal([*shared, *mpc.run(derive, shared[0])], to="bob")

    alice, bob, carol = in_threads(play)
    assert alice is None and carol is None
    for results in (bob, play(None)):
        for got, wanted in zip(results, [*values, *derive(x)], strict=True):
            assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
            np.testing.assert_allclose(got, wanted, atol=1e-4)


def disagreeable(mpc, owner="alice", function=jnp.multiply, public=2.0, swapped=False, to="alice"):
    x, y = mpc.input(owner, lambda: X), mpc.input("bob", lambda: X + 1)
    return mpc.reveal(mpc.run(function, y if swapped else x, public), to=to)


@pytest.mark.parametrize("odd", ["bob", "carol"])
@pytest.mark.parametrize(
    ("options", "change", "term"),
    [
        ({"fraction_bits": 20}, {}, "option fraction_bits"),
        ({}, {"owner": "carol"}, "owner"),
        ({}, {"function": jnp.add}, "program"),
        ({}, {"public": 3.0}, "public arguments"),
        ({}, {"swapped": True}, "shared values"),
        ({}, {"to": "bob"}, "receiver"),
    ],
)
def test_a_difference_stops_everyone_before_anything_is_revealed(odd, options, change, term):
    cluster, revealed = new_cluster(), []

    def play(name):
        with sk.connect(cluster, party=name, **(options if name == odd else {})) as mpc:
            revealed.append(disagreeable(mpc, **(change if name == odd else {})))

    for error in in_threads(play):
        assert isinstance(error, sk.PartyError) and f"{term}: " in str(error) and odd in str(error)
    assert all(value is None for value in revealed)


def test_hosts_that_compute_a_public_value_differently_stop():
    cluster = new_cluster()

    def play(name):
        with jax.threefry_partitionable(name == "bob"), sk.connect(cluster, party=name) as mpc:
            x = mpc.input("alice", lambda: X)
            return mpc.reveal(mpc.run(lambda x: x * jax.random.bits(jax.random.PRNGKey(0), (3,), "uint8"), x))

    for error in in_threads(play):
        assert isinstance(error, sk.PartyError) and "values computed in the clear" in str(error)


@pytest.mark.parametrize("loader", [lambda: float("31337 is secret"), lambda: np.float32(31337e20)])
def test_a_failed_input_stops_the_others_at_once_and_quotes_nothing(loader, capfd):
    cluster = new_cluster()

    def play(name):
        with sk.connect(cluster, party=name, numbers="fixed") as mpc:
            mpc.input("bob", loader)

    began = time.monotonic()
    alice, bob, carol = in_threads(play)
    assert time.monotonic() - began < 5
    assert isinstance(bob, ValueError) or "1337" not in str(bob)
    for error in (alice, carol):
        assert isinstance(
            error, sk.PartyError
        ) and f"bob could not share its input: {type(bob).__name__}" in str(error)
    assert "1337" not in f"{alice} {carol} {capfd.readouterr()}"


def test_a_shape_beyond_the_limit_is_refused_by_those_who_are_told_it():
    cluster = new_cluster()
    array = {"shape": [structure.MAX_ELEMENTS, 1024], "dtype": "float32", "weak": False}
    note = json.dumps({"tree": "array", "paths": [""], "arrays": [array]}).encode()

    def play(name):
        with sk.connect(cluster, party=name) as mpc:
            if name == "bob":
                mpc._engine.transport.announce({"operation": "input", "owner": "bob"}, {1: note})
            else:
                mpc.input("bob", lambda: None)

    alice, bob, carol = in_threads(play)
    assert isinstance(bob, sk.PartyError)
    assert "beyond the limit" in str(alice) and "beyond the limit" in str(carol)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"protocol": "plain"}, "simulation only"),
        ({"check": True}, "simulation only"),
        ({"parties": ["alice", "bob", "dave"]}, "parties="),
        ({"helper": "alice"}, "helper="),
        ({"timeout": "30"}, "`timeout`"),
        ({"listen": "7000"}, "`listen`"),
        ({"fraction_bit": 20}, "fraction_bits"),
    ],
)
def test_wrong_options_are_refused_before_connecting(options, message):
    with pytest.raises(sk.ConfigError, match=message):
        sk.connect(new_cluster(), party="alice", **options)


def test_listen_binds_another_address_than_the_advertised_one():
    cluster = new_cluster()
    advertised = cluster.rerouted({"alice": "alice.invalid:7000"})

    def play(name):
        own = {"cluster": advertised, "listen": cluster.members[0].address}
        with sk.connect(party=name, **(own if name == "alice" else {"cluster": cluster})) as mpc:
            return mpc.reveal(mpc.input("alice", lambda: 7))

    assert in_threads(play) == [7] * 3


def broken_loader():
    raise FileNotFoundError("patients.csv")


@pytest.mark.parametrize("owner", ["alice", "carol"])
def test_a_refused_input_raises_everywhere_and_the_session_goes_on(owner):
    cluster = new_cluster()
    refusals = {
        sk.RangeError: lambda: np.float32([1, np.nan]),
        sk.UnsupportedError: lambda: np.array(["text"]),
        FileNotFoundError: broken_loader,
    }

    def play(name):
        with (
            sk.connect(cluster, party=name, numbers="fixed") if name else sk.simulate(numbers="fixed") as mpc
        ):
            for kind, loader in refusals.items():
                with pytest.raises(kind):
                    mpc.input(owner, loader)
            x = mpc.input(owner, lambda: X)
            with pytest.raises(TypeError):
                mpc.run(lambda x: x + jnp.ones(2), x)
            return mpc.reveal(mpc.run(jnp.negative, x)).tolist(), mpc.traffic

    assert in_threads(play) == [play(None)] * 3
    assert play(None)[0] == (-X).tolist()


def test_a_second_thread_is_told_so():
    cluster = new_cluster()

    def play(name):
        with sk.connect(cluster, party=name) as mpc, ThreadPoolExecutor(1) as other:
            x, errors = mpc.input("alice", lambda: X), []

            def traced_while_the_session_is_busy(x):
                errors.append(other.submit(mpc.reveal, x).exception())
                return -x

            y = mpc.run(traced_while_the_session_is_busy, x)
            return errors[0], other.submit(mpc.reveal, y).result()  # taking turns is fine

    for error, result in in_threads(play):
        assert isinstance(error, sk.UnsupportedError) and "another thread" in str(error)
        np.testing.assert_array_equal(result, -X)


@pytest.mark.parametrize("protocol", ["masked", pytest.param("two_party", marks=pytest.mark.slow)])
def test_parties_cut_tiles_for_the_least_memory(protocol):
    names, limits = NAMES[: 2 + (protocol == "masked")], {"alice": 1 << 30, "bob": 32 << 20}
    cluster, x = new_cluster(names, protocol=protocol), np.arange(-300_000, 300_000, dtype=np.float32)

    def play(name):
        with sk.connect(cluster, name, memory=limits.get(name)) as mpc:
            shared = mpc.input("alice", lambda: x)
            before = mpc.traffic
            result = mpc.run(jax.nn.relu, shared)
            return mpc.traffic - before, mpc.reveal(result)

    cost = sk.cost(jax.nn.relu, x, memory=32 << 20, protocol=protocol)
    assert cost.rounds > sk.cost(jax.nn.relu, x, protocol=protocol).rounds
    for traffic, result in in_threads(play, names):
        assert traffic.bytes == cost.bytes
        np.testing.assert_array_equal(result, jax.nn.relu(x))


@pytest.mark.parametrize("protocol", ["masked", "two_party"])
def test_only_its_receiver_hears_of_an_overflow(protocol):
    names = NAMES[: 3 if protocol == "masked" else 2]
    cluster = new_cluster(names, protocol=protocol)

    def play(name):
        try:
            with sk.connect(cluster, party=name, numbers="fixed") as mpc:
                x = mpc.input("alice", lambda: X * 2**13)
                return mpc.reveal(mpc.run(jnp.square, x), to="bob")
        except sk.Error as error:
            return type(error)

    assert in_threads(play, names) == [None, sk.RangeError, None][: len(names)]
