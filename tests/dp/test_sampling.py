"""The samplers against OpenDP's, and against the formulas."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

from protocols.errors import UnsupportedError
from protocols.noise import Noise
from protocols.runtime.sampling import Sampler
from tests.dp.reference import FALSE_ALARM, are_alike, opendp_noise

SEED = bytes(16)
DISTRIBUTIONS = ["laplace", "gaussian"]


@pytest.mark.parametrize(
    "scale", [3.7, *(pytest.param(x, marks=pytest.mark.slow) for x in (0.5, 1e3, 2.0**52))]
)
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_a_whole_sample_is_distributed_as_opendps(distribution, scale):
    theirs = opendp_noise(distribution, scale, 20_000)
    assert are_alike(Noise(distribution, scale).part(SEED, 100_000, Fraction(1)), theirs)
    assert not are_alike(Noise(distribution, scale * 0.85).part(SEED, 100_000, Fraction(1)), theirs)


@pytest.mark.parametrize("share", [Fraction(1, 2), Fraction(2, 3)])
def test_a_negative_binomial_has_scipys_chances(share):
    counts = np.bincount(np.minimum(Sampler(SEED).negative_binomial(200_000, Fraction(7, 2), share), 20))
    law = stats.nbinom(float(share), 1 - np.exp(-2 / 7))
    assert stats.chisquare(counts, 200_000 * np.append(law.pmf(range(20)), law.sf(19))).pvalue > FALSE_ALARM


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_a_vanishing_scale_gives_zeros(distribution):
    assert not Noise(distribution, 1e-300).part(SEED, 1000, Fraction(1)).any()


@pytest.mark.parametrize("noise", [Noise("laplace", 1), Noise("gaussian", 1), Noise("gaussian", 100)])
@pytest.mark.parametrize("count", [3, 4, 6])
def test_every_coalition_lacks_a_whole_sample(noise, count):
    shares = noise.shares(range(count), helper=1)
    computing = [party for party in range(count) if party != 1]
    for coalition in [(1,), *itertools.combinations(computing, count - 2)]:
        assert sum(share for party, share in shares.items() if party not in coalition) >= 1
    assert sum(shares.values()) <= 2


def test_a_protocol_with_other_coalitions_must_bring_its_own_noise():
    with pytest.raises(UnsupportedError, match="must define `noise`"):
        Noise("laplace", 1).shares(range(4), None)
