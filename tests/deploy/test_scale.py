"""Three processes: what crosses the wire, and how much memory they take."""

import jax
import numpy as np
import pytest

import spu_kernels as sk
from benchmarks.yardstick.relay import Relay
from benchmarks.yardstick.workloads import WORKLOADS
from tests import fixed
from tests.deploy.parties import NAMES, Remote, ask, count_rounds, memory, new_cluster, relayed_views

pytestmark = pytest.mark.slow


def connect(state, cluster, name):
    state["mpc"] = sk.connect(cluster, party=name, numbers="fixed")


def connect_all(remotes, views):
    for remote, name in zip(remotes, NAMES):
        remote.start(connect, views[name], name)
    assert [remote.result() for remote in remotes] == [None] * 3
    return remotes


def share_workload(state, name):
    function, args = WORKLOADS[name]()
    state["call"] = function, *state["mpc"].input("alice", lambda: args, like=args)


def run_workload(state):
    before = state["mpc"].traffic
    state["result"] = state["mpc"].run(*state["call"])
    return state["mpc"].traffic - before


def reveal_result(state):
    return jax.tree.leaves(state["mpc"].reveal(state.pop("result")))


@pytest.fixture(scope="module")
def relayed():
    relay, remotes = Relay(), [Remote() for _ in NAMES]
    try:
        yield relay, connect_all(remotes, relayed_views(new_cluster(), relay))
    finally:
        for remote in remotes:
            remote.stop()


@pytest.mark.parametrize("name", WORKLOADS)
@pytest.mark.one_in(3)
def test_the_relay_counts_what_cost_predicts(relayed, name):
    relay, remotes = relayed
    function, args = WORKLOADS[name]()
    cost = fixed.cost(function, *args)
    assert ask(remotes, share_workload, name) == [None] * 3
    rounds, sent, [counted, *others] = count_rounds(relay, remotes, run_workload)
    results = ask(remotes, reveal_result)
    assert others == [counted] * 2
    assert rounds == counted.rounds
    if counted.bytes > 1e6:
        assert sent == pytest.approx(counted.bytes, rel=0.03)
    if not cost.estimated:  # a sort's schedule follows its shuffle
        assert (counted.rounds, counted.bytes) == (cost.rounds, cost.bytes)
    for got, wanted in zip(results[0], jax.tree.leaves(function(*args)), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=2e-3, atol=1e-3)


def double_a_large_tensor(state):
    mpc, size = state["mpc"], 1 << 27
    x = mpc.input("alice", lambda: np.resize(np.arange(1000, dtype=np.float32), size))
    doubled = mpc.reveal(mpc.run(lambda x: x + x, x), to="bob")
    peak = memory()
    right = doubled is None or np.array_equal(doubled, np.resize(np.arange(0, 2000, 2, np.float32), size))
    return peak, right


def test_a_large_tensor_fits_in_12_gib(spawn):
    remotes = connect_all(spawn(3), dict.fromkeys(NAMES, new_cluster()))
    peaks, right = zip(*ask(remotes, double_a_large_tensor))
    assert all(right) and sum(peaks) < 12 << 30, [peak / 2**30 for peak in peaks]


def run_many(state, count):
    mpc = state["mpc"]
    for step in range(count):
        x = mpc.input("bob", lambda: np.full(4096, step % 7, np.float32))  # noqa: B023
        assert mpc.reveal(mpc.run(lambda x: x * x, x))[0] == pytest.approx((step % 7) ** 2, abs=1e-3)
    return memory(field="VmRSS")


def test_a_thousand_runs_hold_flat_memory(spawn):
    remotes = connect_all(spawn(3), dict.fromkeys(NAMES, new_cluster()))
    warm, after = ask(remotes, run_many, 200), ask(remotes, run_many, 1000)
    assert max(np.subtract(after, warm)) < 8 << 20, (warm, after)
