"""Where ONNX's own tests are silent, the answer is onnxruntime's."""

import itertools

import jax
import numpy as np
import pytest
from onnx import TensorProto

import spu_kernels as sk
from spu_kernels.versions import enable_x64
from tests.onnx.graphs import graph, node, reference, saved
from tests.onnx.models import assert_same, served

SMALL, LARGE = np.int64([100_000, -70_000, 2**31 - 1]), np.int64([5 * 10**9, -(2**40) - 1, 7])
_TO_LONG = {"to": TensorProto.INT64}
INTEGERS = {
    "Mul": ([node("Mul", "x x")], SMALL),
    "Add": ([node("Add", "x x")], SMALL),
    "ReduceSum": ([node("Abs", "x", "a"), node("ReduceSum", "a")], SMALL),
    "ReduceMean": ([node("ReduceMean", "x")], LARGE),
    "MatMul": ([node("MatMul", "x x")], SMALL),
    "Cast": ([node("Cast", "x", **_TO_LONG)], np.float32([5e9, -3e12, 1.5])),
    "from int32": ([node("Cast", "x", "a", **_TO_LONG), node("Mul", "a a")], np.int32(SMALL)),
    "to a float": ([node("Mul", "x x", "a"), node("Cast", "a", to=TensorProto.FLOAT)], SMALL),
    "compared": ([node("Mul", "x x", "a"), node("Greater", "a x")], SMALL),
    "divided": ([node("Mul", "x x", "a"), node("Div", "a x")], SMALL),
    "a wide input": ([node("Neg", "x", "a"), node("Max", "a x")], LARGE),
}


@pytest.mark.parametrize("name", INTEGERS)
def test_integers_have_64_bits_with_x64_off(name, tmp_path):
    nodes, x = INTEGERS[name]
    path = saved(graph(nodes, {"x": x}), tmp_path)
    function, weights = sk.onnx.load(path)
    assert_same(function(weights, x), reference(path, x), 1e-6, 0)
    if x is not LARGE:
        assert_same(jax.jit(function)(weights, x), reference(path, x), 1e-6, 0)
        assert_same(served(path, x), reference(path, x), 1e-6, 0)


@pytest.mark.parametrize("name", ["ReduceMean", "a wide input"])
def test_a_secret_beyond_32_bits_is_refused_until_x64_is_on(name, tmp_path):
    nodes, x = INTEGERS[name]
    path = saved(graph(nodes, {"x": x}), tmp_path)
    with pytest.raises(sk.Error, match="x64"):
        served(path, x)
    with enable_x64(True):
        assert_same(served(path, x), reference(path, x))


def resized(tmp_path, size, scale, opset=18, **attributes):
    x = np.arange(size, dtype=np.float32).reshape(1, 1, 1, -1) ** 2
    nodes = [node("Resize", "x s" if opset < 11 else "x - s", **attributes)]
    path = saved(graph(nodes, {"x": x}, {"s": np.float32([1, 1, 1, scale])}, opset=opset), tmp_path)
    function, weights = sk.onnx.load(path)
    assert_same(function(weights, x), reference(path, x), 1e-4, 1e-3)
    return path, x


@pytest.mark.parametrize(("size", "scale", "opset"), [(10, 0.7, 18), (20, 1.1, 18), (5, 0.6, 10)])
def test_resizing_secrets(size, scale, opset, tmp_path):
    path, x = resized(tmp_path, size, scale, opset)
    assert_same(served(path, x), reference(path, x), 0, 0)


GRIDS = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
MODES = [{"nearest_mode": x} for x in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")]


@pytest.mark.slow
@pytest.mark.parametrize("grid", GRIDS)
def test_resizing_by_many_scales(grid, tmp_path):
    modes = itertools.cycle([*MODES, {"mode": "linear"}, {"mode": "cubic"}, MODES[0]])
    for size, scale in itertools.product([5, 10, 20], np.arange(3, 24, 2) / 10):
        resized(tmp_path, size, scale, coordinate_transformation_mode=grid, **next(modes))


@pytest.mark.parametrize("opset", [2, 4])
def test_a_label_encoder_with_a_missing_key_and_a_repeated_one(opset, tmp_path):
    x, keys = np.float32([0, -0.0, 1, np.nan, 2, 1e20]), [0, 1, np.nan, 1, 1e20]
    encoder = node(
        "LabelEncoder", "x", domain="ai.onnx.ml", keys_floats=np.float32(keys), values_int64s=range(5, 10)
    )
    model = graph([encoder], {"x": x})
    model.opset_import[1].version = opset
    path = saved(model, tmp_path)
    assert_same(served(path, x), reference(path, x))


def test_a_label_encoder_of_text_is_refused(tmp_path):
    encoder = node("LabelEncoder", "x", domain="ai.onnx.ml", keys_int64s=[1], values_strings=["one"])
    with pytest.raises(sk.UnsupportedError, match="give the categories numbers"):
        sk.onnx.load(saved(graph([encoder], {"x": SMALL}), tmp_path))


@pytest.mark.slow
@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
def test_scattering_to_secret_places_that_repeat(reduction, tmp_path):
    x, places = np.float32([[1, -2, 3e6], [4e-3, 5, -6]]), np.int64([[2, -1, 0, 2], [1, 1, -3, 1]])
    inputs = {"x": x, "i": places, "u": np.float32([[7, -8, 9, 2], [0.5, 11, -12, 3]])}
    path = saved(graph([node("ScatterElements", "x i u", axis=-1, reduction=reduction)], inputs), tmp_path)
    assert_same(served(path, *inputs.values()), reference(path, *inputs.values()), 1e-6, 0)
