"""A tree takes the branch that its source does, at a threshold and for a missing value."""

import itertools
from collections import defaultdict

import jax
import numpy as np
import pytest
from onnx import TensorProto, helper

import spu_kernels as sk
from tests.onnx.graphs import reference, saved
from tests.onnx.models import assert_same, served

MODES = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]


def stumps(thresholds, columns=1, **changes):
    """An output for each mode, threshold and side for missing values: 1 if the test holds, else 2."""
    tests = [(mode, t, tracks) for mode in MODES for t in thresholds for tracks in (0, 1)]
    trees = range(len(tests))
    attributes = {
        "n_targets": len(tests),
        "nodes_treeids": np.repeat(trees, 3).tolist(),
        "nodes_nodeids": [0, 1, 2] * len(tests),
        "nodes_featureids": [0] * 3 * len(tests),
        "nodes_modes": [each for mode, _, _ in tests for each in (f"BRANCH_{mode}", "LEAF", "LEAF")],
        "nodes_values": [float(each) for _, t, _ in tests for each in (t, 0, 0)],
        "nodes_missing_value_tracks_true": [each for _, _, tracks in tests for each in (tracks, 0, 0)],
        "nodes_truenodeids": [1, 0, 0] * len(tests),
        "nodes_falsenodeids": [2, 0, 0] * len(tests),
        "target_treeids": np.repeat(trees, 2).tolist(),
        "target_nodeids": [1, 2] * len(tests),
        "target_ids": np.repeat(trees, 2).tolist(),
        "target_weights": [1.0, 2.0] * len(tests),
    }
    return regressor(attributes | changes, columns)


def grown(depth, leaves, columns, values=(-1.5, 0, 1, 2, 1e20), modes=MODES, scale=lambda size: 1):
    """Three random trees of three features, each with a leaf at that depth."""
    random, lists = np.random.default_rng(depth), defaultdict(list)
    for tree in range(3):
        ends, children = [0], {}
        for count in range(1, leaves):
            parent = ends.pop(-1 if count <= depth else random.integers(len(ends)))
            children[parent] = random.permutation([2 * count - 1, 2 * count]).tolist()
            ends += [2 * count - 1, 2 * count]
        for node in range(2 * leaves - 1):
            own = {
                "treeids": tree,
                "nodeids": node,
                "featureids": int(random.integers(3)),
                "modes": f"BRANCH_{random.choice(modes)}" if node in children else "LEAF",
                "values": float(random.choice(values)),
                "missing_value_tracks_true": int(random.integers(2)),
            } | dict(zip(("truenodeids", "falsenodeids"), children.get(node, (0, 0))))
            for name, value in own.items():
                lists[f"nodes_{name}"].append(value)
        lists["target_treeids"] += [tree] * leaves
        lists["target_nodeids"] += ends
        lists["target_ids"] += [0] * leaves
        lists["target_weights"] += (random.uniform(1, 2, leaves) * scale(leaves)).tolist()
    return regressor({"n_targets": 1, **lists}, columns)


def regressor(attributes, columns):
    node = helper.make_node("TreeEnsembleRegressor", ["x"], ["y"], domain="ai.onnx.ml", **attributes)
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, n])
        for name, n in (("x", columns), ("y", None))
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
    return helper.make_model(
        helper.make_graph([node], "stumps", [x], [y]), opset_imports=opsets, ir_version=8
    )


@pytest.mark.parametrize("columns", [1, None], ids=["all at once", "walked"])
def test_floats_branch_exactly(columns, tmp_path):
    thresholds = np.float32([0, 0.1, -3.7, 1e-35, -1e-35, 1e20, np.inf])
    near = [np.nextafter(thresholds[1:], np.float32(side)) for side in (-np.inf, np.inf)]
    x = np.float32([*thresholds, *near[0], *near[1], -0.0, -np.inf, np.nan])[:, None]
    path = saved(stumps(thresholds, columns), tmp_path)
    function, weights = sk.onnx.load(path)
    assert_same(function(weights, x), reference(path, x), 0, 0)
    assert_same(served(path, x, numbers="float"), reference(path, x), 0, 0)
    assert_same(
        sk.secure(function)(weights, sk.public(x)) if columns else function(weights, x),
        reference(path, x),
        0,
        0,
    )


@pytest.mark.parametrize("columns", [1, None], ids=["all at once", "walked"])
@pytest.mark.filterwarnings("ignore::spu_kernels.PrecisionWarning")
def test_fixed_point_branches_exactly_at_a_threshold_and_a_step_away(columns, tmp_path):
    thresholds = np.float32([0, 0.1, -3.7, 123456.789, 2.0**42])
    x = np.concatenate([thresholds + np.float32(step) for step in (0, -(2.0**-17), 2.0**-17, 2.0**20)])[
        :, None
    ]
    path = saved(stumps(thresholds, columns), tmp_path)
    assert_same(served(path, x), reference(path, x), 0, 0)


