"""An outline holds no weight, and a model file is only data."""

import shutil
import sys

import jax
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import spu_kernels as sk
from spu_kernels.cli import main
from tests.onnx.graphs import reference, saved
from tests.onnx.models import ESTIMATORS, assert_same, data, trained
from tests.onnx.test_models import FIXTURES
from tests.support import grid

FORMAT_1 = FIXTURES.parents[1] / "fixtures/releases/dd5538e/outlines"


def outline_of(path, *flags):
    assert main(["outline", str(path), *flags]) == 0
    return path.with_suffix(".outline.onnx")


def model_of(nodes, initializers=(), inputs=(("x", [2, 3]),), opset=18):
    x = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in inputs]
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, [None, None])
    graph = helper.make_graph(
        nodes, "model", x, [y], [numpy_helper.from_array(a, name) for name, a in initializers]
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)


def everywhere(secret):
    """A weight in every place that can hold one."""
    number = np.float32(secret)
    nodes = [
        helper.make_node(
            "Constant", [], ["a"], value=numpy_helper.from_array(np.array(number)), name=f"n{secret}"
        ),
        helper.make_node("Constant", [], ["b"], value_floats=[secret] * 3, doc_string=str(secret)),
        helper.make_node("Shape", ["x"], ["shape"]),
        helper.make_node("ConstantOfShape", ["shape"], ["c"], value=numpy_helper.from_array(number[None])),
        helper.make_node("Identity", ["d"], [f"copy of {secret}"]),
        helper.make_node("Sum", ["x", "a", "b", "c", f"copy of {secret}"], ["sum"]),
        helper.make_node("Pow", ["sum", "power"], ["raised"]),
        helper.make_node("Reshape", ["raised", "sizes"], ["y"]),
    ]
    arrays = {
        "d": np.full(3, number),
        "power": np.array(number / 7),
        "sizes": np.array([3, 2]),
        "unused": np.array(number),
    }
    model = model_of(nodes, arrays.items())
    helper.set_model_props(model, {"mean": str(secret)})
    model.doc_string = model.producer_name = model.graph.name = model.graph.input[0].doc_string = str(secret)
    return model


def test_no_place_keeps_a_weight_and_the_command_lists_what_stays(tmp_path, capsys):
    first, second = (
        outline_of(saved(everywhere(secret), tmp_path, f"{i}.onnx")) for i, secret in enumerate((2.0, 3.25))
    )
    assert first.read_bytes() == second.read_bytes()
    assert capsys.readouterr().out.splitlines()[2::3] == ["  Reshape: [3, 2], which decides a shape"] * 2
    onnx.checker.check_model(onnx.load(first))

    (function, weights), (same, types) = sk.onnx.load(tmp_path / "1.onnx"), sk.onnx.load(first)
    assert types == jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), weights)
    x = np.abs(grid(0, 2, 3))
    assert str(jax.make_jaxpr(function)(weights, x)) == str(jax.make_jaxpr(same)(types, x))
    assert_same(same(weights, x), reference(tmp_path / "1.onnx", x))


@pytest.mark.parametrize("name", [*ESTIMATORS, "dynamo", "script"])
def test_two_trainings_have_one_outline(name, tmp_path):
    def model(seed):
        return trained(name, seed)[1] if name in ESTIMATORS else onnx.load(FIXTURES / f"{name}_{seed}.onnx")

    paths = [saved(model(seed), tmp_path, f"{seed}.onnx") for seed in (0, 1)]
    first, second = (sk.onnx.load(path)[1] for path in paths)
    assert any(not np.array_equal(first[key], second[key]) for key in first)
    assert len({outline_of(path).read_bytes() for path in paths}) == 1


@pytest.mark.parametrize(
    ("name", "depth"),
    [("logistic", None), ("boosting", None), ("deep", None), ("deep", 8), ("voting", None)],
)
def test_an_outline_of_format_1_serves_its_model(name, depth):
    """`deep` is a scaler and a forest of depth 8. `voting` has two such forests, a shallow one and a line."""
    path, x = FORMAT_1 / f"{name}.onnx", data("wine")[0][::9]
    function, _ = sk.onnx.load(FORMAT_1 / f"{name}.outline.onnx")
    own, weights = sk.onnx.load(path, depth=depth)
    assert str(jax.make_jaxpr(function)(weights, x)) == str(jax.make_jaxpr(own)(weights, x))
    run = jax.jit(function) if depth else sk.secure(function, check=False)
    assert_same(run(weights, x), reference(path, x), 1e-5, 1e-5)


