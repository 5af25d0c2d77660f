"""Linear and logistic regression, against statsmodels and scikit-learn."""

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn import linear_model

import spu_kernels as sk
from benchmarks.customers import FEATURES, TYPES, customers, imputed
from spu_kernels.learn import FitError, LinearRegression, LogisticRegression
from tests.learn.support import ROWS, assert_estimates, shared, small


def design(frame, features=("a", "b")):
    return sm.add_constant(imputed(frame, features), prepend=False, has_constant="add")


@pytest.mark.slow
def test_fourteen_coefficients_are_statsmodels_within_800_rounds(mpc):
    frame = customers(2000)
    table, before = shared(mpc, frame, **TYPES), mpc.traffic
    model = LogisticRegression().fit(table, "claimed", FEATURES)
    assert (mpc.traffic - before).rounds <= 800
    reference = sm.Logit(frame.claimed, design(frame, FEATURES)).fit(disp=0)
    assert len(reference.params) == 14
    assert_estimates(mpc.reveal(model.summary()), reference)
    np.testing.assert_allclose(mpc.reveal(model.predict_proba(table)), reference.predict(), atol=1e-4)


def outlier(frame):
    return frame.a.mask(frame.index == 0, 1e7)


FITS = {
    "plain": {},
    "gaps": {"a": lambda x: x.a.mask(x.index % 3 == 0), "y": lambda x: x.y.mask(x.index % 7 == 0)},
    "rare class": {"y": lambda x: x.y & (x.index < 12)},
    "strong feature": {"y": lambda x: (x.a > 5e4) ^ (abs(x.a - 5e4) < 2e3)},
    "outlier": {"a": outlier},
    "extreme units": {"a": lambda x: x.a * 1e10, "b": lambda x: x.b * 1e-10},
    "far from zero": {"a": lambda x: x.a + 1e8},
    "correlated": {"b": lambda x: x.a + x.b * 4e5},
}


@pytest.mark.parametrize("name", FITS)
@pytest.mark.one_in(4)
def test_logistic_regression_is_statsmodels(mpc, name):
    frame = small(**FITS[name])
    known = frame.dropna(subset="y").astype(float)
    x = design(known)
    units = x.std().replace(0, 1)  # statsmodels' own steps need moderate units
    reference = sm.Logit(known.y, x / units).fit(disp=0)
    summary = mpc.reveal(LogisticRegression().fit(shared(mpc, frame), "y").summary())
    assert_estimates(summary[["coefficient", "standard_error"]].mul(units.to_numpy(), axis=0), reference)


FAILURES = {
    "one class": ({"y": 1}, "one class only"),
    "no rows": ({"y": np.nan}, "too few rows"),
    "other labels": ({"y": lambda x: x.y + 1}, "other than 0 and 1"),
    "collinear": ({"b": lambda x: 2 * x.a}, "collinear"),
    "separated": ({"y": lambda x: x.a > 5e4}, "separate the classes"),
    "partly separated": ({"b": lambda x: x.y & (x.index < 20)}, "separate the classes"),
    "infinite": ({"a": lambda x: x.a.mask(x.index == 3, np.inf)}, "infinity"),
    "few digits": ({"a": lambda x: 2**23 + x.index % 3}, "varies too little"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FAILURES)
@pytest.mark.one_in(2)
def test_a_failed_fit_says_why(mpc, name):
    changes, message = FAILURES[name]
    model = LogisticRegression().fit(shared(mpc, small(**changes)), "y")
    with pytest.raises(FitError, match=message):
        mpc.reveal(model.summary())


@pytest.mark.slow
def test_a_constant_column_gets_no_weight(mpc):
    frame = small(b=0.1)
    summary = mpc.reveal(LogisticRegression().fit(shared(mpc, frame), "y").summary())
    assert summary.coefficient[1] == 0
    assert_estimates(summary, sm.Logit(frame.y, design(frame, ["a"])).fit(disp=0))


@pytest.mark.slow
def test_nothing_made_from_an_unconverged_fit_is_revealed(mpc, tmp_path):
    table = shared(mpc, small())
    mpc.save(LogisticRegression(max_iter=1).fit(table, "y"), tmp_path)
    model = mpc.load(tmp_path)
    for result in (model, model.summary()):
        with pytest.raises(FitError, match="not converged"):
            mpc.reveal(result)
    scores = model.predict_proba(table)
    for result in (scores, sk.learn.rmse(table.assign(p=scores), "y", "p"), model.summary().head(1)):
        with pytest.raises(sk.RangeError, match="fit failed or did not converge"):
            mpc.reveal(result)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["collinear", "separated"])
