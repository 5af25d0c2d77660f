"""k-means, against scikit-learn on standardised columns."""

import numpy as np
import pytest
from sklearn import cluster, metrics, preprocessing

from spu_kernels.learn import FitError, KMeans
from tests.learn.support import ROWS, shared, small

pytestmark = pytest.mark.slow

GROUPS = np.arange(ROWS) % 3


def test_clusters_are_scikit_learns(mpc):
    frame = small(a=lambda x: x.a + 1.5e5 * GROUPS, b=lambda x: x.b + (GROUPS == 1) / 100, y=3)
    frame.loc[1, "a"] = np.nan
    table = shared(mpc, frame)
    model = KMeans(n_clusters=3, early_stopping=True).fit(table)
    filled = frame.fillna(frame.mean()).astype(float)
    wanted = cluster.KMeans(3, n_init=10, random_state=0).fit_predict(preprocessing.scale(filled))
    labels = mpc.reveal(model.predict(table))
    assert metrics.adjusted_rand_score(wanted, labels) == 1
    summary = mpc.reveal(model.summary())
    np.testing.assert_allclose(summary.centre, filled.groupby(labels).mean().stack(), rtol=1e-3)
    assert list(summary.rows[::3]) == list(np.bincount(labels.astype(int)))


def test_it_says_if_it_has_not_converged(mpc):
    with pytest.raises(FitError, match="not converged"):
        mpc.reveal(KMeans(n_clusters=3, max_iter=1).fit(shared(mpc, small())).summary())


def test_it_needs_a_row_for_each_cluster(mpc):
    table = shared(mpc, small(y=range(ROWS))).filter(lambda t: t["y"] < 2)
    with pytest.raises(FitError, match="too few rows"):
        mpc.reveal(KMeans(n_clusters=3, max_iter=2).fit(table))
