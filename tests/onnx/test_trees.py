"""A tree takes the branch that its source does, at a threshold and for a missing value."""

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
    node = helper.make_node(
        "TreeEnsembleRegressor", ["x"], ["y"], domain="ai.onnx.ml", **attributes | changes
    )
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
        ({"nodes_truenodeids": [0] * 36}, "too large once they are padded"),
        ({"nodes_falsenodeids": [7] * 36}, "malformed"),
        ({"nodes_featureids": [1] * 36}, "no feature 1"),
        ({"aggregate_function": "MAX"}, "add or average"),
        ({"post_transform": "CUBE"}, "CUBE"),
    ],
)
def test_a_tree_that_cannot_be_run_is_refused(changes, message, tmp_path):
    with pytest.raises(sk.Error, match=message):
        sk.onnx.load(saved(stumps([0.5], **changes), tmp_path))
