"""OpenDP's samplers, and a test of whether two samples have one distribution."""

import numpy as np
import pytest
from scipy import stats

FALSE_ALARM = 1e-9  # neither OpenDP nor a session can be seeded


def opendp_noise(distribution, scale, count):
    dp = pytest.importorskip("opendp.prelude")
    dp.enable_features("contrib")
    make, metric = {
        "laplace": (dp.m.make_laplace, dp.l1_distance),
        "gaussian": (dp.m.make_gaussian, dp.l2_distance),
    }[distribution]
    return np.array(
        make(dp.vector_domain(dp.atom_domain(T="i64")), metric(T="i64"), float(scale))([0] * count)
    )


def are_alike(first, second):
    """By a chi-squared test, on bins that are finer in the tails; and on the low bits, for large scales."""
    tail = np.array([0.002, 0.01, 0.03, 0.07, 0.15, 0.25, 0.35, 0.45])
    edges = np.unique(np.quantile(np.concatenate([first, second]), [*tail, *(1 - tail)], method="lower"))

    def is_even(bins):
        table = np.array([np.bincount(bins(x), minlength=32) for x in (first, second)])
        return stats.chi2_contingency(table[:, table.sum(0) >= 20]).pvalue > FALSE_ALARM

    return is_even(lambda x: np.searchsorted(edges, x)) and is_even(lambda x: x % 4)
