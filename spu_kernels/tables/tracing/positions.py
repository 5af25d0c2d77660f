"""Finds the arrays that have an entry for each row of a filtered table, so that none is opened.

A filter leaves every row in its place, and such an array would show which rows passed. This follows the axis
of the rows through a program, until something sums over it or reorders it. It stops a slip: a program that
sets out to show positions can compute them.
"""

from collections.abc import Sequence
from typing import Any

from protocols.errors import UnsupportedError
from spu_kernels.compiler.ir import flatten
from spu_kernels.compiler.jaxprs import primitives_in
from spu_kernels.compiler.sources import user_line
from spu_kernels.tables.tracing.axes import ONE_ROW, Marks, follow, moved, row_axis

BY_POSITION = (
    "has an entry for each row of a filtered table, so it would show which rows passed, by their position. "
    "Reveal a table, such as t[['age']] or t.assign(score=scores)[['score']], which gives the rows that are "
    "present in a random order; or reveal a total"
)
_FILTERED = "filtered"
_FILTERING_STEPS = {"filter", "drop_duplicates"}
_KEEPING_STEPS = {"assign", "column", "stack"}
_REORDERING_STEPS = {"join", "group_by", "agg", "corr", "sort", "head", "split", "reveal"}


def row_axes(closed: Any, arguments: Sequence[Sequence[int] | None]) -> list[tuple[int, ...] | None]:
    """For each result, from those of each argument. None stands for an array that may be opened."""
    if not any(arguments) and "table_step" not in primitives_in(closed.jaxpr):
        return [None] * len(closed.jaxpr.outvars)
    results = follow(
        _rule, flatten(closed), [frozenset((_FILTERED, x) for x in own or ()) for own in arguments]
    )
    return [tuple(sorted(x for _, x in own)) if own else None for own in map(_of_rows, results)]


def _of_rows(marks: Marks) -> Marks:
    return marks and frozenset(x for x in marks if x[1] != ONE_ROW)


def _rule(equation: Any, marks: list[Marks]) -> Sequence[Marks]:
    marks = list(map(_of_rows, marks))
    if equation.primitive.name == "reveal" and marks[0]:
        raise UnsupportedError(
            f"{':'.join(map(str, user_line(equation) or ['sk.reveal']))}: this array {BY_POSITION}"
        )
    if equation.primitive.name != "table_step":
        return moved(equation, marks)
    name, count = equation.params["name"], len(equation.outvars)
    if name in _FILTERING_STEPS or (name in _KEEPING_STEPS and any(marks)):
        return [frozenset({(_FILTERED, row_axis(equation))})] * count
    if name in _REORDERING_STEPS or not any(marks):
        return [frozenset()] * count
    return follow(_rule, flatten(equation.params["jaxpr"]), marks)
