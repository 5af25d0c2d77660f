"""Keeps a block from being added to what was made of its own floats.

Those lack the block's last digits. So h - h.max(), or a + a * t where t is -1, would not cancel as they do
in floats.
"""

from collections.abc import Collection, Sequence
from typing import Any

from spu_kernels.compiler.ir import PRODUCTS
from spu_kernels.versions import Literal


class Sources:
    """The blocks behind each variable, back to the last product, as sets with a bit for each."""

    def __init__(self) -> None:
        self._behind: dict[Any, tuple[int, int]] = {}
        self._count = 0

    def _of(self, x: Any, as_block: bool) -> tuple[int, int]:
        """Those whose digits have all reached it, and those that were rounded on the way."""
        whole, rounded = (0, 0) if isinstance(x, Literal) else self._behind.get(x, (0, 0))
        return (whole, rounded) if as_block else (0, whole | rounded)

    def follow(self, equation: Any, places: Collection[int] | None) -> None:
        """`places` are of the operands that it takes as blocks, if its result may be one."""
        whole = rounded = 0
        for place, x in enumerate(() if equation.primitive.name in PRODUCTS else equation.invars):
            own = self._of(x, place in (places or ()))
            whole, rounded = whole | own[0], rounded | own[1]
        if places is not None and not whole:
            whole, self._count = 1 << self._count, self._count + 1
        self._behind.update(dict.fromkeys(equation.outvars, (whole, rounded)))

    def clash(self, operands: Sequence[Any], places: Collection[int]) -> bool:
        """Whether one of two terms has all the digits of a block that the other has rounded."""
        left, right = (self._of(x, place in places) for place, x in enumerate(operands))
        return bool(left[0] & right[1] or left[1] & right[0])
