"""What all models share: saves, partitions, refusals, and what they show."""

from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm

import spu_kernels as sk
from benchmarks.customers import REGIONS, customers, imputed
from spu_kernels import learn
from tests.learn.support import assert_estimates, shared, small
from tests.learn.test_boosting import SETTINGS, discrete


@pytest.mark.slow
def test_a_saved_model_scores_rows_of_other_types_in_another_session(tmp_path):
    frame = customers(300)[["claims", "region", "cost"]]
    with sk.simulate(check=False) as mpc:
        mpc.save(learn.LinearRegression().fit(shared(mpc, frame, region=REGIONS), "cost"), tmp_path)
    with sk.simulate(check=False) as mpc:
        table = mpc.table("bob", lambda: frame[["region", "claims"]], types={"claims": "float32"})
        scores = mpc.reveal(mpc.load(tmp_path).predict(table))
    x = sm.add_constant(imputed(frame, ["claims", "region"]))
    np.testing.assert_allclose(scores, sm.OLS(frame.cost, x).fit().predict(), rtol=1e-5)


@pytest.mark.slow
def test_predictions_do_not_show_which_rows_passed_a_filter(mpc):
    table = shared(mpc, frame := small())
    model, kept = learn.LogisticRegression().fit(table, "y"), table.filter(lambda t: t["b"] > 0)
    scores = model.predict_proba(kept)
    with pytest.raises(sk.UnsupportedError, match="which rows passed"):
        mpc.reveal(scores)
    wanted = mpc.reveal(model.predict_proba(table))[frame.b > 0]
    np.testing.assert_allclose(np.sort(mpc.reveal(kept.assign(p=scores)[["p"]]).p), np.sort(wanted), 1e-5)


@pytest.mark.slow
def test_a_function_of_a_row_takes_a_revealed_model_and_refuses_a_secret_one(mpc):
    table = shared(mpc, frame := small())
    model = learn.LogisticRegression().fit(table, "y")
    with pytest.raises(sk.UnsupportedError, match="cannot close over a secret model"):
        table.assign(p=lambda t: model.predict_proba(t))
    scores = mpc.reveal(table.assign(p=mpc.reveal(model).predict_proba)["p"])
    wanted = sm.Logit(frame.y, sm.add_constant(frame[["a", "b"]].astype(float))).fit(disp=0).predict()
    np.testing.assert_allclose(scores, wanted, atol=1e-4)


MODELS = {
    "logistic": learn.LogisticRegression,
    "linear": learn.LinearRegression,
    "classifier": lambda: learn.GradientBoostingClassifier(**SETTINGS),
    "regressor": lambda: learn.GradientBoostingRegressor(**SETTINGS),
    "evidence": learn.WeightOfEvidence,
    "clusters": lambda: learn.KMeans(2, max_iter=20),
}


def fitted(name, table):
    return MODELS[name]().fit(table, *([] if name == "clusters" else ["y"]))


def applied(model, table):
    if isinstance(model, learn.WeightOfEvidence):
        return model.transform(table)["a"]
    return getattr(model, "predict_proba", model.predict)(table)


@pytest.mark.slow
def test_stored_models_score_as_they_did(mpc):
    """Each was saved beside its scores of these rows."""
    table = shared(mpc, discrete()[:20], region=REGIONS)
    stored = mpc.load(Path(__file__).parents[1] / "fixtures/models")
    assert stored.keys() == MODELS.keys()
    for model, scores in stored.values():
        np.testing.assert_allclose(*mpc.reveal((applied(model, table), scores)), atol=1e-5, equal_nan=False)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.one_in(6)
def test_a_fit_that_fails_looks_like_one_that_does_not(mpc, name):
    """Nobody hears of the failure before a reveal. A sort's bytes may be random, so this counts rounds."""
    rounds = []
    for frame in (small(), small(a=np.inf, b=np.nan, y=np.nan)):
        table, before = shared(mpc, frame), mpc.traffic
        fitted(name, table).summary()
        rounds.append((mpc.traffic - before).rounds)
    assert rounds[0] == rounds[1]


