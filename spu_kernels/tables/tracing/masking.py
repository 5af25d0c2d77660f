"""Finds the columns whose gaps a function masks out itself, with `present` or `missing`.

A gap is NaN, and NaN times zero is NaN. That would undo a mask that is applied as a product, as the gradient
of a masked loss is. So where a column meets a mask like that, and is never summed without one, its absent
rows are zeros.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from spu_kernels.compiler.ir import Program
from spu_kernels.tables.tracing.axes import ONE_ROW, Marks, follow, moved, row_axis, union
from spu_kernels.tables.tracing.markers import NARROWING, Earlier, Mask, Read, about
from spu_kernels.versions import Literal

_PRODUCTS = ("mul", "div", "dot_general", "scatter-add")
_CHOICES = ("select_n", "and", "or")


class _Cells(NamedTuple):
    result: Any  # of the step that reads them
    name: str


@dataclass
class Masking:
    """Sets of the results of steps that read a column."""

    exposed: set[Any] = field(default_factory=set)  # rows are combined that have met no mask
    multiplied: set[Any] = field(default_factory=set)  # by a mask, or masked where gaps are not followed
    half_masked: set[Any] = field(
        default_factory=set
    )  # they meet a mask that does not know of their own gaps

    have_cells: list[bool] = field(default_factory=list)  # of each result: by row, and unmasked

    def has_zeros(self, result: Any) -> bool:
        return result in self.multiplied and result not in self.exposed

    def has_no_gaps(self, result: Any) -> bool:
        return self.has_zeros(result) and result not in self.half_masked


def masking_in(program: Program, is_body: bool) -> Masking:
    """Of a whole program, or of the body of a loop."""
    masking, outermost = Masking(), {id(each) for each in program.equations if not is_body}
    results = follow(
        functools.partial(_rule, masking, outermost), program, [frozenset()] * len(program.arguments)
    )
    masking.have_cells = [bool(_labels([own], _Cells)) for own in results]
    _expose_single_rows(masking, results)
    return masking


def _expose_single_rows(masking: Masking, marks: Sequence[Marks]) -> None:
    """Outside a loop. What a loop has gathered from its rows, one by one, must have met a mask within."""
    masking.exposed.update(x.result for x, axis in union(marks) if axis == ONE_ROW and isinstance(x, _Cells))


def _labels(marks: Sequence[Marks], kind: type) -> set[Any]:
    return {label for label, _ in union(marks) if isinstance(label, kind)}


def _without(marks: Marks, kind: type) -> Marks:
    return marks and frozenset(x for x in marks if not isinstance(x[0], kind))


def _rule(masking: Masking, outermost: set[int], equation: Any, marks: list[Marks]) -> Sequence[Marks]:
    name, marker = equation.primitive.name, about(equation)
    if isinstance(marker, Read | Earlier | Mask):
        label = marker if isinstance(marker, Mask) else _Cells(equation.outvars[0], marker.name)
        return [frozenset({(label, 0 if isinstance(marker, Earlier) else row_axis(equation))})]
    if id(equation) in outermost:
        _expose_single_rows(masking, marks)
    if name == "table_step":
        return marks if marker == NARROWING else [frozenset()] * len(equation.outvars)
    left = list(marks)
    for i in range(len(marks) if name in (*_PRODUCTS, *_CHOICES) else 0):
        if masks := _labels(marks[:1] if name in ("select_n", "div") else marks[:i] + marks[i + 1 :], Mask):
            cells, left[i] = _labels([marks[i]], _Cells), _without(marks[i], _Cells)
            masking.half_masked.update(x.result for x in cells if Mask(x.name) not in masks)
            if name in _PRODUCTS or id(equation) not in outermost:
                masking.multiplied.update(x.result for x in cells)
    is_bare = (not (isinstance(x, Literal) or _labels([own], Mask)) for x, own in zip(equation.invars, marks))
    if name in ("add", "add_any", "sub") and any(is_bare):
        left = [_without(own, Mask) for own in left]
    results = moved(equation, left)
    kept = set() if name.startswith(("cum", "reduce_window", "conv_")) else _labels(results, _Cells)
    masking.exposed.update(x.result for x in _labels(left, _Cells) - kept)
    return results
