"""ONNX's three spellings of a tree ensemble, as one forest: of complete trees, or in pieces."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from protocols.errors import UnsupportedError
from spu_kernels.hlo import forest
from spu_kernels.onnx import limits, padding, pieces
from spu_kernels.onnx.operators.classical import TRANSFORMS, classes, decided, reals, rows
from spu_kernels.onnx.padding import Branch, Tree
from spu_kernels.onnx.table import OURS, Lifted, lift, operator

_MODES = "LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER"
_AGGREGATES = "AVERAGE", "SUM", "MIN", "MAX"


def _trees(attributes: dict[str, Any], prefix: str, width: int, base_column: bool = False) -> list[Tree]:
    """From the lists of nodes and of weights that opsets 1 to 3 have."""

    def listed(name: str) -> Any:
        return attributes.get(f"{name}_as_tensor", attributes.get(name, ()))

    keys = list(zip(listed("nodes_treeids"), listed("nodes_nodeids")))
    ends = {*zip(listed(f"{prefix}_treeids"), listed(f"{prefix}_nodeids"))}
    ends.update(key for key, mode in zip(keys, listed("nodes_modes")) if mode == "LEAF")
    limits.LIFTED.require(width * len(ends), "a forest")
    leaves: dict[tuple[int, int], np.ndarray] = defaultdict(lambda: np.zeros(width))
    for tree, node, column, weight in zip(
        *(listed(f"{prefix}_{x}") for x in ("treeids", "nodeids", "ids", "weights"))
    ):
        leaves[tree, node][0 if base_column else column] += weight
    places, tracks = {key: i for i, key in enumerate(keys)}, listed("nodes_missing_value_tracks_true")
    modes, features, values, yes, no = (
        listed(f"nodes_{x}") for x in ("modes", "featureids", "values", "truenodeids", "falsenodeids")
    )

    @functools.cache
    def tree_at(key: tuple[int, int]) -> Tree:
        i = places[key]
        if modes[i] == "LEAF":
            return leaves[key]
        children = (lambda each=each: tree_at((key[0], each[i])) for each in (yes, no))
        return Branch(
            modes[i].removeprefix("BRANCH_"), features[i], [values[i]], bool(tracks and tracks[i]), *children
        )

    return [tree_at(key) for key in {key[0]: key for key in reversed(keys)}.values()][::-1]


def _summed(
    trees: Sequence[Tree], base: np.ndarray, columns: int | None, depth: int | None, aggregate: str
) -> tuple[str, list[np.ndarray]]:
    """The operator that suits them, and its arrays."""
    if aggregate not in ("SUM", "AVERAGE"):
        raise UnsupportedError(
            f"a tree ensemble can add or average its trees, and not take their {aggregate!r}"
        )
    divisor = len(trees) if aggregate == "AVERAGE" else 1
    if depth is None and not padding.is_shallow(trees, columns):
        return "DeepForest", pieces.cut(trees, base, divisor, columns)
    leaves, *nodes = padding.padded(trees, columns, depth)
    return "Forest", [base, reals(leaves / divisor), *nodes]


def _base(attributes: dict[str, Any], width: int) -> np.ndarray:
    given = attributes.get("base_values_as_tensor", attributes.get("base_values", [0]))
    return reals(np.broadcast_to(given[-1:] if width == 1 else given, width))


@lift("TreeEnsembleRegressor")
def lift_regressor(columns: int | None, depth: int | None, **attributes: Any) -> Lifted:
    width, aggregate = attributes["n_targets"], attributes.get("aggregate_function", "SUM")
    trees = _trees(attributes, "target", width)
    kind, arrays = _summed(trees, _base(attributes, width), columns, depth, aggregate)
    return kind, {"post_transform": attributes.get("post_transform", "NONE")}, arrays


@lift("TreeEnsembleClassifier")
def lift_classifier(columns: int | None, depth: int | None, **attributes: Any) -> Lifted:
    """Two classes may have one score: a probability if no weight is negative, and otherwise a margin."""
    names, labels = classes(
        attributes.get("classlabels_int64s", ()), attributes.get("classlabels_strings", ())
    )
    transform = attributes.get("post_transform", "NONE")
    width = 1 if len(labels) == 2 and len(set(attributes["class_ids"])) == 1 else len(labels)
    trees = _trees(attributes, "class", width, width == 1)
    kind, arrays = _summed(trees, _base(attributes, width), columns, depth, "SUM")
    weights = attributes.get("class_weights_as_tensor", attributes.get("class_weights", ()))
    complement = reals(transform == "NONE" and min(weights, default=0) >= 0)
    return f"{kind}Classify", {"post_transform": transform} | names, [labels, complement, *arrays]


@lift("TreeEnsemble")
def lift_ensemble(columns: int | None, depth: int | None, **attributes: Any) -> Lifted:
    width, tracks = attributes["n_targets"], attributes.get("nodes_missing_value_tracks_true")
    modes, members = (
        [_MODES[mode] for mode in attributes["nodes_modes"]],
        attributes.get("membership_values", []),
    )
    sets = iter(np.split(members, np.flatnonzero(np.isnan(members)) + 1))
    values: list[Any] = [
        next(sets)[:-1] if mode == "MEMBER" else [x] for mode, x in zip(modes, attributes["nodes_splits"])
    ]

    limits.LIFTED.require(width * len(attributes["leaf_weights"]), "a forest")

    @functools.cache
    def tree_at(i: int, is_leaf: bool = False) -> Tree:
        if is_leaf:
            leaf = np.zeros(width)
            leaf[attributes["leaf_targetids"][i]] = attributes["leaf_weights"][i]
            return leaf
        children = (
            lambda side=side: tree_at(
                attributes[f"nodes_{side}nodeids"][i], attributes[f"nodes_{side}leafs"][i]
            )
            for side in ("true", "false")
        )
        return Branch(
            modes[i], attributes["nodes_featureids"][i], values[i], bool(tracks and tracks[i]), *children
        )

    aggregate = _AGGREGATES[attributes.get("aggregate_function", 1)]
    trees = list(map(tree_at, attributes["tree_roots"]))
    kind, arrays = _summed(trees, np.zeros(width, np.float32), columns, depth, aggregate)
    transform = list(TRANSFORMS)[attributes.get("post_transform", 0)]
    return kind, {"post_transform": transform, "keeps_type": 1}, arrays


def _of_complete_trees(x: Array, base: Array, *trees: Array) -> Array:
    return forest.total(rows(x), *trees) + base


def _of_pieces(x: Array, leaves: Array, limbs: Array, exponents: Array, *paths: Array) -> Array:
    is_reached = forest.reached(rows(x), *paths)
    if limbs.size:
        return forest.forest_sum(is_reached, leaves, limbs, exponents)
    return jnp.where(is_reached[:, :, None], leaves, 0).sum(1)


def _register(kind: str, total: Callable[..., Array], error: float) -> None:
    """Votes often tie, and the `error` of their total must not decide between them."""

    @operator(kind, domain=OURS, post_transform=TRANSFORMS)
    def regress(x: Array, *trees: Array, post_transform: str, keeps_type: int = 0) -> Array:
        scores = TRANSFORMS[post_transform](total(x, *trees))
        return scores.astype(jnp.asarray(x).dtype) if keeps_type else scores

    @operator(f"{kind}Classify", domain=OURS, post_transform=TRANSFORMS)
    def classify(
        x: Array, labels: Array, complement: Array, *trees: Array, post_transform: str, classes: Any = ()
    ) -> tuple[Array, Array]:
        if post_transform != "NONE":
            return decided(total(x, *trees), labels, post_transform)
        return decided(total(x, *trees), labels, post_transform, complement, error)


_register("Forest", _of_complete_trees, 2.0**-20)
_register("DeepForest", _of_pieces, 0)