@pytest.mark.thorough
@pytest.mark.filterwarnings("error::spu_kernels.PrecisionWarning")
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("numbers", ["float", "fixed"])
def test_a_simulations_range_check_raises_no_false_alarm(name, numbers):
    def scores(**options):
        with sk.simulate(**options) as mpc:
            table = shared(mpc, small())
            model = fitted(name, table)
            own = applied(model, table)
            mpc.reveal((model, model.summary(), learn.rmse(table.assign(p=own), "y", "p")))
            return mpc.reveal(mpc.run(lambda x: 2 * sk.fixed(x), own))

    np.testing.assert_allclose(scores(numbers=numbers), scores(check=False), atol=1e-3)


@pytest.mark.thorough
@pytest.mark.parametrize("name", MODELS)
def test_a_table_with_no_rows_is_an_error(mpc, name):
    with pytest.raises(learn.FitError, match="too few rows"):
        mpc.reveal(fitted(name, shared(mpc, small()[:0])).summary())


def in_partitions(workers, frame, folder):
    for number, part in enumerate(np.array_split(frame.index, 2)):
        frame.loc[part].to_parquet(folder / f"{number}.parquet")
    return workers.table("alice", lambda: sorted(folder.glob("*.parquet")))


@pytest.mark.thorough
@pytest.mark.parametrize("kind", [sm.Logit, sm.OLS])
def test_a_regression_takes_partitions(mpc, tmp_path, kind):
    frame = small().sort_values("y")
    model = learn.LogisticRegression() if kind is sm.Logit else learn.LinearRegression()
    with sk.dask.Workers(mpc) as workers:
        model.fit(in_partitions(workers, frame, tmp_path), "y")
    x = sm.add_constant(frame[["a", "b"]].astype(float), prepend=False)
    assert_estimates(mpc.reveal(model.summary()), kind(frame.y, x).fit(disp=0))


@pytest.mark.thorough
@pytest.mark.parametrize("kind", [learn.GradientBoostingClassifier, learn.GradientBoostingRegressor])
def test_boosting_takes_partitions(mpc, tmp_path, kind):
    frame = discrete().drop(columns="cost").sort_values("region")

    whole = mpc.table("alice", lambda: frame)
    wanted = mpc.reveal(applied(kind(max_categories=4, **SETTINGS).fit(whole, "y"), whole))
    with sk.dask.Workers(mpc) as workers:
        table = in_partitions(workers, frame, tmp_path)
        own = applied(kind(max_categories=4, **SETTINGS).fit(table, "y"), table)
        np.testing.assert_allclose(np.ravel(mpc.reveal([*map(own.get_partition, (0, 1))])), wanted, atol=1e-3)
        error = learn.rmse(table.map_partitions(lambda t, p: t.assign(p=p), own), "y", "p")
    assert mpc.reveal(error) == pytest.approx(np.sqrt(np.mean((frame.y - wanted) ** 2)), 1e-3)


@pytest.mark.thorough
def test_a_fit_may_be_part_of_a_run(mpc):
    def train(table):
        return learn.LinearRegression().fit(table.assign(a=lambda t: t["a"] / 2), "y")

    frame = small()
    x = sm.add_constant(frame[["a", "b"]].astype(float) / [2, 1], prepend=False)
    assert_estimates(mpc.reveal(mpc.run(train, shared(mpc, frame))).summary(), sm.OLS(frame.y, x).fit())


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda t: learn.LinearRegression().fit(t, "z"), "no column 'z'"),
        (lambda t: learn.LinearRegression().fit(t, "cost", ["cost"]), "is the target"),
        (lambda t: learn.LogisticRegression().fit(t, "region"), "needs numbers or booleans"),
        (lambda t: learn.LogisticRegression().fit(small(), "y"), "not a DataFrame"),
        (lambda t: learn.LinearRegression().fit(t[["region"]], np.zeros(5)), "names of its columns"),
        (lambda t: learn.rmse(t, "cost", np.zeros(5)), "names of its columns"),
        (lambda t: learn.KMeans(3).predict(t), "not fitted yet"),
        (lambda t: learn.LogisticRegression(C=0), "C must be"),
        (lambda t: learn.GradientBoostingRegressor(max_depth=40), "max_depth"),
    ],
)
def test_a_mistake_is_named_before_anything_is_sent(mpc, mistake, message):
    table = mpc.table("alice", lambda: customers(5)[["region", "cost"]])
    before = mpc.traffic
    with pytest.raises(sk.Error, match=message):
        mistake(table)
    assert mpc.traffic == before