def test_an_outline_of_format_1_refuses_other_weights():
    function, _ = sk.onnx.load(FORMAT_1 / "deep.outline.onnx")
    for other in ("voting", "boosting"):
        with pytest.raises(sk.ConfigError, match="not this model's"):
            function(sk.onnx.load(FORMAT_1 / f"{other}.onnx")[1], data("wine")[0])


def test_equal_weights_that_an_exporter_merged_do_not_show(tmp_path):
    def model(*names):
        nodes = [
            helper.make_node("Add", ["x", names[0]], ["a"]),
            helper.make_node("Mul", ["a", names[1]], ["y"]),
        ]
        return model_of(nodes, [(name, np.ones(3, np.float32)) for name in set(names)])

    merged, apart = (outline_of(saved(model(*names), tmp_path, f"{names}.onnx")) for names in ("uu", "uv"))
    assert merged.read_bytes() == apart.read_bytes()


def test_every_missing_operator_is_listed(tmp_path):
    branch = helper.make_graph([helper.make_node("Det", ["x"], ["z"])], "branch", [], [])
    nodes = [
        helper.make_node("LSTM", ["x"], ["a"]),
        helper.make_node("If", ["a"], ["b"], then_branch=branch, else_branch=branch),
        helper.make_node("Run", ["b"], ["c"], domain="org.example"),
        helper.make_node("Pad", ["c"], ["y"], mode="mirror"),
    ]
    with pytest.raises(sk.UnsupportedError, match=r"Det; If; LSTM; Pad with mode=mirror; org\.example\.Run"):
        sk.onnx.load(saved(model_of(nodes), tmp_path))


def with_external_data(folder, location):
    model = model_of([helper.make_node("Add", ["x", "w"], ["y"])], [("w", np.float32([1, 2, 3]))])
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
    model.graph.initializer[0].ClearField("raw_data")
    return saved(model, folder)


def test_external_data_is_read_from_beside_the_model_and_nowhere_else(tmp_path):
    (folder := tmp_path / "model").mkdir()
    for path in (folder / "data", tmp_path / "outside"):
        path.write_bytes(np.float32([1, 2, 3]).tobytes())
    (folder / "link").symlink_to(tmp_path / "outside")
    [weight] = sk.onnx.load(with_external_data(folder, "data"))[1].values()
    assert weight.tolist() == [1, 2, 3]
    for location in ("../outside", str(tmp_path / "outside"), "link", "absent"):
        with pytest.raises(sk.ConfigError, match="external data"):
            sk.onnx.load(with_external_data(folder, location))


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs", b"\x80\x04pickle", bytes(range(256))])
def test_a_file_that_is_no_model_is_named(content, tmp_path):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(sk.ConfigError, match=r"model\.onnx is not an ONNX model"):
        sk.onnx.load(tmp_path / "model.onnx")


def test_a_damaged_model_gives_a_clear_error_or_loads(tmp_path):
    for model in (everywhere(2.0), trained("forest")[1]):
        whole, generator = model.SerializeToString(), np.random.default_rng(0)
        for _ in range(150):
            damaged = bytearray(whole)
            damaged[generator.integers(min(len(whole), 1500))] ^= 1 << generator.integers(8)
            (tmp_path / "model.onnx").write_bytes(damaged)
            try:
                function, _ = sk.onnx.load(tmp_path / "model.onnx")
            except sk.Error as error:
                assert str(error)
            else:
                assert callable(function)


def test_wrong_arguments_are_named(tmp_path):
    function, weights = sk.onnx.load(saved(everywhere(2.0), tmp_path))
    x = grid(0, 2, 3)
    for args, message in (
        ((weights,), "and then x"),
        (({}, x), "not this model's"),
        ((weights, x.T), r"takes \[2, 3\]"),
    ):
        with pytest.raises(sk.ConfigError, match=message):
            function(*args)


def test_the_command_overwrites_no_model(tmp_path, capsys):
    path = shutil.copy(FIXTURES / "script_0.onnx", tmp_path)
    assert main(["outline", path, "--output", path]) == 1
    assert "overwrite" in capsys.readouterr().err


def test_a_missing_package_is_named(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("spu_kernels.onnx.")]:
        monkeypatch.delitem(sys.modules, name)
        monkeypatch.delattr(sk.onnx, name.split(".")[2], raising=False)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(sk.ConfigError, match=r"spu-kernels\[onnx\]"):
        sk.onnx.load("model.onnx")
