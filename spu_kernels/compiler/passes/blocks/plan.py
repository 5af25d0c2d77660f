"""Which steps could take a block, and how far each result would have sunk."""

import enum
import math
from collections import defaultdict
from collections.abc import Collection
from typing import Any

import numpy as np
from jax import lax

from hal import Context
from hal.core.formats import FLOAT32
from hal.floats.blocks.form import marks_losses
from hal.floats.gates import is_one_curve
from hal.floats.matrices import FEW_TERMS
from spu_kernels.compiler.ir import COPIES, IDENTITIES, PRODUCTS, Kind, Program, is_idle_cast
from spu_kernels.compiler.jaxprs import variables
from spu_kernels.compiler.passes.blocks.sources import Sources
from spu_kernels.versions import Literal

_MOVES = COPIES | {"slice", "split", "unstack", "rev"}
_POOLS = {"reduce_window_max", "select_and_scatter_add"}
_SUMS = {"add", "add_any", "sub"}
_LEAST_MASK = 2.0**32
_FRESH, _MOST_SUNK = 3, 40  # bits: as a block is made, and where it is better made again
_MOST_SQUARED = 15  # so that a sum of squares is still a block
_ONE_LIMB = 22  # bits that a product counts as sunk if an operand is one limb, for its greater noise
# That is worth it for so many weights, in matrices with such sides, that dwarf the rest of their products.
_VAST, _SIDES, _LOPSIDED = 1 << 24, range(512, 1 << 14), 4


class Step(enum.Enum):
    SAME = enum.auto()  # it does nothing to a block
    COPY = enum.auto()  # its floats are made from its operand's, so that equal entries stay equal
    ARITHMETIC = enum.auto()
    REDUCTION = enum.auto()  # it is cheaper in blocks, even if only its floats are wanted
    LAST = enum.auto()  # so is this, and its result is no block
    FRACTIONS = enum.auto()  # nor is this one's, but a block is quickly made of it


def is_whole(precision: Any) -> bool:
    """Whether a product is to drop no digit."""
    return lax.Precision.HIGHEST in (precision if isinstance(precision, tuple) else (precision,))


def is_square(equation: Any) -> bool:
    name, operands = equation.primitive.name, equation.invars
    is_power = name == "integer_pow" and equation.params["y"] == 2
    return is_power or name == "square" or (name == "mul" and operands[0] is operands[1])


def _inner(equation: Any) -> int:
    """The terms in each entry of a product."""
    numbers, shape = equation.params["dimension_numbers"], equation.invars[1].aval.shape
    axes = numbers[0][1] if equation.primitive.name == "dot_general" else numbers.rhs_spec[1:]
    return math.prod(shape[axis] for axis in axes)


def _sinking(total: Any) -> float:
    """The bound of a sum grows as the number of its terms, and its size as the root of that."""
    return math.log2(total.invars[0].aval.size / total.outvars[0].aval.size) / 2


