"""What models need beyond JAX. These exist only in a secure run: see compiler/lowering/kernels/learning.py.

A fit scales its numbers itself and holds them as 64-bit integers, each array in a unit of its own. So its
precision does not depend on the session's options, and its ranges need no guard.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from hal.core.hazards import Cause
from spu_kernels.versions import Primitive


def _define(name: str, abstract: Callable[..., Any] = lambda x, *_, **__: x) -> Any:
    primitive = Primitive(f"learn_{name}")
    primitive.def_abstract_eval(abstract)
    return primitive


_fixed_point = _define("fixed_point", lambda *_, jaxpr, bits: jaxpr.out_avals[0].update(dtype=np.dtype("i8")))
_log_size, _bounded, _reused, _withheld = map(_define, ("log_size", "bounded", "reused", "withheld"))


def in_fixed_point(function: Callable[..., Any], *integers: Any, bits: int) -> Any:
    """A real function of integers that count units of 2^-bits, in those units. For use within a `step`."""
    examples = [jax.ShapeDtypeStruct(x.shape, np.float64) for x in integers]
    return _fixed_point.bind(*integers, jaxpr=jax.make_jaxpr(function)(*examples), bits=bits)


def scaled(x: Any, factor: float) -> Any:
    """Integers below 2^62 times a constant, rounded without bias. It takes fewer rounds than a shift."""
    return in_fixed_point(lambda real: real * factor, x, bits=0)


def log_size(x: Any) -> Any:
    """log |x|, within `in_fixed_point`. That of zero is below any other, and finite."""
    return _log_size.bind(x)


def bounded(x: Any, bits: int) -> Any:
    """Integers that the caller knows to be below 2^bits in size, which makes them cheap to compare."""
    return _bounded.bind(x, bits=bits)


def reused(x: Any) -> Any:
    """Integers that many later runs will multiply. They are masked once now, and not in each of those."""
    return _reused.bind(x)


def withheld_if(is_faulty: Any, x: Any, cause: Cause = Cause.FIT) -> Any:
    """x. If the secret flag is set, the guard withholds whatever is computed from it."""
    return _withheld.bind(x, is_faulty, cause=cause)
