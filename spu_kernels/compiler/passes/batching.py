"""Does at once what a program does alike to each of many small arrays, such as the leaves of a pytree.

Equations are alike if they do the same to operands that are alike. None of those can depend on another.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

import hal
from hal.ops.stacking import MANY, SMALL, Stacking
from spu_kernels.compiler.ir import Program
from spu_kernels.compiler.jaxprs import primitives_of, variables
from spu_kernels.compiler.passes.kinds import assign_kinds
from spu_kernels.compiler.passes.likeness import likeness, may_be_reordered
from spu_kernels.versions import Literal

_BRANCHING = {"cond", "scan"}  # vmap would change what they cost


def batch_leaves(program: Program, layouts: Sequence[hal.Layout]) -> tuple[Program, Stacking]:
    """A program on stacks of the arguments that have one layout, and how to make and undo the stacks."""
    is_wide = len(layouts) >= 2 * MANY and may_be_reordered(program)
    groups = _groups(assign_kinds(program), layouts) if is_wide else []
    if not any(len(group) > 1 for group in groups):
        return program, Stacking.none(layouts, program.results)
    numbers = {x: number for number, x in enumerate(program.arguments)}
    columns = [column for group in groups for column in _columns(group)]
    used = [*columns, *((x,) for x in variables(program.results))]
    operands = list(dict.fromkeys(column for column in used if column[0] in numbers))
    results: list[tuple[int, int | None]] = []

    def run(*arrays: Any) -> list[Any]:
        stacks = {(x,): value for x, value in program.constants.items()} | dict(zip(operands, arrays))
        rows: dict[Any, tuple[tuple[Any, ...], int]] = {}

        def read(column: tuple[Any, ...]) -> Any:
            if column not in stacks and len(column) > 1:
                stacks[column] = jnp.stack([read((x,)) for x in column])
            elif column not in stacks:
                stacks[column] = jax.lax.index_in_dim(
                    stacks[rows[column[0]][0]], rows[column[0]][1], keepdims=False
                )
            return stacks[column]

        for group in groups:
            given, first = _columns(group), group[0]

            def apply(*own: Any, first: Any = first) -> list[Any]:
                return program.evaluate([first], dict(zip(variables(first.invars), own)), first.outvars)

            axes = [0 if len(column) > 1 else None for column in given]
            made = (jax.vmap(apply, axes) if len(group) > 1 else apply)(*map(read, given))
            for column, stack in zip(zip(*(each.outvars for each in group)), made):
                stacks[column] = stack
                rows.update({x: (column, row) for row, x in enumerate(column) if len(column) > 1})

        outputs: list[Any] = []
        returned: dict[Any, int] = {}  # by a stack's first variable
        for x in program.results:
            if isinstance(x, Literal) or x not in rows:
                results.append((len(outputs), None))
                outputs.append(x.val if isinstance(x, Literal) else read((x,)))
                continue
            column, row = rows[x]
            if column[0] not in returned:
                returned[column[0]] = len(outputs)
                outputs.append(stacks[column])
            results.append((returned[column[0]], row))
        return outputs

    def example(column: tuple[Any, ...]) -> Any:
        aval = column[0].aval
        return aval.update(shape=(len(column), *aval.shape)) if len(column) > 1 else aval

    batched = program.retraced(run, [(example(column), program.kind(column[0])) for column in operands])
    places = [tuple(map(numbers.__getitem__, x)) if len(x) > 1 else numbers[x[0]] for x in operands]
    return batched, Stacking(places, results)


def _columns(group: Sequence[Any]) -> list[tuple[Any, ...]]:
    """For each operand, the variable of every equation; or just one, if they have the same."""
    columns = zip(*(variables(each.invars) for each in group))
    return [column[:1] if len(set(column)) == 1 else column for column in columns]


def _groups(program: Program, layouts: Sequence[Hashable]) -> list[list[Any]]:
    """Of equations to be done at once, in an order that has operands first."""
    classes: dict[Any, Hashable] = dict(zip(program.arguments, layouts))
    numbers: dict[Hashable, int] = {}
    alike: dict[int, list[Any]] = defaultdict(list)
    for equation in program.equations:
        key = likeness(equation), *(classes.get(x, x) for x in variables(equation.invars))
        number = numbers.setdefault(key, len(numbers))
        alike[number].append(equation)
        classes.update((x, (number, position)) for position, x in enumerate(equation.outvars))
    groups = []
    for group in alike.values():
        first = group[0]
        is_small = all(x.aval.size <= SMALL for x in (*first.invars, *first.outvars))
        is_plain = not _BRANCHING & primitives_of(first) and all(map(program.kind, first.outvars))
        is_stacked = len(group) >= MANY and is_small and is_plain and any(len(x) > 1 for x in _columns(group))
        groups += [group] if is_stacked else [[each] for each in group]
    return groups
