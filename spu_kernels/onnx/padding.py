"""Makes trees complete, with one kind of test, so that shapes tell only their number and depth."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from protocols.errors import ConfigError, UnsupportedError
from spu_kernels.hlo import forest
from spu_kernels.onnx import limits

MAX_DEPTH, _MAX_NUMBERS = 24, 1 << 27
_FIELDS = {"feature": np.int32, "sign": np.int8, "threshold": np.float64, "passes": bool}
TEST = np.dtype(list(_FIELDS.items()))


class Branch(NamedTuple):
    mode: str
    feature: int
    values: Sequence[float]  # a threshold, or the members of a set
    if_missing: bool
    # Made when asked for, and once, since branches may share a child.
    yes: Callable[[], "Tree"]
    no: Callable[[], "Tree"]


Tree = Branch | np.ndarray  # or a leaf, with a number for each output


def _plain(node: Branch) -> tuple[int, float, bool, Tree, Tree]:
    """As the test sign * x <= threshold: those two, whether a missing x passes, and the two children."""
    mode, _, values, if_missing, yes, no = node
    value, others = values[0], values[1:]
    if mode in ("EQ", "NEQ", "MEMBER"):
        same, different = (no, yes) if mode == "NEQ" else (yes, no)
        if_missing = if_missing and mode != "NEQ"  # a missing value is unequal to anything
        rest = node._replace(values=others) if len(others) else different()
        return (
            1,
            value,
            if_missing,
            Branch("GTE", node.feature, [value], if_missing, same, lambda: rest),
            rest,
        )
    sign = {"LEQ": 1, "GT": 1, "GTE": -1, "LT": -1}[mode]
    if mode in ("GT", "LT"):
        return sign, sign * value, not if_missing, no(), yes()
    return sign, sign * value, if_missing, yes(), no()


def padded(trees: Sequence[Tree], columns: int | None, depth: int | None) -> list[np.ndarray]:
    """The arrays of `forest.total`. A leaf that comes early is repeated over all those beneath it."""
    levels = [list(trees)]  # each has a node once, by however many ways it is reached
    tests, children = [], []
    while any(isinstance(node, Branch) for node in levels[-1]):
        _require_room(len(trees), len(levels), 1)
        own, below = zip(*(test_of(node, columns) for node in levels[-1]))
        distinct = {id(node): node for pair in below for node in pair}
        places = {key: place for place, key in enumerate(distinct)}
        levels.append(list(distinct.values()))
        tests.append(np.array(list(own), TEST))
        children.append(np.array([[places[id(node)] for node in pair] for pair in below], np.int32))

    deepest = max(len(tests), 1)
    if depth is not None and not (type(depth) is int and deepest <= depth):
        raise ConfigError(
            f"depth must be a whole number, and at least the deepest tree's {deepest}, not {depth!r}"
        )
    depth = depth or deepest
    _require_room(len(trees), depth, len(levels[-1][0]))
    reached: np.ndarray = np.arange(len(trees))[:, None]
    fields = np.zeros((len(trees), (1 << depth) - 1), TEST)
    for level, (test, pairs) in enumerate(zip(tests, children)):
        fields[:, (1 << level) - 1 : (2 << level) - 1] = test[reached]
        reached = pairs[reached].reshape(len(trees), -1)
    leaves = np.array(levels[-1])[reached.repeat(1 << (depth - len(tests)), 1)]
    return [leaves, *arrays_of(fields, columns if depth <= forest.SHALLOW else None)]


def arrays_of(tests: np.ndarray, columns: int | None) -> list[np.ndarray]:
    """`forest.nodes`, from an array of `TEST`."""
    limits.LIFTED.require(2 * (columns or 0) * tests.size, f"a forest over {columns or 0:,} columns")
    return forest.nodes(*(tests[name].copy() for name in _FIELDS), columns=columns)


def is_shallow(trees: Sequence[Tree], columns: int | None) -> bool:
    level = list(trees)
    for _ in range(forest.SHALLOW):
        level = list({id(child): child for node in level for child in test_of(node, columns)[1]}.values())
    return not any(isinstance(node, Branch) for node in level)


def test_of(node: Tree, columns: int | None) -> tuple[tuple[int, int, float, bool], list[Tree]]:
    if not isinstance(node, Branch):
        return (0, 0, 0, False), [node, node]
    if not 0 <= node.feature < (columns or 1 << 31):
        raise ValueError(f"there is no feature {node.feature}")
    sign, threshold, passes, *children = _plain(node)
    return (node.feature, sign, threshold, passes), children


def _require_room(count: int, depth: int, width: int) -> None:
    if depth > MAX_DEPTH or (count * (width + 5)) << depth > _MAX_NUMBERS:
        raise UnsupportedError(
            f"{count:,} trees of depth {depth} or more are too large once they are padded: the limit is "
            f"{_MAX_NUMBERS:,} numbers. Give no depth, and they are not padded to one"
        )
