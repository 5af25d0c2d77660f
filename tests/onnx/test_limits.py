"""A model file of a few bytes cannot ask for more than docs/onnx.md allows, nor steer a terminal."""

from pathlib import Path

import numpy as np
import pytest
from onnx import helper

import spu_kernels as sk
from tests.capped import capped
from tests.onnx.graphs import graph, node, saved

ONE, BILLION = np.ones(1, np.float32), np.int64(10**9)


def doubling_functions(count):
    def function(level):
        kind, domain = (f"f{level - 1}", "own") if level else ("Neg", "")
        body = [node(kind, "x", "a", domain=domain), node(kind, "a", domain=domain)]
        opsets = [helper.make_opsetid("", 18), helper.make_opsetid("own", 1)]
        return helper.make_function("own", f"f{level}", ["x"], ["y"], body, opsets)

    return graph(
        [node(f"f{count - 1}", "x", domain="own")], {"x": ONE}, functions=map(function, range(count))
    )


def a_tree(columns):
    nodes = {"treeids": [0] * 3, "nodeids": [0, 1, 2], "featureids": [0] * 3, "values": [0.0] * 3}
    nodes |= {"modes": ["BRANCH_LEQ", "LEAF", "LEAF"], "truenodeids": [1, 0, 0], "falsenodeids": [2, 0, 0]}
    targets = {"treeids": [0, 0], "nodeids": [1, 2], "ids": [0, 0], "weights": [1.0, 2.0]}
    attributes = {f"nodes_{k}": v for k, v in nodes.items()} | {f"target_{k}": v for k, v in targets.items()}
    tree = node("TreeEnsembleRegressor", "x", domain="ai.onnx.ml", n_targets=1, **attributes)
    return graph([tree], {"x": [None, columns]})


TOO_MUCH = [
    a_tree(10**9),
    doubling_functions(30),
    graph([node("Range", "a b c")], {"x": ONE}, {"a": np.int64(0), "b": BILLION, "c": np.int64(1)}),
    graph([node("ConstantOfShape", "n", "a"), node("ReduceSum", "a")], {"x": ONE}, {"n": [BILLION]}),
    graph([node("Expand", "x n")], {"x": ONE}, {"n": [BILLION, BILLION]}),
    graph([node("Tile", "x n")], {"x": ONE}, {"n": [BILLION]}),
    graph([node("Pad", "x n", mode="edge")], {"x": ONE}, {"n": [0, BILLION]}),
    graph([node("Resize", "x - s")], {"x": ONE}, {"s": np.float32([1e9])}),
    graph([node("Neg", "x")], {"x": [10**6, 10**6]}),
]


@pytest.mark.slow
def test_too_much_is_refused_quickly(tmp_path):
    paths = [str(saved(model, tmp_path, f"{number}.onnx")) for number, model in enumerate(TOO_MUCH)]
    assert all(Path(path).stat().st_size < 4000 for path in paths)
    source = f"""
        import numpy as np, spu_kernels as sk
        for path in {paths}:
            try:
                function, weights = sk.onnx.load(path)
                sk.cost(function, weights, np.ones(1, np.float32))
            except sk.UnsupportedError as error:
                print("the limit is" in str(error))
    """
    assert capped(source, 1, 30).split() == ["True"] * len(paths)


def test_functions_within_the_limit_are_written_out(tmp_path):
    function, weights = sk.onnx.load(saved(doubling_functions(5), tmp_path))
    assert function(weights, ONE) == [1]


@pytest.mark.parametrize(
    "nodes", [[node("Op\x1b[2J", "x")], [node("Neg", "x", **{"a\x1b[2J": 1})], [node("Neg", "z\x1b[2J")]]
)
def test_names_are_escaped(nodes, tmp_path):
    with pytest.raises(sk.Error, match=r"\\x1b\[2J") as raised:
        sk.onnx.load(saved(graph(nodes, {"x": ONE}), tmp_path))
    assert "\x1b" not in str(raised.value)
