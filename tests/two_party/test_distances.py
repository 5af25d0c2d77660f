"""A run can hardly be told from an ideal one. test_lattices.py holds the real noise to these sizes."""

import itertools
from pathlib import Path

import numpy as np
import pytest

from protocols.costs import NETWORKS
from protocols.crypto.parameters import FLOOD_TERMS, LATTICES
from tests.two_party import distances

BILLION = 10**9


@pytest.mark.parametrize("bits", LATTICES)
def test_a_billion_products_of_each_kind_leave_a_distance_below_two_to_the_minus_forty(bits):
    assert distances.of_any_run(bits, BILLION) <= 2**-40


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("bits", LATTICES)
def test_no_shape_of_matrices_exceeds_the_bound_for_all(bits, network):
    for m, k, n in itertools.product([1, 3, 129, 8193, 10**6], repeat=3):
        count = BILLION / (m * k * n)
        assert distances.of_matrices(bits, m, k, n, count, network) <= distances.of_any_matrices(
            bits, BILLION
        )


def test_the_slope_of_a_flood():
    """It settles as the terms widen. With edges, it would grow as the square root of their width."""

    def slope(width):
        counts = np.ones(1, object)
        for _ in range(FLOOD_TERMS):
            sums = np.cumsum(np.concatenate([counts, np.zeros(width - 1, object)]))
            counts = np.concatenate([sums[:width], sums[width:] - sums[:-width]])
        roots = np.sqrt((counts / width**FLOOD_TERMS).astype(float))
        return width * np.linalg.norm(np.diff(roots, prepend=0, append=0))

    assert slope(1 << 15) == pytest.approx(slope(1 << 8), rel=1e-3)
    assert slope(1 << 15) < 0.9 * distances.SLOPE


def test_the_page_gives_these_distances():
    page = (Path(__file__).parents[2] / "docs/two-party.md").read_text()
    assert "\n".join(distances.table()) in page
