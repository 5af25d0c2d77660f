"""No coalition knows the noise or a secret key; and a party that is planted to know them is caught."""

import itertools

import jax
import numpy as np
import pytest

import spu_kernels as sk
from protocols import defaults
from protocols.noise import Noise
from protocols.runtime.graph import Graph
from tests.dp.reference import are_alike, opendp_noise
from tests.privacy.scenarios import EXTREMES, NOUGHTS, assert_private, running
from tests.privacy.structure import Leak
from tests.privacy.views import Recorder

COUNT = 5_000
FOUR = {"parties": list("abcd"), "helper": "b"}
_bandwidths = itertools.count(3 * 10**8 + 1)


@pytest.fixture(autouse=True)
def _own_keys_repeat(watch):
    watch.keeps_ledger = False


def twice(function, coalition, **options):
    """Its result in two sessions, in which only the coalition has the same keys. No cache has the program."""
    recorder, results = Recorder(coalition, network=sk.Network(0.02, next(_bandwidths)), **options), []
    for _ in range(2):
        recorder.record(lambda mpc: results.append(mpc.reveal(mpc.run(function))))
    return results


def assert_noise_is_hidden(distribution, scale, coalition, **options):
    """Whatever the coalition can work out cancels, and two whole samples must be left."""
    first, second = twice(lambda: getattr(sk.dp, distribution)(COUNT, scale), coalition, **options)
    if not are_alike(
        first - second, np.subtract(*opendp_noise(distribution, scale, 2 * COUNT).reshape(2, -1))
    ):
        raise Leak("the noise that the coalition lacks is not a whole sample")


@pytest.mark.parametrize("distribution", ["laplace", "gaussian"])
@pytest.mark.parametrize(
    ("coalition", "options"),
    [
        (["alice"], {}),
        (["carol"], {}),
        pytest.param(["bob"], {}, marks=pytest.mark.slow),
        *(pytest.param(each, FOUR, marks=pytest.mark.slow) for each in ("ac", "cd", "b")),
        *(pytest.param([x], {"protocol": "two_party"}, marks=pytest.mark.slow) for x in ("alice", "bob")),
    ],
)
def test_a_coalition_lacks_a_whole_sample(distribution, coalition, options):
    assert_noise_is_hidden(distribution, 6.5, coalition, **options)


@pytest.mark.slow
@pytest.mark.parametrize("party", ["alice", "carol"])
def test_a_narrow_gaussian_is_not_split(party):
    assert_noise_is_hidden("gaussian", 0.6, [party])


def seeds_known_to(monkeypatch, party):
    sound = Graph.draw
    monkeypatch.setattr(
        Graph,
        "draw",
        lambda graph, ring, shape, group, **more: sound(
            graph, ring, shape, group | {party} if len(group) == 1 else group, **more
        ),
    )


def helper_knows_the_seeds(monkeypatch):
    seeds_known_to(monkeypatch, 2)


def helper_draws_it_all(monkeypatch):
    monkeypatch.setattr(Noise, "shares", lambda noise, parties, helper: {helper: 1})


def parts_add_up_to_one_sample(monkeypatch):
    def draw_part(graph, ring, noise, shape, party, share, sound=defaults.draw_part):
        return sound(graph, ring, noise, shape, party, share * 2 / 3)

    monkeypatch.setattr(defaults, "draw_part", draw_part)


@pytest.mark.parametrize("plant", [helper_knows_the_seeds, helper_draws_it_all, parts_add_up_to_one_sample])
def test_a_party_that_knows_noise_is_caught(plant, monkeypatch):
    plant(monkeypatch)
    with pytest.raises(Leak, match="whole sample"):
        assert_noise_is_hidden("gaussian", 6.5, ["carol"])


def key_is_known(party):
    first, second = twice(
        lambda: jax.random.key_data(jax.vmap(lambda _: sk.random_key())(np.arange(8))), [party]
    )
    return not np.unpackbits((first ^ second).view(np.uint8)).mean() > 0.3


@pytest.mark.parametrize("party", ["alice", "bob", "carol"])
def test_no_party_knows_a_secret_key(party):
    assert not key_is_known(party)


def test_a_party_that_knows_a_key_is_caught(monkeypatch):
    seeds_known_to(monkeypatch, 2)
    assert key_is_known("carol")


@pytest.mark.slow
@pytest.mark.parametrize("party", ["alice", "carol"])
def test_computing_with_noise_shows_nothing(party):
    assert_private(running(lambda x, y: (x + sk.dp.laplace(2, 0.5)) * y > 0, NOUGHTS, EXTREMES), [party])
