"""Models from their own libraries and exporters, and what onnxruntime makes of them."""

import functools
import warnings

import lightgbm
import numpy as np
import onnxmltools
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import compose, datasets, ensemble, impute, linear_model, neural_network, pipeline, preprocessing

import spu_kernels as sk


@functools.cache
def data(name, missing=False):
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    x = x.astype(np.float32)
    return np.where(np.random.default_rng(0).random(x.shape) < 0.15 * missing, np.nan, x), y


def _scaled(estimator):
    return pipeline.make_pipeline(preprocessing.StandardScaler(), estimator)


def _by_column(seed):
    numbers = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.MinMaxScaler())
    columns = compose.make_column_transformer(
        (numbers, [0, 3, 12]), (impute.SimpleImputer(strategy="median"), [1, 6])
    )
    return pipeline.make_pipeline(columns, linear_model.Ridge(1 + seed))


# The estimator for a seed, its data, and whether values are missing there.
ESTIMATORS = {
    "logistic": (lambda seed: _scaled(linear_model.LogisticRegression(C=1 + seed)), "breast_cancer", False),
    "logistic of three": (lambda seed: _scaled(linear_model.LogisticRegression(C=1 + seed)), "wine", False),
    "columns": (_by_column, "wine", True),
    "perceptron": (
        lambda seed: _scaled(neural_network.MLPClassifier(8, max_iter=50, random_state=seed)),
        "wine",
        False,
    ),
    "forest": (
        lambda seed: ensemble.RandomForestClassifier(9, max_depth=4, random_state=seed),
        "breast_cancer",
        False,
    ),
    "deep forest": (
        lambda seed: ensemble.RandomForestRegressor(3, max_depth=9, random_state=seed),
        "diabetes",
        False,
    ),
    "boosting": (
        lambda seed: ensemble.GradientBoostingClassifier(n_estimators=10, subsample=0.7, random_state=seed),
        "breast_cancer",
        False,
    ),
    "boosting of three": (
        lambda seed: ensemble.GradientBoostingClassifier(n_estimators=4, subsample=0.7, random_state=seed),
        "wine",
        False,
    ),
    "xgboost": (
        lambda seed: xgboost.XGBClassifier(
            n_estimators=8, max_depth=3, subsample=0.7, random_state=seed, n_jobs=1
        ),
        "breast_cancer",
        True,
    ),
    "xgboost on whole numbers": (
        lambda seed: xgboost.XGBClassifier(
            n_estimators=1, max_depth=3, subsample=0.7, random_state=seed, n_jobs=1
        ),
        "digits",
        False,
    ),
    "lightgbm": (
        lambda seed: lightgbm.LGBMClassifier(
            n_estimators=8, max_depth=4, reg_lambda=seed, verbose=-1, n_jobs=1
        ),
        "breast_cancer",
        True,
    ),
    "deep lightgbm": (
        lambda seed: lightgbm.LGBMRegressor(
            n_estimators=3, max_depth=7, min_child_samples=4 + seed, verbose=-1, n_jobs=1
        ),
        "diabetes",
        True,
    ),
}


def exported(estimator, x):
    library, types = (
        type(estimator).__module__.partition(".")[0],
        [("x", FloatTensorType([None, x.shape[1]]))],
    )
    if library == "sklearn":
        last = estimator[-1] if isinstance(estimator, pipeline.Pipeline) else estimator
        # skl2onnx refuses an isolation forest without this.
        opsets = {"": 18, "ai.onnx.ml": 3} if isinstance(last, ensemble.IsolationForest) else None
        return skl2onnx.to_onnx(estimator, x[:1], target_opset=opsets)
    return getattr(onnxmltools, f"convert_{library}")(estimator, initial_types=types)


@functools.cache
def trained(name, seed=0):
    """The estimator, its model, and its rows."""
    make, dataset, missing = ESTIMATORS[name]
    x, y = data(dataset, missing)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        estimator = make(seed).fit(x, y)
        return estimator, exported(estimator, x), x


def served(path, *inputs, **options):
    """Bob has the weights, and Alice the inputs."""
    function, weights = sk.onnx.load(path)
    with sk.simulate(**{"check": False} | options) as mpc:
        shared = mpc.input("bob", lambda: weights), *mpc.input("alice", lambda: inputs)
        return mpc.reveal(mpc.run(function, *shared), to="alice")


def assert_same(outputs, expected, rtol=2e-3, atol=1e-3):
    for got, wanted in zip(outputs, expected, strict=True):
        assert got.shape == wanted.shape
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol, atol)
        else:
            np.testing.assert_array_equal(got, wanted)