@pytest.mark.filterwarnings("ignore::spu_kernels.PrecisionWarning")
def test_lightgbm_s_thresholds_beside_zero(tmp_path):
    path, x = saved(stumps([-1e-35, 1e-35, 1e30]), tmp_path), np.float32([[0], [1], [-1]])
    [got], [wanted] = served(path, x), reference(path, x)
    np.testing.assert_array_equal(got[:, :6], wanted[:, :6])


CORNERS = np.float32(list(itertools.product([-1.5, -0.0, 0.5, 1, 2, np.inf, np.nan], repeat=3)))


@pytest.mark.parametrize(
    "columns", [3, pytest.param(None, marks=pytest.mark.slow)], ids=["matrices", "indices"]
)
def test_deep_trees_branch_exactly(columns, tmp_path):
    path = saved(grown(40, 150, columns), tmp_path)
    function, weights = sk.onnx.load(path)
    assert_same(jax.jit(function)(weights, CORNERS), reference(path, CORNERS), 3e-7, 0)
    assert_same(served(path, CORNERS), reference(path, CORNERS), 3e-7, 0)


def chain(length):
    """Its leaf number i is reached by x = i alone, so no test on the way there makes another needless."""
    tests, ends = range(length), range(length, 2 * length + 1)
    attributes = {
        "nodes_treeids": [0] * (2 * length + 1),
        "nodes_nodeids": [*tests, *ends],
        "nodes_featureids": [0] * (2 * length + 1),
        "nodes_modes": ["BRANCH_EQ"] * length + ["LEAF"] * len(ends),
        "nodes_values": [*map(float, tests), *[0.0] * len(ends)],
        "nodes_truenodeids": [*ends[:-1], *[0] * len(ends)],
        "nodes_falsenodeids": [*tests[1:], ends[-1], *[0] * len(ends)],
        "target_treeids": [0] * len(ends),
        "target_nodeids": list(ends),
        "target_ids": [0] * len(ends),
        "target_weights": list(map(float, ends)),
    }
    return regressor({"n_targets": 1, **attributes}, 1)


@pytest.mark.slow
@pytest.mark.parametrize("length", [96, 300])
def test_a_leaf_may_need_more_tests_than_a_usual_piece_holds(length, tmp_path):
    path, x = (
        saved(chain(length), tmp_path),
        np.float32([*range(-1, length + 1, 7), length - 1, np.nan])[:, None],
    )
    assert_same(served(path, x), reference(path, x), 0, 0)


def test_a_way_past_the_limit_is_refused(tmp_path):
    with pytest.raises(sk.UnsupportedError, match="3,072 tests that matter"):
        sk.onnx.load(saved(chain(2000), tmp_path))


@pytest.mark.slow
def test_small_leaves_keep_their_digits_beside_huge_ones(tmp_path):
    path = saved(grown(10, 30, 3, scale=lambda size: np.resize([1e-20] * 5 + [1e20], size)), tmp_path)
    assert reference(path, CORNERS)[0].min() < 1e-18
    assert_same(served(path, CORNERS), reference(path, CORNERS), 1e-6, 0)


@pytest.mark.slow
def test_cost_follows_the_nodes_and_not_the_depth(tmp_path):
    def cost(depth, leaves):
        model = grown(depth, leaves, 3, np.arange(1000), ["LEQ"])
        return sk.cost(*sk.onnx.load(saved(model, tmp_path)), jax.ShapeDtypeStruct((100, 3), np.float32))

    usual, deeper, larger = cost(8, 300), cost(200, 300), cost(8, 1200)
    assert max(deeper.rounds, larger.rounds) <= usual.rounds + 2
    assert deeper.bytes <= 1.5 * usual.bytes and 2 * usual.bytes <= larger.bytes <= 6 * usual.bytes


@pytest.mark.slow
def test_padding_to_a_given_depth_changes_no_answer(tmp_path):
    path, x = saved(stumps([0.5]), tmp_path), np.float32([[0], [0.5], [1], [np.nan]])
    for depth in (2, 4, 8):
        function, weights = sk.onnx.load(path, depth=depth)
        assert_same(function(weights, x), reference(path, x), 0, 0)
    with pytest.raises(sk.ConfigError, match="at least the deepest tree's 2"):
        sk.onnx.load(path, depth=1)
    with pytest.raises(sk.UnsupportedError, match="too large once they are padded"):
        sk.onnx.load(path, depth=40)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_truenodeids": [0] * 36}, "a tree has a cycle"),
        ({"nodes_falsenodeids": [7] * 36}, "malformed"),
        ({"nodes_featureids": [1] * 36}, "no feature 1"),
        ({"aggregate_function": "MAX"}, "add or average"),
        ({"post_transform": "CUBE"}, "CUBE"),
    ],
)
def test_a_tree_that_cannot_be_run_is_refused(changes, message, tmp_path):
    with pytest.raises(sk.Error, match=message):
        sk.onnx.load(saved(stumps([0.5], **changes), tmp_path))
