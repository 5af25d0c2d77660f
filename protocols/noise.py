"""Noise that no party knows, as a sum of parts that the parties draw in private.

The parts outside any tolerated coalition add up to one whole sample, and all of them to at most two. This
relies on each party to draw honestly.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Literal, NamedTuple

import numpy as np

from protocols.errors import UnsupportedError
from protocols.ring import RING128, IntegerRing
from protocols.runtime import Graph, Shape, Tensor, group_of
from protocols.runtime.sampling import Sampler

Distribution = Literal["laplace", "gaussian"]
MAX_SCALE = 1 << 52

# From this variance up, two discrete Gaussians add up to a third but for a factor of 1 + 10^-33 in each
# chance: Kairouz, Liu and Steinke, "The Distributed Discrete Gaussian Mechanism" (ICML 2021).
_LEAST_PART_VARIANCE = 8
_SAMPLE_SECONDS = 3e-6


class Noise(NamedTuple):
    """Integers k with a chance proportional to exp(-|k| / scale), or to exp(-k^2 / (2 scale^2))."""

    distribution: Distribution
    scale: float  # at most MAX_SCALE

    def shares(self, parties: Sequence[int], helper: int | None) -> dict[int, Fraction]:
        """The fraction of the variance that each party adds."""
        others = [party for party in parties if party != helper]
        if helper is None:
            if len(parties) > 2:
                raise UnsupportedError(
                    "a protocol of more than two parties and no helper must define `noise`"
                )
            return dict.fromkeys(parties, Fraction(1))
        # A coalition lacks either all the computing parties, or the helper and one of them.
        each = Fraction(1, len(others))
        if self.distribution == "gaussian" and self.scale**2 * each < _LEAST_PART_VARIANCE:
            return {others[0]: Fraction(1), helper: Fraction(1)}
        return dict.fromkeys(others, each) | {helper: 1 - each}

    def part(self, seed: bytes, count: int, share: Fraction) -> np.ndarray:
        sampler, square = Sampler(seed), Fraction(self.scale) ** 2
        if self.distribution == "gaussian":
            return sampler.gaussian(count, _root(square * share))
        up, down = sampler.negative_binomial(2 * count, _root(square), share).reshape(2, count)
        return up - down


def _root(square: Fraction) -> Fraction:
    """Rounded up, to a scale that the sampler takes."""
    places = max(52 - math.isqrt(math.floor(square)).bit_length(), 0)
    return Fraction(math.isqrt(math.ceil(square * 4**places) - 1) + 1, 1 << places)


def draw_part(
    graph: Graph, ring: IntegerRing, noise: Noise, shape: Shape, party: int, share: Fraction
) -> Tensor:
    """From a seed that this party alone has."""
    return expand_part(graph, ring, noise, shape, graph.draw(RING128, (1,), group_of(party)), share)


def expand_part(
    graph: Graph, ring: IntegerRing, noise: Noise, shape: Shape, seed: Tensor, share: Fraction
) -> Tensor:
    def expand(seed: np.ndarray) -> np.ndarray:
        return ring.from_integers(noise.part(seed.tobytes(), math.prod(shape), share).reshape(shape))

    part = graph.local(expand, shape, seed)
    part.extra_seconds = _SAMPLE_SECONDS * part.size
    return part
