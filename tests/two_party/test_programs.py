"""Everything above the protocol works unchanged between two parties."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax import lax

import spu_kernels as sk
from benchmarks.yardstick.cases import CASES
from benchmarks.yardstick.workloads import WORKLOADS
from spu_kernels.deploy.cluster import loopback_addresses, trial_cluster
from spu_kernels.runtime import storage
from tests.deploy.parties import in_threads
from tests.deploy.test_conformance import OPTIONS
from tests.privacy.scenarios import MORE_SCENARIOS, SCENARIOS
from tests.runtime.test_formats import FIXTURES, SAVED
from tests.support import assert_close, assert_matches_jax, grid

TWO = {"protocol": "two_party", "numbers": "fixed"}
NAMES = "alice", "bob"


@pytest.mark.slow
@pytest.mark.parametrize("name", WORKLOADS)
@pytest.mark.one_in(3)
def test_a_workload(name):
    function, args = WORKLOADS[name]()
    assert_matches_jax(jax.jit(function), *args, **TWO)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
@pytest.mark.one_in(4)
def test_a_case(name):
    function, args, *_ = CASES[name]
    assert_matches_jax(function, *args, **TWO, **OPTIONS.get(name, {}))


@pytest.mark.slow
@pytest.mark.parametrize("name", SCENARIOS | MORE_SCENARIOS)
def test_a_scenario_passes_the_structural_check_and_its_frames_do_not_vary(name, watch):
    scenario, traffic = (SCENARIOS | MORE_SCENARIOS)[name], []
    for secrets in scenario.secrets:
        with sk.simulate(**TWO | scenario.options, check=False) as mpc:
            scenario.play(mpc, [mpc.input("bob", lambda x=x: x) for x in secrets], "alice")
            traffic.append(mpc.traffic)
    assert not watch.leaks and (scenario.shuffles or traffic[0] == traffic[1])


@pytest.mark.parametrize("ring", [64, 128])
def test_integers_are_exact(ring):
    random = np.random.default_rng(0)
    x, y = (random.integers(-(2**31), 2**31, shape, np.int32) for shape in ((70, 90), (90, 70)))
    assert_matches_jax(lambda x, y: (x @ y, x * y.T, x[0] * y[:, 0]), x, y, ring=ring, **TWO)


@pytest.mark.slow
def test_a_loop_takes_new_transfers_and_triples_at_each_step():
    def iterate(x):
        return lax.fori_loop(0, 70, lambda _, y: jnp.maximum(y * x, -0.5) + 0.25, x)

    assert_matches_jax(iterate, grid(0, 3000, scale=0.2), **TWO)


@pytest.mark.slow
def test_floats():
    x = np.float32([3e38, -1e-30, np.nan, 7.25])
    assert_matches_jax(lambda x: (x * 0.5 + x[::-1], jnp.sqrt(x)), x, atol=0, rtol=1e-6, protocol="two_party")


def test_tables():
    left = pd.DataFrame({"id": [5, 1, 9, 4], "kind": ["a", "b", "a", "b"]})
    right = pd.DataFrame({"id": [9, 5, 1, 7], "amount": [1.5, 2e9, -3.0, 8.0]})
    with sk.simulate(**TWO) as mpc:
        a, b = mpc.table("alice", lambda: left), mpc.table("bob", lambda: right)
        largest = mpc.reveal(a.join(b, on="id").group_by("kind").agg(top=("amount", "max")))
        assert dict(zip(largest["kind"], largest["top"])) == {"a": 2e9, "b": -3.0}
        assert mpc.intersect(a, b, on="id", to="alice")["id"].tolist() == [5, 1, 9]


def test_real_parties_compute_save_and_load(tmp_path):
    cluster, x, y = (
        trial_cluster(loopback_addresses(NAMES), protocol="two_party"),
        grid(0, 30, 30),
        grid(1, 30),
    )

    def layer(x, y):
        return jax.nn.relu(x @ x + y)

    def play(party):
        with sk.connect(cluster, party=party, numbers="fixed") as mpc:
            shared = mpc.input("alice", lambda: x), mpc.input("bob", lambda: y)
            mpc.save(mpc.run(layer, *shared), tmp_path / party)
            return mpc.reveal(mpc.load(tmp_path / party), to="bob")

    at_alice, at_bob = in_threads(play, NAMES)
    assert at_alice is None
    assert_close(at_bob, layer(x, y))


def test_the_shares_of_a_helper_that_a_simulation_once_added_are_taken_over():
    files = {path.stem: path.read_bytes() for path in (FIXTURES / "shares-1" / "ring64").iterdir()}
    with sk.simulate(**TWO) as mpc:
        assert_close(mpc.reveal(storage.import_shares(mpc._engine, files)), SAVED, 0, 0)


def test_the_report_tells_what_is_sent_ahead():
    cost = sk.cost(jnp.multiply, grid(0, 5000), grid(1, 5000), **TWO)
    header, *_, total = cost._tables()[0]
    online, ahead = (int(cell.replace(",", "")) for cell in total[2:])
    assert header[3] == "bytes ahead" and online + ahead == cost.bytes and ahead > online > 5000 * 32


@pytest.mark.parametrize(
    ("options", "message"),
    [({"helper": "bob"}, "has no helper"), ({"parties": list("abc")}, "must be two diff")],
)
def test_a_third_party_is_refused(options, message):
    with pytest.raises(sk.ConfigError, match=message):
        sk.simulate(**TWO, **options)
