"""Whole models, against onnxruntime, with the weights and the input secret at different owners."""

from pathlib import Path

import jax
import numpy as np
import pytest
from sklearn import ensemble, linear_model, pipeline, preprocessing

import spu_kernels as sk
from tests.onnx.graphs import reference, saved
from tests.onnx.models import ESTIMATORS, assert_same, data, exported, served, trained
from tests.support import grid

FIXTURES = Path(__file__).parent / "fixtures"
PROTOCOLS = ["masked", pytest.param("two_party", marks=pytest.mark.slow)]


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.one_in(5)
def test_a_classical_model(name, protocol, tmp_path):
    _, model, x = trained(name)
    path, x = saved(model, tmp_path), x[:600] if protocol == "masked" else x[::15][:40]
    function, weights = sk.onnx.load(path)
    assert_same(jax.jit(function)(weights, x), reference(path, x), 1e-5, 1e-5)
    assert_same(served(path, x, protocol=protocol), reference(path, x), 1e-5, 1e-5)
    if not np.isnan(x).any() and name != "deep forest":
        assert_same(served(path, x, protocol=protocol, numbers="fixed"), reference(path, x))


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("exporter", ["dynamo", "script"])
@pytest.mark.one_in(3)
@pytest.mark.slow
def test_a_network_from_pytorch(exporter, protocol):
    path, x = FIXTURES / f"{exporter}_0.onnx", grid(0, 3, 3, 8, 8)
    [got], [wanted] = served(path, x, protocol=protocol), reference(path, x)
    assert_same([got, got.argmax(1)], [wanted, wanted.argmax(1)])


def test_fixed_point_warns_where_a_value_is_within_a_step_of_a_threshold(tmp_path):
    """These columns take evenly spaced values, so a midpoint between two is all but a third."""
    _, model, x = trained("deep forest")
    with pytest.warns(sk.PrecisionWarning, match='numbers="float"'):
        served(saved(model, tmp_path), x, numbers="fixed", check=True)


def test_a_scaler_and_a_logistic_regression_on_incomes(tmp_path):
    random = np.random.default_rng(0)
    x = np.float32(
        np.c_[random.lognormal(11, 1, 200), random.uniform(18, 90, 200), random.uniform(0, 5e7, 200)]
    )
    y = x[:, 0] / 6e4 + x[:, 2] / 2e7 + random.normal(size=200) > 2.5
    estimator = pipeline.make_pipeline(preprocessing.MinMaxScaler(), linear_model.LogisticRegression())
    path = saved(exported(estimator.fit(x, y.astype(int)), x), tmp_path)
    assert_same(served(path, x), reference(path, x), 1e-5, 1e-5)


def test_columns_in_real_units(tmp_path):
    x, y = data("wine")
    x = x * np.float32(10.0 ** np.resize([0, 3, 6, -1], 13))
    path = saved(exported(ESTIMATORS["logistic"][0](0).fit(x, y), x), tmp_path)
    assert_same(served(path, x), reference(path, x))


def test_a_class_that_is_text_is_its_place_among_the_names(tmp_path):
    x, y = data("iris")
    names = np.array(["rosé", "blanc", "rouge"])
    estimator = linear_model.LogisticRegression(max_iter=500).fit(x, names[y])
    labels, _ = served(saved(exported(estimator, x), tmp_path), x)
    np.testing.assert_array_equal(estimator.classes_[labels], estimator.predict(x))


def test_a_hundred_trees_on_twenty_thousand_rows(tmp_path):
    x, y = data("breast_cancer")
    estimator = ensemble.GradientBoostingClassifier(n_estimators=100, max_depth=3, max_features=3).fit(x, y)
    function, weights = sk.onnx.load(saved(exported(estimator, x), tmp_path))
    cost = sk.cost(function, weights, jax.ShapeDtypeStruct((20_000, 30), np.float32), numbers="fixed")
    print(repr(cost))
    assert cost.rounds <= 15 and cost.bytes <= 1.5e9


@pytest.mark.pretrained
@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["masked", "two_party"])
def test_minilm_embeds_a_sentence(protocol):
    import huggingface_hub as hub
    import tokenizers

    path, words = (
        hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", x) for x in ("onnx/model.onnx", "tokenizer.json")
    )
    tokenizer = tokenizers.Tokenizer.from_file(words)
    tokens = np.array(
        [[*np.trim_zeros(tokenizer.compile().encode("Nobody else reads this sentence.").ids), 0]]
    )
    inputs = tokens, (tokens > 0).astype(np.int64), np.zeros_like(tokens)
    got, wanted = (
        x[0][0, :-1].mean(0, np.float64)
        for x in (served(path, *inputs, protocol=protocol, numbers="fixed"), reference(path, *inputs))
    )
    cosine = got @ wanted / np.linalg.norm(got) / np.linalg.norm(wanted)
    print(f"{protocol}: 1 - cosine = {1 - cosine:.1e}")
    assert cosine >= 0.9999
