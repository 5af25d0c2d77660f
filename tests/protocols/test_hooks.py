"""Private streams, the set-up step and checks; and a protocol from outside, under JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import spu_kernels as sk
from benchmarks.yardstick.workloads import WORKLOADS
from examples.beaver import Beaver
from protocols.registry import PROTOCOLS
from protocols.ring import RING64
from protocols.runtime import Graph, Program
from protocols.transports.simulator import Simulator
from tests import fixed
from tests.deploy.parties import in_threads, new_cluster
from tests.fixed import assert_matches_jax
from tests.support import grid


@pytest.fixture(autouse=True)
def _beaver(monkeypatch):
    monkeypatch.setitem(PROTOCOLS, "beaver", Beaver)


@pytest.mark.parametrize("function", [jnp.max, jax.nn.softmax, jnp.argsort, lambda x: x @ x.T / 3])
def test_the_example_gives_jaxs_answer(function):
    assert_matches_jax(function, grid(0, 2, 9), protocol="beaver")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["max_63", "softmax", "argsort"])
@pytest.mark.one_in(3)
def test_the_example_runs_the_workloads(name):
    function, args = WORKLOADS[name]()
    assert_matches_jax(function, *args, protocol="beaver")


def test_a_protocol_with_no_helper_runs_between_two():
    assert_matches_jax(jax.nn.softmax, grid(0, 5), protocol="plain", parties=("alice", "bob"))


def test_private_draws_differ_between_parties_and_between_runs():
    graph = Graph(3)
    draws = graph.each((2,), {party: graph.draw(RING64, (2,), frozenset({party})) for party in graph.parties})
    program = Program(graph, [], [draws])
    runs = [Simulator(3, False).execute({}, lambda party: program.replay(party, [])) for _ in range(2)]
    assert len({own.tobytes() for run in runs for [own] in run.values()}) == 6


@pytest.mark.parametrize("real", [False, True])
def test_the_set_up_step_runs_once_for_a_connection(monkeypatch, real):
    seen = []

    class Keyed(Beaver):
        def set_up(self):
            return {"key": self.graph.draw(RING64, (1,), frozenset({0}))}

        def reveal(self, x, receivers, width):
            self.graph.check(
                lambda key: seen.append(key.item()), self.graph.kept("key", (1,), frozenset({0}))
            )
            return super().reveal(x, receivers, width)

    def play(mpc):
        with mpc:
            x = mpc.input("bob", lambda: np.int32([7]))
            assert [mpc.reveal(x), mpc.reveal(x)] == [7, 7]

    monkeypatch.setitem(PROTOCOLS, "keyed", Keyed)
    monkeypatch.setattr("hal.ops.boundary.revealing", sk.runtime.engine.boundary.revealing.__wrapped__)
    for _ in range(2):
        if real:
            cluster = new_cluster()
            assert not any(in_threads(lambda name, at=cluster: play(sk.connect(at, name, protocol="keyed"))))
        else:
            play(fixed.simulate(protocol="keyed"))
    assert seen[0] == seen[1] != seen[2] == seen[3]


def test_a_check_that_no_result_needs_still_stops_a_later_reveal():
    graph = Graph(3)
    secret = word = graph.argument((1,), frozenset({0}))
    for sender in (0, 1, 2):
        word = graph.send(RING64, word, sender, (sender + 1) % 3, 64, "opening")
    graph.check(lambda _: 1 / 0, word)
    program = Program(graph, [secret], [graph.send(RING64, secret, 0, 1, 64, "reveal")])
    assert [[send.purpose for send in sends] for sends in program.rehearse() if sends] == [
        ["opening"]
    ] * 3 + [["reveal"]]
    with pytest.raises(ZeroDivisionError):
        Simulator(3, False).execute({}, lambda party: program.replay(party, [np.ones(1, np.uint64)]))
