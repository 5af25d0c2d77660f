"""Estimators at their libraries' default settings, on columns in their own units and with gaps."""

import functools

import jax
import lightgbm
import numpy as np
import pandas as pd
import pytest
import skl2onnx
import sklearn
from sklearn import compose, ensemble, impute, pipeline, preprocessing, svm

import spu_kernels as sk
from tests.onnx.graphs import reference, saved
from tests.onnx.models import assert_same, exported, served
from tests.onnx.test_outlines import outline_of

TRAINING = 400
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning:sklearn")


@functools.cache
def customers():
    """Rows, the same with a tenth of the cells missing, and three targets."""
    random, count = np.random.default_rng(0), 1000
    income, age, debt, drift, region, claims = columns = (
        random.lognormal(11, 1, count),
        random.integers(18, 90, count),
        random.uniform(0, 5e6, count),
        random.normal(0, 1e-3, count),
        random.integers(0, 6, count),
        random.poisson(1, count),
    )
    risk = np.log(income) + age / 20 + debt / 1e6 + 500 * drift + np.isin(region, [1, 4]) + claims / 4
    risk += random.normal(-16.5, 1, count)
    whole = np.float32(columns).T
    targets = {"two": np.int64(risk > 0), "four": np.digitize(risk, [-1, 0, 1]), "real": 5e4 + 1e4 * risk}
    return whole, np.where(random.random(whole.shape) < 0.1, np.nan, whole), targets


def imputed(*steps):
    return pipeline.make_pipeline(impute.SimpleImputer(), *steps)


def scaled(estimator):
    return imputed(preprocessing.StandardScaler(), estimator)


def coded(estimator):
    encoder = compose.make_column_transformer((preprocessing.OrdinalEncoder(), [4]), remainder="passthrough")
    return pipeline.make_pipeline(encoder, estimator)


QUIET, SEEDED = {"verbose": -1, "n_jobs": 1}, {"random_state": 0}
USUAL = {
    "LGBMClassifier": (lightgbm.LGBMClassifier(**QUIET), "two"),
    "RandomForestClassifier": (ensemble.RandomForestClassifier(**SEEDED), "two"),
    "IsolationForest": (ensemble.IsolationForest(**SEEDED), "two"),
    "SVC": (svm.SVC(), "two"),
}
VARIANTS = {
    "LGBMClassifier of four": (lightgbm.LGBMClassifier(**QUIET), "four"),
    "LGBMClassifier with categories": (lightgbm.LGBMClassifier(**QUIET), "two"),
    "LGBMRegressor": (lightgbm.LGBMRegressor(**QUIET), "real"),
    "RandomForestClassifier of four": (ensemble.RandomForestClassifier(**SEEDED), "four"),
    "RandomForestClassifier, coded": (coded(ensemble.RandomForestClassifier(**SEEDED)), "two"),
    "RandomForestRegressor": (ensemble.RandomForestRegressor(**SEEDED), "real"),
    "HistGradientBoostingClassifier": (ensemble.HistGradientBoostingClassifier(), "two"),
    "IsolationForest, scaled": (scaled(ensemble.IsolationForest(n_estimators=10, **SEEDED)), "two"),
    "SVC of four": (svm.SVC(), "four"),
    "SVC of four, scaled": (scaled(svm.SVC()), "four"),
    "SVC with probabilities": (scaled(svm.SVC(probability=True, **SEEDED)), "two"),
    "SVC of four with probabilities": (scaled(svm.SVC(probability=True, **SEEDED)), "four"),
    "SVC, linear": (scaled(svm.SVC(kernel="linear")), "four"),
    "SVC, polynomial": (imputed(svm.SVC(kernel="poly")), "two"),
    "SVC, sigmoid": (imputed(svm.SVC(kernel="sigmoid")), "two"),
    "SVC, narrow": (scaled(svm.SVC(gamma=10)), "two"),
    "SVR": (imputed(svm.SVR(C=1e4)), "real"),
    "LinearSVR": (scaled(svm.LinearSVR(C=1e4, max_iter=10**5, **SEEDED)), "real"),
    "OneClassSVM": (imputed(svm.OneClassSVM()), "two"),
}


@functools.cache
def model_of(name):
    (estimator, target), (whole, gaps, targets) = (USUAL | VARIANTS)[name], customers()
    x = whole if isinstance(estimator, svm.SVC) else gaps  # alone, it cannot be fitted to gaps
    options = {"categorical_feature": [4]} if "categories" in name else {}
    return exported(estimator.fit(x[:TRAINING], targets[target][:TRAINING], **options), x)


def assert_close(outputs, expected):
    """Labels are equal, and the error of a score is relative to the largest."""
    assert_same(outputs, expected, 0, 1e-4 * np.nanmax(np.abs(expected[-1])))


def check(name, tmp_path, count, **options):
    """The owner has the model, and the others its outline."""
    path, x = saved(model_of(name), tmp_path), customers()[1][TRAINING:]
    function, weights = sk.onnx.load(outline_of(path))[0], sk.onnx.load(path)[1]
    assert_close(jax.jit(function)(weights, x), reference(path, x))
    with sk.simulate(check=False, **options) as mpc:
        shared = mpc.input("bob", lambda: weights), mpc.input("alice", lambda: x[:count])
        assert_close(mpc.reveal(mpc.run(function, *shared), to="alice"), reference(path, x[:count]))


