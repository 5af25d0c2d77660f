"""Recognises what a loop does to one value of its carry. Whatever is not recognised runs step by step.

A *fold* combines the value with terms that do not depend on it, by one associative operation, and may skip
or restart under conditions that do not depend on it either. An *update* does that to one row, at an index.
"""

from typing import Any, NamedTuple

import numpy as np
from jax import lax

from spu_kernels.compiler.arrays import is_complex, is_key, is_narrow
from spu_kernels.compiler.lowering.loops.body import BodyNode
from spu_kernels.compiler.lowering.loops.operations import KNOWN, REPLACE, Operation
from spu_kernels.hlo.primitives import elementwise

_MAX_VISITS = 64  # a chain of conditions doubles the paths with each link


class Unchanged(NamedTuple):
    """The value as the step finds it."""


class Fresh(NamedTuple):
    term: BodyNode


class Combined(NamedTuple):
    earlier: "Change"
    term: BodyNode
    shape: tuple[int, ...]  # that the term is broadcast to


class Chosen(NamedTuple):
    predicate: BodyNode
    on_false: "Change"
    on_true: "Change"


Change = Unchanged | Fresh | Combined | Chosen


class Fold(NamedTuple):
    operation: Operation
    change: Change
    inputs: list[BodyNode]  # its terms and predicates


class Place(NamedTuple):
    """One position along some axes, and all along the others."""

    starts: dict[int, BodyNode]
    clips: bool  # otherwise a position that is out of range is dropped


class Update(NamedTuple):
    operation: Operation
    place: Place
    term: BodyNode
    shape: tuple[int, ...]

    @property
    def inputs(self) -> list[BodyNode]:
        return [self.term, *self.place.starts.values()]


class _Mismatch(Exception):
    pass


def _unshaped(node: BodyNode) -> BodyNode:
    """Looks through steps that keep the elements and their order."""
    while node.name in ("reshape", "squeeze", "broadcast_in_dim", "copy"):
        parameters = node.equation.params
        axes = parameters.get("dimensions" if node.name == "reshape" else "broadcast_dimensions") or ()
        if list(axes) != sorted(axes) or node.operands[0].aval.size != node.aval.size:
            break
        node = node.operands[0]
    return node


def copied_from(node: BodyNode) -> tuple[BodyNode, np.ndarray]:
    """What a node is a reshaped or broadcast copy of, and where in that each element is."""
    inner = _unshaped(node)
    if inner.name != "broadcast_in_dim":
        return inner, np.arange(inner.aval.size).reshape(node.aval.shape)
    origin, positions = copied_from(inner.operands[0])
    axes = inner.equation.params["broadcast_dimensions"]
    positions = positions.transpose(np.argsort(axes))
    added = [axis for axis in range(inner.aval.ndim) if axis not in axes]
    return origin, np.broadcast_to(np.expand_dims(positions, added), inner.aval.shape).reshape(
        node.aval.shape
    )


def _are_same(x: BodyNode, y: BodyNode) -> bool:
    """Once they are broadcast against each other."""
    (x_origin, x_positions), (y_origin, y_positions) = copied_from(x), copied_from(y)
    return x_origin is y_origin and bool(np.all(x_positions == y_positions))


def _place(table: BodyNode, sizes: Any, starts: dict[int, BodyNode], clips: bool) -> Place:
    """From a window of the given sizes, and where it starts."""
    shape = table.aval.shape
    indexed = [
        axis for axis in range(len(shape)) if sizes[axis] != shape[axis] or (axis in starts and not clips)
    ]
    if not indexed or any(sizes[axis] != 1 or axis not in starts for axis in indexed):
        raise _Mismatch
    return Place({axis: _unshaped(starts[axis]) for axis in indexed}, clips)


def _starts(vector: BodyNode, axes: Any) -> dict[int, BodyNode]:
    """The scalars that an index vector was joined from."""
    joined = _unshaped(vector)
    scalars = joined.operands if joined.name in ("concatenate", "stack") else [joined]
    if not len(scalars) == len(axes) == vector.aval.size or vector.aval.ndim != 1:
        raise _Mismatch
    return dict(zip(map(int, axes), scalars))


def _read(node: BodyNode) -> Place:
    table, parameters = node.operands[0], node.equation.params
    if node.name == "dynamic_slice":
        return _place(table, parameters["slice_sizes"], dict(enumerate(node.operands[1:])), True)
    starts = _starts(node.operands[1], parameters["dimension_numbers"].start_index_map)
    return _place(
        table, parameters["slice_sizes"], starts, parameters["mode"] != lax.GatherScatterMode.FILL_OR_DROP
    )


