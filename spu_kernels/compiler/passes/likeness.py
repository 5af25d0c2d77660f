"""Tells which equations do the same work, for the passes that do it only once."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from spu_kernels.compiler.fingerprint import fingerprint
from spu_kernels.compiler.ir import Program
from spu_kernels.compiler.jaxprs import inner_jaxprs, keeps_its_place
from spu_kernels.versions import Literal


def may_be_reordered(program: Program) -> bool:
    return all(map(program.kind, program.arguments)) and not any(map(keeps_its_place, program.equations))


def likeness(equation: Any) -> Hashable:
    """The same for equations that differ in their variables alone."""
    parameters: Hashable = tuple(equation.params.items())
    try:
        hash(parameters)
        is_plain = not any(True for _ in inner_jaxprs(equation))
    except TypeError:
        is_plain = False
    if not is_plain:  # equal jaxprs may be different objects
        parameters = fingerprint(dict(equation.params))[:2]
    types = [(x.aval.shape, x.aval.dtype, x.aval.weak_type) for x in equation.invars]
    literals = [np.asarray(x.val).tobytes() if isinstance(x, Literal) else None for x in equation.invars]
    return equation.primitive, parameters, *types, *literals