SLOW = pytest.mark.slow


@pytest.mark.parametrize("name", [pytest.param(x, marks=[SLOW] * ("Forest" in x)) for x in USUAL])
def test_a_default_model(name, tmp_path):
    check(name, tmp_path, 60)


@pytest.mark.slow
@pytest.mark.one_in(5)
@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant(name, tmp_path):
    check(name, tmp_path, 40)


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["LGBMClassifier", "SVC"])
def test_two_parties(name, tmp_path):
    check(name, tmp_path, 3, protocol="two_party")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SVC", "RandomForestClassifier"])
def test_fixed_point(name, tmp_path):
    """Without the column whose values are too close together for it."""
    whole, _, targets = customers()
    x = np.delete(whole, 3, 1)
    estimator = sklearn.clone(USUAL[name][0]).fit(x[:TRAINING], targets["two"][:TRAINING])
    path, x = saved(exported(estimator, x), tmp_path), x[-20:]
    assert_same(served(path, x, numbers="fixed"), reference(path, x))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["LGBMClassifier", "SVC"])
@pytest.mark.parametrize("way", ["public weights", "public rows", "checked", "prepared", "tiles"])
@pytest.mark.one_in(5)
def test_other_ways_to_run(name, way, tmp_path):
    path, x = saved(model_of(name), tmp_path), customers()[1][-(200 if way == "tiles" else 10) :]
    function, weights = sk.onnx.load(path)
    options = {"memory": 50_000_000} if way == "tiles" else {}
    if options:
        assert sk.cost(function, weights, x, **options).rounds > sk.cost(function, weights, x).rounds
    with sk.simulate(check=way == "checked", **options) as mpc:
        shared = (
            weights if way == "public weights" else mpc.input("bob", lambda: weights),
            x if way == "public rows" else mpc.input("alice", lambda: x),
        )
        if way == "prepared":
            mpc.prepare(function, *shared)
        assert_close(mpc.reveal(mpc.run(function, *shared), to="alice"), reference(path, x))


@pytest.mark.slow
def test_rows_far_from_every_support_vector(tmp_path):
    path, x = saved(model_of("SVC"), tmp_path), customers()[0][:60].copy()
    x[:6, 2] = 3e7, 5e7, 1e12, 1e25, np.inf, -np.inf
    assert_close(served(path, x), reference(path, x))


@pytest.mark.slow
@pytest.mark.parametrize("target", ["two", "four"])
@pytest.mark.parametrize("depth", [None, 6])
def test_equal_votes_go_to_the_first_class(target, depth, tmp_path):
    """Every leaf is pure, and its vote of 0.01 is no binary fraction."""
    whole, _, targets = customers()
    count = 12 if depth else 100
    estimator = ensemble.RandomForestClassifier(max_depth=depth, **SEEDED)
    path = saved(exported(estimator.fit(whole[:count], targets[target][:count]), whole), tmp_path)
    votes = np.sort(estimator.predict_proba(whole))
    x = whole[votes[:, -1] == votes[:, -2]]
    assert len(x) >= 5
    np.testing.assert_array_equal(estimator.predict(x), reference(path, x)[0])
    function, weights = sk.onnx.load(path)
    np.testing.assert_array_equal(jax.jit(function)(weights, x)[0], estimator.predict(x))
    np.testing.assert_array_equal(served(path, x.repeat(10, 0))[0], estimator.predict(x).repeat(10))


@pytest.mark.slow
def test_a_pipeline_on_a_data_frame_with_classes_that_are_text(tmp_path):
    whole, gaps, targets = customers()
    frame = pd.DataFrame({"income": gaps[:, 0], "debt": gaps[:, 2], "region": np.int64(whole[:, 4])})
    columns = compose.make_column_transformer(
        (preprocessing.OrdinalEncoder(), ["region"]),
        (imputed(preprocessing.StandardScaler()), ["income", "debt"]),
    )
    names = np.array(["low", "fair", "high", "severe"])[targets["four"]]
    estimator = pipeline.make_pipeline(columns, svm.SVC()).fit(frame[:TRAINING], names[:TRAINING])
    path = saved(skl2onnx.to_onnx(estimator, frame[:1]), tmp_path)
    inputs = [frame[[name]].to_numpy()[-40:] for name in frame]
    (labels, scores), (texts, wanted) = served(path, *inputs), reference(path, *inputs)
    assert estimator.classes_[labels].tolist() == texts.tolist()
    assert_close([scores], [wanted])


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator",
    [
        ensemble.RandomForestClassifier(10, **SEEDED),
        ensemble.IsolationForest(n_estimators=10, **SEEDED),
        svm.SVC(),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_outlines_tell_trainings_apart_only_by_a_rounded_size(estimator, tmp_path):
    whole, _, targets = customers()
    outlines, shapes = set(), set()
    for start in range(0, 1000, 200):
        x, y = whole[start : start + 200], targets["four"][start : start + 200]
        path = outline_of(saved(exported(estimator.fit(x, y), x), tmp_path))
        outlines.add(path.read_bytes())
        shapes.add(tuple(each.shape for each in sk.onnx.load(path)[1].values()))
    assert len(outlines) == len(shapes) <= 2
