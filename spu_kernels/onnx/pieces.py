"""Cuts trees of any shape into pieces of one size, so that shapes tell only roughly how large they all are.

A leaf is reached if every condition on the way to it holds. A piece is a run of leaves, of one tree or of
several, with a copy of every test that they need. Neighbours need mostly the same tests, so the pieces have
little more than one test for each node.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from spu_kernels.hlo import forest
from spu_kernels.onnx import limits, padding
from spu_kernels.onnx.padding import Branch, Tree
from spu_kernels.onnx.table import rounded_up

_SIZE = 64  # tests and leaves in a piece, unless one leaf alone needs most of that
_MOST_SELECTORS = 1 << 25  # numbers: more would take too much memory as shares

_Test = tuple[int, int, float, bool]  # as `padding.TEST`


class _Condition(NamedTuple):
    """Whether it is true is the number of its tests that pass, less half their number rounded down."""

    tests: tuple[_Test, ...]  # one, or x <= v and x >= v for each v of a set
    is_wanted: bool


class _Leaf(NamedTuple):
    tree: int
    values: np.ndarray
    conditions: tuple[_Condition, ...]

    @property
    def tests(self) -> list[_Test]:
        return [test for condition in self.conditions for test in condition.tests]


def cut(trees: Sequence[Tree], base: np.ndarray, divisor: int, columns: int | None) -> list[np.ndarray]:
    """The arrays of `forest.forest_sum`, and then of `forest.reached`, for base + sum(trees) / divisor."""
    _require_room(trees, len(base), columns)
    leaves = list(_leaves([*trees, base.astype(np.float64) * divisor], columns))
    size, longest = _SIZE, max(len(leaf.tests) for leaf in leaves)
    while 4 * longest > 3 * size:
        size *= 4
    pieces = _packed(leaves, size)
    count = rounded_up(len(pieces))
    limits.LIFTED.require(count * size * (size + 5 * len(base)), "a forest")

    dtype = np.int8 if size <= 256 else np.int16
    tests, turns = np.zeros((count, size), padding.TEST), np.zeros((count, size, size), dtype)
    offsets, places = np.ones((count, size), np.int64), list[int]()
    for number, (slots, own) in enumerate(pieces):
        tests[number, : len(slots)] = list(slots)
        turns[number], offsets[number, : len(own)] = _paths(slots, own, size)
        places += range(number * size, number * size + len(own))

    def spread(array: np.ndarray) -> np.ndarray:
        result = np.zeros((count * size, *array.shape[1:]), array.dtype)
        result[places] = array
        return result

    values = (np.array([leaf.values for leaf in leaves]) / divisor).astype(np.float32)
    whole = forest.whole_leaves(values, np.array([leaf.tree for leaf in leaves]))
    limbs, exponents = (spread(whole[0]), whole[1]) if whole else np.zeros((2, 0), np.int32)
    selected = columns if 2 * (columns or 0) * tests.size <= _MOST_SELECTORS else None
    return [
        spread(values),
        limbs,
        exponents,
        turns,
        offsets.astype(dtype),
        *padding.arrays_of(tests, selected),
    ]


def _split(node: Branch, columns: int | None) -> tuple[tuple[_Test, ...], Tree, Tree]:
    """The tests of its condition, and its children for when that is true and when it is false."""
    test, (yes, no) = padding.test_of(node, columns)
    if node.mode not in ("EQ", "NEQ", "MEMBER"):
        return (test,), yes, no
    members, if_missing, yes, no = list(node.values), node.if_missing, node.yes(), node.no()
    if node.mode == "NEQ":  # a missing value is unequal to anything
        if_missing, yes, no = False, no, yes
    # LightGBM's set of categories comes as a chain of equalities, which all lead to one child.
    while isinstance(no, Branch) and (no.mode, no.feature) == ("EQ", node.feature) and no.yes() is yes:
        members += no.values
        limits.PATH.require(len(members), "a tree")
        if_missing, no = if_missing or no.if_missing, no.no()
    tests: list[_Test] = []
    for member in np.unique(np.array(members, np.float32)).tolist():
        tests += [(node.feature, 1, member, True), (node.feature, -1, -member, if_missing and not tests)]
    return tuple(tests), yes, no


def _require_room(trees: Sequence[Tree], width: int, columns: int | None) -> None:
    """Branches may share a child, so a small file can have any number of ways to its leaves."""
    nodes = {id(tree): tree for tree in trees}
    ways, count, depth = Counter(map(id, trees)), len(trees), 0
    while ways:
        above, ways, depth = ways, Counter(), depth + 1
        if depth > len(nodes):
            raise ValueError("a tree has a cycle")
        for key, number in above.items():
            if isinstance(node := nodes[key], Branch):
                count += number
                for child in _split(node, columns)[1:]:
                    nodes[id(child)] = child
                    ways[id(child)] += number
        limits.LEAVES.require(count, "a forest")
    limits.LIFTED.require(count * (_SIZE + 5 * width), "a forest")


def _leaves(trees: Sequence[Tree], columns: int | None) -> Iterator[_Leaf]:
    """From left to right. Of bounds on one side of a feature, only the tightest is kept."""
    total = 0
    for number, root in enumerate(trees):
        stack: list[tuple[Tree, dict[Hashable, _Condition]]] = [(root, {})]
        while stack:
            node, conditions = stack.pop()
            if not isinstance(node, Branch):
                leaf = _Leaf(number, node, tuple(conditions.values()))
                total += (length := len(leaf.tests))
                limits.PATH.require(length, "a tree")
                limits.PATHS.require(total, "a forest")
                yield leaf
                continue
            limits.PATH.require(len(conditions), "a tree")
            tests, yes, no = _split(node, columns)
            feature, sign, threshold, passes = tests[0]
            for child, is_wanted in ((no, False), (yes, True)):
                key = (feature, sign, passes, is_wanted) if len(tests) == 1 else (tests, is_wanted)
                is_implied = key in conditions and (conditions[key].tests[0][2] <= threshold) == is_wanted
                own = conditions if is_implied else conditions | {key: _Condition(tests, is_wanted)}
                stack.append((child, own))


def _packed(leaves: Sequence[_Leaf], size: int) -> list[tuple[dict[_Test, int], list[_Leaf]]]:
    """For each piece, the places of its tests, and its leaves."""
    pieces: list[tuple[dict[_Test, int], list[_Leaf]]] = [({}, [])]
    for leaf in leaves:
        (slots, own), tests = pieces[-1], leaf.tests
        if len(own) == size or len(slots) + sum(test not in slots for test in tests) > size:
            pieces.append(({}, []))
            slots, own = pieces[-1]
        own.append(leaf)
        for test in tests:
            slots.setdefault(test, len(slots))
    return pieces


def _paths(slots: dict[_Test, int], leaves: Sequence[_Leaf], size: int) -> tuple[np.ndarray, list[int]]:
    """The turns [test, leaf] and the offsets, by which the conditions that fail are counted."""
    turns, offsets = np.zeros((size, size), np.int64), [0] * len(leaves)
    for place, leaf in enumerate(leaves):
        for tests, is_wanted in leaf.conditions:
            sign = -1 if is_wanted else 1
            offsets[place] += is_wanted - sign * (len(tests) // 2)
            for test in tests:
                turns[slots[test], place] += sign
    return turns, offsets
