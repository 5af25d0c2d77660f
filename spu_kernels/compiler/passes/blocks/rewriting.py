"""Writes out the steps in blocks that are wanted, and the conversions around them."""

import copy
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from hal.floats.blocks.conversion import DEPTH
from spu_kernels.compiler import primitives
from spu_kernels.compiler.ir import PRODUCTS, Kind, Program
from spu_kernels.compiler.jaxprs import variables
from spu_kernels.compiler.passes.blocks.plan import Step, is_square

_LAST_DEPTH = 24  # a product that goes back to floats has room to count smaller entries as large


class Rewriter:
    """It goes from the results back, so that each variable is made in just the forms that its users want."""

    def __init__(self, program: Program, one_limb: Mapping[Any, int]) -> None:
        self._program, self._one_limb = program, one_limb
        self.kinds, self.equations = dict(program.kinds), list[Any]()
        self._wanted, self._blocks = set(variables(program.results)), dict[Any, Any]()

    def take(self, equation: Any, step: Step | None, places: Sequence[int]) -> None:
        results, name = equation.outvars, equation.primitive.name
        stays = not self._blocks.keys().isdisjoint(results)
        ends = bool(equation.effects) or not self._wanted.isdisjoint(results)
        if not (stays or ends):
            return
        if step in (Step.LAST, Step.FRACTIONS):
            if stays:
                self._convert(
                    equation, primitives.to_block, results[0], self._block(results[0]), fractions=True
                )
            self._emit(equation, self._operands(equation, places), results)
        elif step == Step.REDUCTION or (step == Step.ARITHMETIC and stays):
            if ends:
                source = self._program.maker(equation.invars[0]) if name == "reduce_sum" else None
                sign = {"of_squares": bool(source and is_square(source))}
                self._convert(equation, primitives.from_block, self._block(results[0]), results[0], **sign)
            self._in_blocks(equation, places, stays)
        else:
            if ends:  # a pool's derivative shares the tournament of the pool
                pooled = {1}.intersection(places) if name == "select_and_scatter_add" else ()
                self._emit(equation, self._operands(equation, pooled), results)
            if stays and step == Step.SAME:
                self._convert(equation, primitives.to_block, *map(self._block, (*equation.invars, *results)))
            elif stays:
                self._in_blocks(equation, places, stays)

    def _in_blocks(self, equation: Any, places: Sequence[int], stays: bool) -> None:
        operands, entries = self._operands(equation, places), _entries(equation, stays)
        if (place := self._one_limb.get(equation.outvars[0])) is not None:
            entries[place]["one_limb"] = True
        entered = {
            i: self._twin(operands[i])
            for i in entries
            if variables([operands[i]]) and self.kinds.get(operands[i])
        }
        self._emit(
            equation,
            [entered.get(i, x) for i, x in enumerate(operands)],
            list(map(self._block, equation.outvars)),
        )
        for i, x in entered.items():
            self._convert(equation, primitives.to_block, operands[i], x, **entries[i])

    def _operands(self, equation: Any, places: Collection[int]) -> list[Any]:
        if equation.primitive.name == "activation" and places:  # its unfused steps are not needed
            return [self._block(equation.invars[0])] * 2
        return [self._block(x) if i in places else x for i, x in enumerate(equation.invars)]

    def _twin(self, x: Any) -> Any:
        self.kinds[own := copy.copy(x)] = Kind.FLOAT
        return own

    def _block(self, x: Any) -> Any:
        return self._blocks[x] if x in self._blocks else self._blocks.setdefault(x, self._twin(x))

    def _convert(self, equation: Any, primitive: Any, x: Any, result: Any, **params: Any) -> None:
        self._emit(equation.replace(primitive=primitive, params=params), [x], [result])

    def _emit(self, equation: Any, operands: Sequence[Any], results: Sequence[Any]) -> None:
        self.equations.append(equation.replace(invars=list(operands), outvars=list(results)))
        self._wanted.update(variables(operands))


def _entries(product: Any, stays: bool) -> dict[int, dict[str, Any]]:
    """How each operand is aligned. Columns have their own exponents only if the result leaves blocks."""
    if product.primitive.name not in PRODUCTS:
        is_sum = product.primitive.name == "reduce_sum"
        return {0: {"axes": tuple(product.params["axes"]), "depth": DEPTH}} if is_sum else {}
    axes = [tuple(range(x.aval.ndim)) for x in product.invars]
    if product.primitive.name == "dot_general":
        summed = product.params["dimension_numbers"][0]
        axes = [tuple(summed[0]), axes[1] if stays else tuple(summed[1])]
    elif not stays:
        axes[1] = tuple(product.params["dimension_numbers"].rhs_spec[1:])
    return {i: {"axes": own, "depth": DEPTH if stays else _LAST_DEPTH} for i, own in enumerate(axes)}
