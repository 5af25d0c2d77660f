"""Metrics against scikit-learn and SciPy, and weights of evidence against pandas."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

import spu_kernels as sk
from benchmarks.customers import REGIONS, customers
from tests.learn.support import shared, small

REFERENCES = {
    "roc_auc": metrics.roc_auc_score,
    "ks": lambda y, p: stats.ks_2samp(p[y == 1], p[y == 0]).statistic,
    "accuracy": metrics.accuracy_score,
    "rmse": metrics.root_mean_squared_error,
}


@pytest.mark.parametrize("name", REFERENCES)
def test_a_metric_counts_ties_and_skips_gaps(mpc, name):
    frame = small(b=lambda x: (x.b * -1000).round().mask(x.index < 9), y=lambda x: x.y.mask(x.index > 190))
    table = shared(mpc, frame).filter(lambda t: t["a"] > 4e4)
    kept = frame[frame.a > 4e4].dropna()
    wanted = REFERENCES[name](kept.y, kept.b)
    assert mpc.reveal(getattr(sk.learn, name)(table, "y", "b")) == pytest.approx(wanted, 1e-5)


def test_one_class_has_no_auc(mpc):
    assert np.isnan(mpc.reveal(sk.learn.roc_auc(shared(mpc, small(y=1)), "y", "b")))


@pytest.mark.parametrize(("name", "changes"), [("roc_auc", {"y": lambda x: x.y + 1}), ("accuracy", {})])
def test_other_numbers_than_classes_are_an_error(mpc, name, changes):
    with pytest.raises(sk.RangeError, match="a metric needs classes"):
        mpc.reveal(getattr(sk.learn, name)(shared(mpc, small(**changes)), "y", "b"))


@pytest.mark.slow
def test_weights_of_evidence_are_those_of_a_cross_table(mpc):
    frame = customers(1000)[["income", "region", "claims", "claimed"]]
    table = shared(mpc, frame, region=REGIONS)
    model = sk.learn.WeightOfEvidence(max_bin=5).fit(table, "claimed", ["income", "region"])
    summary, weighed = mpc.reveal((model.summary(), model.transform(table)["income"]))
    edges = np.nanquantile(frame.income.astype(np.float32), [0.2, 0.4, 0.6, 0.8], method="inverted_cdf")
    np.testing.assert_array_equal(summary.upper[:5], [*edges, np.inf])
    bins = {
        "income": np.where(frame.income.isna(), 5, np.searchsorted(edges, frame.income.astype(np.float32))),
        "region": frame.region.fillna("~"),
    }
    for name, own in bins.items():
        counts, rows = pd.crosstab(own, frame.claimed), summary[summary.feature == name]
        shares = counts / counts.sum()
        weights = np.log(shares[False] / shares[True])
        assert (list(rows.rows), list(rows.positives)) == (list(counts.sum(axis=1)), list(counts[True]))
        np.testing.assert_allclose(rows.weight, weights, atol=1e-5)
        np.testing.assert_allclose(rows.information_value, (shares[False] - shares[True]) @ weights, 1e-4)
    np.testing.assert_array_equal(weighed, summary.weight[bins["income"]])