def _written(node: BodyNode) -> tuple[Place, BodyNode]:
    """Where an equation writes into its first operand, and what."""
    table, parameters = node.operands[0], node.equation.params
    if node.name == "dynamic_update_slice":
        new = node.operands[1]
        return _place(table, new.aval.shape, dict(enumerate(node.operands[2:])), True), new
    (_, vector, new), numbers = node.operands, parameters["dimension_numbers"]
    starts, lengths = _starts(vector, numbers.scatter_dims_to_operand_dims), iter(new.aval.shape)
    sizes = [1 if axis in numbers.inserted_window_dims else next(lengths) for axis in range(table.aval.ndim)]
    return _place(table, sizes, starts, parameters["mode"] == lax.GatherScatterMode.CLIP), new


class _Parser:
    """Of how a node follows from `value`, or from its row at `place`."""

    def __init__(self, value: BodyNode, place: Place | None = None) -> None:
        self._value, self._place = value, place
        self._kind: Any = None
        self._visits = 0
        self.operation = REPLACE
        self.inputs: list[BodyNode] = []

    def _is_free(self, node: BodyNode) -> bool:
        return self._value not in node.sources

    def _input(self, node: BodyNode) -> BodyNode:
        if not self._is_free(node):
            raise _Mismatch
        self.inputs.append(node)
        return node

    def change(self, node: BodyNode) -> Change:
        self._visits += 1
        if self._visits > _MAX_VISITS:
            raise _Mismatch
        if self._is_free(node):
            return Fresh(self._input(node))
        node = _unshaped(node)
        if self._is_the_value(node):
            return Unchanged()
        if node.name in KNOWN or node.name == "associative":
            return self._combined(node, node.name, *node.operands)
        if node.name != "select_n" or len(node.operands) != 3 or node.operands[0].aval.dtype != bool:
            raise _Mismatch
        test, on_false, on_true = node.operands
        if self._is_free(test):
            return Chosen(self._input(test), self.change(on_false), self.change(on_true))
        if test.name not in ("lt", "le", "gt", "ge"):
            raise _Mismatch
        first, second = (on_true, on_false) if _are_same(on_true, test.operands[0]) else (on_false, on_true)
        if not all(map(_are_same, (first, second), test.operands)):
            raise _Mismatch
        takes_larger = (test.name in ("gt", "ge")) == (first is on_true)
        return self._combined(node, "max" if takes_larger else "min", on_false, on_true)

    def _is_the_value(self, node: BodyNode) -> bool:
        if self._place is None:
            return node is self._value
        if node.name not in ("dynamic_slice", "gather") or node.operands[0] is not self._value:
            return False
        place = _read(node)
        return place.starts == self._place.starts and place.clips >= self._place.clips

    def _combined(self, node: BodyNode, name: str, left: BodyNode, right: BodyNode) -> Change:
        promised = node.equation.params["jaxpr"] if name == "associative" else None
        if not promised and self._is_free(left):
            left, right = right, left
        kind = promised or KNOWN[name]
        is_uniform = (
            left.aval.dtype == right.aval.dtype == node.aval.dtype and left.aval.size == node.aval.size
        )
        if not is_uniform or self._kind not in (None, kind):
            raise _Mismatch
        self._kind = kind
        self.operation = Operation(lambda x, y: elementwise(x, y, jaxpr=promised)) if promised else kind
        return Combined(self.change(left), self._input(right), node.aval.shape)


_SCATTERS = {"scatter-add": "add", "scatter-mul": "mul", "scatter-max": "max", "scatter-min": "min"}


def _update(value: BodyNode, result: BodyNode) -> Update:
    if result.operands[0] is not value or (
        result.name == "scatter" and result.equation.params["update_jaxpr"]
    ):
        raise _Mismatch
    place, new = _written(result)
    if any(value in start.sources for start in place.starts.values()):
        raise _Mismatch
    parser = _Parser(value, place)
    change = parser.change(new)
    if isinstance(change, Fresh):
        operation = KNOWN[_SCATTERS[result.name]] if result.name in _SCATTERS else REPLACE
        return Update(operation, place, new, new.aval.shape)
    if (
        isinstance(change, Combined)
        and isinstance(change.earlier, Unchanged)
        and result.name not in _SCATTERS
    ):
        return Update(parser.operation, place, change.term, change.shape)
    raise _Mismatch


def recognise(value: BodyNode, result: BodyNode) -> Fold | Update | None:
    """How `result`, which the next step takes for `value`, comes about."""
    if any(test(value.aval.dtype) for test in (is_key, is_complex, is_narrow)) or not value.aval.size:
        return None
    try:
        if value in result.sources and result.name in ("scatter", "dynamic_update_slice", *_SCATTERS):
            return (
                _update(value, result) if value.aval.dtype != bool or result.name not in _SCATTERS else None
            )
        parser = _Parser(value)
        change = parser.change(result)
    except _Mismatch:
        return None
    return Fold(parser.operation, change, parser.inputs)
