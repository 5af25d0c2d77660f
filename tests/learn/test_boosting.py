"""Boosted trees, against XGBoost."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.metrics import roc_auc_score

import spu_kernels as sk
from benchmarks.customers import FEATURES, REGIONS, TYPES, customers, expanded
from spu_kernels.learn import FitError, GradientBoostingClassifier, GradientBoostingRegressor
from tests.learn.support import ROWS, shared, small

SETTINGS = {"n_estimators": 3, "max_depth": 3, "max_bin": 8}


def discrete():
    """Each value gets a bin of its own in both libraries, so they must grow the same trees."""
    random, rows = np.random.default_rng(0), 2 * ROWS
    frame = pd.DataFrame({"a": random.integers(-2, 3, rows) * 1e6, "b": random.integers(4, size=rows) / 1e3})
    frame["region"] = random.choice(REGIONS, rows)
    frame = frame.mask(random.random(frame.shape) < 0.15)
    margins = frame.a.fillna(-2e6) / 1e6 + frame.b.isna() + 2 * (frame.region == "south")
    return frame.assign(y=margins + random.logistic(size=rows) > 0, cost=1e4 * random.normal(margins + 50))


def by_hand(summary, row):
    """As the manual says to read a summary."""
    total = 0
    for _, nodes in summary.groupby("tree"):
        nodes, place = nodes.set_index("node"), 0
        while pd.isna((node := nodes.loc[place]).value):
            cell = 0 if pd.isna(node.feature) else row[node.feature]
            if pd.isna(node.feature) or pd.isna(cell):
                is_left = pd.isna(node.feature) or node.missing_left
            else:
                is_left = (
                    np.float32(cell if pd.isna(node.category) else cell == node.category) <= node.threshold
                )
            place = 2 * place + (1 if is_left else 2)
        total += node.value
    return total


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes", [{}, {"reg_lambda": 0, "min_child_weight": 8, "learning_rate": 1}], ids=str
)
@pytest.mark.one_in(2)
def test_a_classifier_grows_xgboosts_trees(mpc, changes):
    frame, features = discrete(), ["a", "b", "region"]
    table = shared(mpc, frame, region=REGIONS)
    model = GradientBoostingClassifier(**SETTINGS | changes).fit(table, "y", features)
    x = expanded(frame, features, drop_first=False)
    wanted = (
        xgboost.XGBClassifier(n_jobs=1, **SETTINGS | changes).fit(x, frame.y).predict(x, output_margin=True)
    )
    np.testing.assert_allclose(mpc.reveal(model.decision_function(table)), wanted, atol=1e-3)
    summary = mpc.reveal(model).summary()
    np.testing.assert_allclose(
        [by_hand(summary, x) for _, x in frame[:20].iterrows()], wanted[:20], atol=1e-3
    )


@pytest.mark.slow
def test_a_regressor_grows_xgboosts_trees_on_the_rows_that_are_present(mpc):
    frame, features = discrete(), ["a", "b", "region"]
    table = shared(mpc, frame, region=REGIONS)
    model = GradientBoostingRegressor(**SETTINGS).fit(table.filter(lambda t: t["y"]), "cost", features)
    x = expanded(frame, features, drop_first=False)[frame.y]
    wanted = xgboost.XGBRegressor(n_jobs=1, **SETTINGS).fit(x, frame.cost[frame.y]).predict(x)
    np.testing.assert_allclose(mpc.reveal(model.predict(table))[frame.y], wanted, rtol=1e-5)


@pytest.mark.thorough
def test_held_out_auc_is_xgboosts(mpc):
    train, test = customers(5000), customers(5000, seed=1)
    model = GradientBoostingClassifier().fit(shared(mpc, train, **TYPES), "claimed", FEATURES)
    ours = mpc.reveal(model.predict_proba(shared(mpc, test, **TYPES)))
    reference = xgboost.XGBClassifier(n_estimators=30, max_depth=4, max_bin=32, n_jobs=1)
    reference.fit(expanded(train, FEATURES, False), train.claimed)
    theirs = reference.predict_proba(expanded(test, FEATURES, False))[:, 1]
    assert roc_auc_score(test.claimed, ours) == pytest.approx(roc_auc_score(test.claimed, theirs), abs=0.01)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("y", "message"), [(0, "one class"), (np.nan, "too few rows"), (2, "other than 0 and 1")]
)
def test_a_failed_fit_says_why(mpc, y, message):
    with pytest.raises(FitError, match=message):
        mpc.reveal(GradientBoostingClassifier(**SETTINGS).fit(shared(mpc, small(y=y)), "y"))


@pytest.mark.thorough
@pytest.mark.parametrize("changes", [{"a": 1, "b": np.nan}, {"y": 7.5}], ids=str)
def test_constant_columns_give_the_mean(mpc, changes):
    table = shared(mpc, frame := small(**changes))
    model = GradientBoostingRegressor(**SETTINGS).fit(table, "y")
    np.testing.assert_allclose(mpc.reveal(model.predict(table)), frame.y.mean(), rtol=1e-5)


@pytest.mark.thorough
@pytest.mark.parametrize(
    "options", [{}, {"numbers": "fixed"}, {"ring": 128}, {"protocol": "two_party"}], ids=str
)
@pytest.mark.parametrize("features", [["a"], ["region"]], ids=str)
def test_the_sessions_options_change_no_tree(options, features):
    frame, settings = discrete(), SETTINGS | {"max_depth": 2}
    x = expanded(frame, features, drop_first=False)
    wanted = xgboost.XGBClassifier(n_jobs=1, **settings).fit(x, frame.y).predict_proba(x)[:, 1]
    with sk.simulate(**options) as mpc:
        model = GradientBoostingClassifier(**settings).fit(
            table := shared(mpc, frame, region=REGIONS), "y", features
        )
        np.testing.assert_allclose(mpc.reveal(model.predict_proba(table)), wanted, atol=1e-3)