@pytest.mark.one_in(2)
def test_a_penalty_gives_scikit_learns_answer(mpc, name):
    frame = small(**FAILURES[name][0]).assign(a=lambda x: x.a / 2e4, b=lambda x: x.b / 2e4)
    summary = mpc.reveal(LogisticRegression(C=1.0).fit(shared(mpc, frame), "y").summary())
    reference = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-10)
    reference.fit(frame[["a", "b"]].astype(float), frame.y)
    np.testing.assert_allclose(summary.coefficient, [*reference.coef_[0], *reference.intercept_], 1e-3, 1e-6)


@pytest.mark.slow
def test_stopping_early_saves_rounds(mpc):
    frame = small()
    table, before = shared(mpc, frame), mpc.traffic
    model = LogisticRegression(max_iter=1000, early_stopping=True).fit(table, "y")
    assert (mpc.traffic - before).rounds < 1000
    assert_estimates(mpc.reveal(model).summary(), sm.Logit(frame.y, design(frame)).fit(disp=0))


@pytest.mark.slow
def test_least_squares_skips_absent_rows_and_finds_the_categories_of_text(mpc):
    frame, features = customers(ROWS), ["age", "region", "premium"]
    frame.loc[frame.year == 2015, "region"] = "abroad"
    whole = mpc.table("alice", lambda: frame[[*features, "year", "cost"]])
    model = LinearRegression(max_categories=5).fit(whole.filter(lambda t: t["year"] > 2015), "cost", features)
    kept = frame[frame.year > 2015]
    reference = sm.OLS(kept.cost, design(kept, features)).fit()
    summary = mpc.reveal(model.summary())
    assert list(summary.category.dropna()) == sorted(kept.region.dropna().unique())
    assert_estimates(summary, reference)
    # A new category counts as a missing one.
    rows = design(kept, features).reindex(frame.index)
    own = frame[["age", "premium"]].fillna(kept[["age", "premium"]].mean())
    wanted = reference.predict(rows.fillna(own).fillna(rows.mean()))
    np.testing.assert_allclose(mpc.reveal(model.predict(whole)), wanted, rtol=1e-4)


@pytest.mark.thorough
def test_too_many_categories_are_an_error(mpc):
    table = mpc.table("alice", lambda: customers(ROWS)[["region", "cost"]])
    with pytest.raises(FitError, match="max_categories"):
        mpc.reveal(LinearRegression(max_categories=3).fit(table, "cost"))


@pytest.mark.thorough
@pytest.mark.parametrize("name", FITS)
def test_least_squares_is_statsmodels(mpc, name):
    frame = small(**FITS[name]).assign(y=lambda x: 1e5 * x.y + 3e5)
    known = frame.dropna(subset="y").astype(float)
    units = design(known).std().replace(0, 1)
    summary = mpc.reveal(LinearRegression().fit(shared(mpc, frame), "y").summary())
    summary = summary[["coefficient", "standard_error"]].mul(units.to_numpy(), axis=0)
    assert_estimates(summary, sm.OLS(known.y, design(known) / units).fit())


@pytest.mark.thorough
@pytest.mark.parametrize(
    "options",
    [{}, {"numbers": "fixed"}, {"ring": 128}, {"protocol": "two_party"}, {"exact_truncation": True}],
    ids=str,
)
def test_the_sessions_options_change_no_estimate(options):
    frame = small()
    with sk.simulate(**options) as mpc:
        model = LogisticRegression().fit(table := shared(mpc, frame), "y")
        assert_estimates(
            mpc.reveal(model.summary()), reference := sm.Logit(frame.y, design(frame)).fit(disp=0)
        )
        np.testing.assert_allclose(mpc.reveal(model.predict_proba(table)), reference.predict(), atol=1e-4)
