"""Hosts that round a public number differently during a run stop before anything is opened."""

import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import spu_kernels as sk
from protocols.runtime.streams import Streams
from protocols.transports.rpc.transport import GrpcTransport
from spu_kernels.compiler import pipeline
from spu_kernels.compiler.lowering import interpreter
from spu_kernels.compiler.lowering.loops import stepping
from spu_kernels.deploy.cluster import loopback_addresses, trial_cluster
from tests.deploy.parties import NAMES, in_threads, new_cluster

X, Y = np.float32([3, 5]), np.float32([1000, 2000])
host = threading.local()


def public_sine(x):
    """Of a number that is known only at run time. It is 0, or just above that on the odd host."""
    return jnp.sin(sk.reveal(x[0]) - 3)


PROGRAMS = {
    "cond": lambda x, y: lax.cond(public_sine(x) > 0, lambda: x, lambda: y),
    "unequal branches": lambda x, y: lax.cond(public_sine(x) > 0, lambda: x * y * x, lambda: y),
    "where": lambda x, y: jnp.where(public_sine(x) > 0, x, y),
    "index": lambda x, y: jnp.stack([x, y])[(public_sine(x) > 0).astype(int)],
    "factor": lambda x, y: y * (public_sine(x) + 1),
    "while": lambda x, y: lax.while_loop(
        lambda s: s[0] <= jnp.sign(public_sine(x)), lambda s: (s[0] + 1, s[1] * x), (0, y)
    )[1],
    "rolled loop": lambda x, y: lax.fori_loop(
        0, 40, lambda i, c: jnp.where(jnp.sin(jnp.float32(i - 39)) > 0, c * c, abs(c)), y
    ),
    "then revealed": lambda x, y: sk.reveal(jnp.where(public_sine(x) > 0, x, y)),
}


@pytest.fixture(autouse=True)
def odd_hosts_round_up(monkeypatch):
    def to_hal(array, dtype, sound=interpreter.to_hal):
        is_sine = (
            isinstance(array, jax.Array) and array.dtype == np.float32 and array.size and not array.any()
        )
        return sound(array + 1e-3 if is_sine and getattr(host, "is_odd", False) else array, dtype)

    monkeypatch.setattr(interpreter, "to_hal", to_hal)
    monkeypatch.setattr(stepping, "_UNROLLED_SIZE", 0)


def play_with(odd, function):
    cluster, revealed = new_cluster(), []

    def play(name):
        with sk.connect(cluster, party=name, numbers="fixed") as mpc:
            x, y = mpc.input("alice", lambda: X), mpc.input("bob", lambda: Y)
            mpc.run(function, x, y)  # compiled alike everywhere
            host.is_odd = name == odd
            revealed.append(mpc.reveal(mpc.run(function, x, y), to="alice"))

    return in_threads(play), revealed


@pytest.mark.parametrize("odd", NAMES)
@pytest.mark.parametrize("name", PROGRAMS)
def test_everyone_stops(name, odd):
    errors, revealed = play_with(odd, PROGRAMS[name])
    for error in errors:
        assert isinstance(error, sk.PartyError) and "computed in the clear" in str(error)
    assert all(value is None for value in revealed)


def test_without_the_binding_nobody_notices(monkeypatch):
    monkeypatch.setattr(Streams, "bind", lambda *_: None)
    errors, revealed = play_with("bob", PROGRAMS["where"])
    assert errors == [None] * 3 and len(revealed) == 3


def test_a_frame_that_has_already_left_is_under_other_masks(monkeypatch):
    """The pads of the last reveal, which Alice and Bob draw alike as long as they agree."""
    pads = {}

    def draw(streams, group, transcript, replay, index, size, sound=Streams.draw):
        random = sound(streams, group, transcript, replay, index, size)
        if group == {0, 1} and hasattr(host, "is_odd"):
            pads.setdefault(index, set()).add(random.tobytes())
        return random

    monkeypatch.setattr(Streams, "draw", draw)
    play_with("bob", lambda x, y: sk.reveal(jnp.where(public_sine(x) > 0, x, y)))
    assert [len(pads[index]) for index in sorted(pads)] == [1, 2]


@pytest.mark.parametrize("name", ["where", "then revealed"])
def test_between_two_parties_a_reveal_does_not_leave(name, monkeypatch):
    cluster, frames = trial_cluster(loopback_addresses(NAMES[:2]), protocol="two_party"), []

    def send(transport, outgoing, number, sound=GrpcTransport._send):
        if getattr(host, "is_odd", None) is False and not number:
            sound(transport, outgoing, number)
            return time.sleep(0.5)  # so that Alice hears of no difference before she is ready to reveal
        sound(transport, outgoing, number)
        frames.extend(outgoing.values() if getattr(host, "is_odd", False) else ())

    def play(party):
        with sk.connect(cluster, party=party, numbers="fixed") as mpc:
            x, y = mpc.input("alice", lambda: X), mpc.input("bob", lambda: Y)
            mpc.run(PROGRAMS[name], x, y)
            host.is_odd = party == "alice"
            mpc.reveal(mpc.run(PROGRAMS[name], x, y), to="bob")

    monkeypatch.setattr(GrpcTransport, "_send", send)
    assert all(isinstance(error, sk.PartyError) for error in in_threads(play, NAMES[:2]))
    assert len(frames) == 1  # the sine's own reveal


FOLDED = {
    "where": lambda s, x, y: jnp.where(s > 0, x, y),
    "cond": lambda s, x, y: lax.cond(s > 0, lambda: x, lambda: y),
    "a branch's result": lambda s, x, y: lax.cond(sk.reveal(x[0]) > 0, lambda: s, lambda: x[0]) * y,
}


@pytest.mark.parametrize("odd", NAMES)
@pytest.mark.parametrize("name", FOLDED)
def test_everyone_stops_if_a_constant_is_folded_differently(name, odd, monkeypatch):
    """Each party compiles for itself, as on its own host."""
    monkeypatch.setattr(pipeline, "compile_once", pipeline.compile)
    errors, revealed = play_with(odd, lambda x, y: FOLDED[name](lax.sin(jnp.float32(0)), x, y))
    assert all(isinstance(error, sk.PartyError) and "computed in the clear" in str(error) for error in errors)
    assert all(value is None for value in revealed)