class Plan:
    """What can be had as a block. `steps` has, by each result of an equation, the operands that are."""

    def __init__(self, program: Program, context: Context, owned: Collection[Any]) -> None:
        self._chains = marks_losses(context)  # otherwise each product ends in floats
        self._inside = context.inside_floats(FLOAT32)
        self._program, self._owned, self._sunk = program, owned, dict[Any, float]()
        self._users = defaultdict(list)
        for equation in program.equations:
            for x in variables(equation.invars):
                self._users[x].append(equation)
        self.one_limb = self._vast_operands()
        self._ahead = self._before_products()
        self._sources = Sources()
        self.steps: dict[Any, tuple[Step, list[int]]] = {}
        for equation in program.equations:
            if self._is_plain(equation):
                self._take(equation)
            stays = any(x in self._sunk for x in equation.outvars)
            self._sources.follow(equation, self.steps[equation.outvars[0]][1] if stays else None)

    def _before_products(self) -> set[Any]:
        """All that some large product is made from."""
        ahead = set[Any]()
        for equation in reversed(self._program.equations):
            is_product = equation.primitive.name in PRODUCTS and self._is_plain(equation)
            if not ahead.isdisjoint(equation.outvars) or (is_product and self._product(equation, [])[0]):
                ahead.update(variables(equation.invars))
        return ahead

    def _take(self, equation: Any) -> None:
        name, result = equation.primitive.name, equation.outvars[0]
        places = [i for i, x in enumerate(equation.invars) if variables([x]) and x in self._sunk]
        if name in PRODUCTS:
            step, sunk = self._product(equation, places)
        elif name == "reduce_sum" and not places and result in self._ahead:
            step, sunk = Step.ARITHMETIC, _FRESH + _sinking(equation)  # as in a normalisation
        else:
            step, sunk = self._other(equation, places) if places else (None, 0)
        if not step or sunk > _MOST_SUNK:
            return
        self.steps.update(dict.fromkeys(equation.outvars, (step, places)))
        if sunk > _MOST_SQUARED + self._is_centring(equation) and self._is_normalised(result):
            self._end_at(result)
        elif self._chains and step != Step.LAST:
            self._sunk.update(dict.fromkeys(equation.outvars, sunk))

    def _end_at(self, x: Any) -> None:
        """A new block is made of its floats, so the last sum before it may as well be taken in blocks.

        A later factor or gate is not: it could leave an entry too small for a float to be made of it.
        """
        while self.steps[x][0] not in (Step.REDUCTION, Step.FRACTIONS) and (places := self.steps[x][1]):
            if (maker := self._program.maker(x)).primitive.name in _SUMS:
                self.steps[x] = Step.REDUCTION, places
            else:
                x = maker.invars[places[0]]

    def _is_normalised(self, x: Any) -> bool:
        """Whether the sum of its squares goes towards a product, perhaps once it has been centred."""
        centred = [each.outvars[0] for each in self._users[x] if self._is_centring(each)]
        squares = [each.outvars[0] for y in (x, *centred) for each in self._users[y] if is_square(each)]
        totals = [each for y in squares for each in self._users[y] if each.primitive.name == "reduce_sum"]
        return any(each.outvars[0] in self._ahead for each in totals)

    def _is_centring(self, equation: Any) -> bool:
        if equation.primitive.name != "sub":
            return False
        program, (x, mean) = self._program, equation.invars
        total = program.maker(program.origin(mean, _MOVES | {"div"}), "reduce_sum")
        return bool(total) and total.invars[0] is x

    def _is_plain(self, equation: Any) -> bool:
        """Whether it works on float32 arrays, with secret floats among them."""
        atoms, kinds = [*equation.invars, *equation.outvars], list(map(self._program.kind, equation.invars))
        return (
            Kind.FLOAT in kinds
            and Kind.FIXED not in kinds
            and bool(equation.outvars)
            and all(getattr(x.aval, "dtype", None) in (np.float32, np.bool_) and x.aval.size for x in atoms)
        )

    def _product(self, equation: Any, places: list[int]) -> tuple[Step | None, float]:
        """An operand that has sunk too far loses its place, and is made again from floats."""
        operands, inner = equation.invars, _inner(equation)
        if is_whole(equation.params["precision"]) or any(x.aval.dtype == bool for x in operands):
            return None, 0

        def sunk() -> float:
            own = math.log2(inner) / 2 + _ONE_LIMB * (equation.outvars[0] in self.one_limb)
            return own + sum(self._sunk[operands[i]] if i in places else _FRESH for i in (0, 1))

        if len(places) == 2 and equation.outvars[0] not in self._ahead and sunk() > _MOST_SUNK / 2:
            # As in a weight's gradient, whose tiny entries an optimiser keeps. The earlier one can wait.
            order = list(self._sunk)
            places.remove(min(places, key=lambda i: order.index(self._program.origin(operands[i], _MOVES))))
        while places and sunk() > _MOST_SUNK:
            places.remove(place := max(places, key=lambda i: self._sunk[operands[i]]))
            self._end_at(operands[place])
        return Step.REDUCTION if inner > 2 and (places or self._is_large(equation)) else None, sunk()

    def _vast_operands(self) -> dict[Any, int]:
        """By the result of a product: the place of its owner's weights, if the program has a great many."""
        program, found = self._program, {}
        for product in program.equations:
            if product.primitive.name == "dot_general" and self._is_plain(product):
                sizes, inner = [x.aval.size for x in (*product.invars, *product.outvars)], _inner(product)
                x = product.invars[place := int(sizes[1] > sizes[0])]
                is_lopsided = x.aval.size >= _LOPSIDED * max(sizes[1 - place], sizes[2])
                is_weights = inner in _SIDES and x.aval.size // inner >= _SIDES.start
                if is_lopsided and is_weights and program.kind(x) and self._is_clear(x):
                    found[product.outvars[0]] = place, program.origin(x, _MOVES)
        total = sum(x.aval.size for x in {x for _, x in found.values()})
        return {result: place for result, (place, _) in found.items() if total >= _VAST}

    def _is_large(self, equation: Any) -> bool:
        """Whether aligning the operands costs less than taking each term on its own."""
        operands, terms = equation.invars, equation.outvars[0].aval.size * _inner(equation)
        if equation.primitive.name == "conv_general_dilated":
            filters = operands[1].aval.size // _inner(equation) // equation.params["feature_group_count"]
            return terms > FEW_TERMS and filters > 2
        return terms > max(FEW_TERMS, 2 * sum(x.aval.size for x in operands if not self._is_clear(x)))

    def _is_clear(self, x: Any) -> bool:
        """Whether it is public or an owner's."""
        program = self._program
        while equation := program.maker(x := program.origin(x, _MOVES), "mul", "div"):
            secrets = [each for each in equation.invars if program.kind(each)]
            if len(secrets) != 1 or (equation.primitive.name == "div" and secrets[0] is equation.invars[1]):
                break
            [x] = secrets
        return not program.kind(x) or x in self._owned

    def _other(self, equation: Any, places: list[int]) -> tuple[Step | None, float]:
        name, operands, program = equation.primitive.name, equation.invars, self._program
        sunk = [self._sunk[x] if i in places else _FRESH * bool(x.aval.ndim) for i, x in enumerate(operands)]
        if step := self._copying(equation):
            return step, max(sunk)
        if name in ("gt", "lt") and any(program.is_constant(x, 0) for x in operands):
            return Step.LAST, 0
        if name == "logistic":  # a vector of probabilities has one exponent anyway
            is_vector = operands[0].aval.size == max(operands[0].aval.shape, default=1)
            return Step.FRACTIONS if is_vector else Step.LAST, _FRESH
        if name == "activation" and 0 in places and is_one_curve(self._inside, equation.params["gate"]):
            return Step.ARITHMETIC, sunk[0] + 1
        if any(map(self._is_mask, operands)):
            return None, 0
        if self._is_centring(equation) and 1 in places:  # the mean is that of x in the same form
            return Step.ARITHMETIC, sunk[0] + 1
        if name in _SUMS and not self._sources.clash(operands, places):
            return Step.ARITHMETIC, max(sunk) + 1
        if name == "mul" or (name == "div" and not program.kind(operands[1])):
            return Step.ARITHMETIC, sum(sunk)
        if is_square(equation):
            return Step.ARITHMETIC, 2 * sunk[0]
        if name == "reduce_sum":
            return Step.REDUCTION, sunk[0] + _sinking(equation)
        if name == "reduce_window_max" and self._is_pooled_as_block(operands[0]):
            return Step.REDUCTION, sunk[0]
        if name == "select_and_scatter_add":
            if 1 in places and not self._is_pooled_as_block(operands[1]):
                places.remove(1)
            return Step.COPY if places else None, sunk[0]
        return None, 0

    def _copying(self, equation: Any) -> Step | None:
        """If each entry of its result is one of its operand's, up to its sign, or zero."""
        name, zeros = equation.primitive.name, [self._program.is_constant(x, 0) for x in equation.invars]
        if name == "rounded":
            is_for_pool = all(x.primitive.name in _POOLS for x in self._users[equation.outvars[0]])
            return Step.SAME if is_for_pool else None
        if name in IDENTITIES or is_idle_cast(equation):
            return Step.SAME
        is_choice = name == "select_n" and len(zeros) == 3 and any(zeros[1:])
        is_with_zeros = is_choice or (name == "max" and any(zeros)) or (name == "pad" and zeros[1])
        return Step.COPY if name in _MOVES or name == "neg" or is_with_zeros else None

    def _is_mask(self, x: Any, depth: int = 4) -> bool:
        """Whether it is made from a constant that would swamp a block, as -inf and -1e30 do."""
        if equation := self._program.maker(x, *_MOVES, "select_n", "mul", "neg", "convert_element_type"):
            return bool(depth) and any(self._is_mask(each, depth - 1) for each in equation.invars)
        value = x.val if isinstance(x, Literal) else self._program.constants.get(x, 0)
        return x.aval.dtype == np.float32 and not np.all(np.abs(value) < _LEAST_MASK)

    def _is_pooled_as_block(self, x: Any) -> bool:
        """Only if one pool alone sees its entries. Floats made from a maximum and from x might differ."""
        program, pools = self._program, 0
        while (equation := program.maker(x)) and self._copying(equation):
            [x] = [each for each in variables(equation.invars) if each in self._sunk]
        pending = [x]
        while pending:
            if len(self._users[x := pending.pop()]) < program.uses[x]:
                return False
            for user in self._users[x]:
                if self._copying(user):
                    pending += user.outvars
                elif user.primitive.name in _POOLS and _is_usual(user):
                    pools += user.primitive.name == "reduce_window_max"
                elif user.primitive.name not in ("gt", "lt"):
                    return False
        return pools <= 1


def _is_usual(pool: Any) -> bool:
    """Whether it looks for the largest, and each of its windows has an entry."""
    params = pool.params
    return (
        getattr(params.get("select_prim"), "name", "ge") == "ge"
        and all(max(ends) < size for ends, size in zip(params["padding"], params["window_dimensions"]))
        and max([*params.get("base_dilation", ()), *params.get("window_dilation", ()), 1]) == 1
    )
