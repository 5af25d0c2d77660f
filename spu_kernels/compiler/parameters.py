"""Turns some constants of a jaxpr into parameters, whose values may change without a new compilation.

The function has been traced on real values, so Python has done with them whatever it does. Only what reaches
the jaxpr changes. A parameter may meet a secret only where it is as precise as a constant would be.
"""

import copy
import functools
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

import hal
from hal import Value
from protocols.errors import UnsupportedError
from spu_kernels.versions import ClosedJaxpr, Jaxpr, Literal, Primitive

Constant = tuple[Any, Any]  # a value and its type

_COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne", "max", "min", "clamp"}
_AS_PRECISE = {
    *_COMPARISONS,
    *("add", "add_any", "sub", "mul", "div", "dot_general", "conv_general_dilated", "select_n"),
    *("concatenate", "pad", "dynamic_update_slice", "scan", "while", "cond"),
}
_LISTED: weakref.WeakKeyDictionary[Any, list[Constant]] = weakref.WeakKeyDictionary()


class NeedsConstant(UnsupportedError):
    """The program is then compiled for its constants, so users never see this."""


def _unknown(**_: Any) -> None:
    raise NeedsConstant


_parameter = Primitive("parameter")
_parameter.def_impl(_unknown)
_parameter.def_abstract_eval(lambda *, number, aval: aval)


def constants_of(item: Any) -> list[Constant]:
    """Of a jaxpr or of an equation's parameters, at any depth."""
    if isinstance(item, ClosedJaxpr):
        return [*zip(item.consts, (x.aval for x in item.jaxpr.constvars)), *constants_of(item.jaxpr)]
    if isinstance(item, Jaxpr):
        if item not in _LISTED:
            found: list[Constant] = []
            for equation in item.eqns:
                found += [*_literals(equation.invars), *constants_of(tuple(equation.params.values()))]
            _LISTED[item] = found + _literals(item.outvars)
        return _LISTED[item]
    if isinstance(item, tuple | list):
        return [
            found
            for each in item
            if isinstance(each, ClosedJaxpr | Jaxpr | tuple)
            for found in constants_of(each)
        ]
    return []


def _literals(atoms: Sequence[Any]) -> list[Constant]:
    return [(atom.val, atom.aval) for atom in atoms if isinstance(atom, Literal)]


def with_parameters(jaxpr: Any, groups: Sequence[Sequence[int]]) -> Any:
    """With a parameter for each group of constants, which are given by their places in `constants_of`."""
    places, numbers = itertools.count(), {at: number for number, group in enumerate(groups) for at in group}

    @functools.cache
    def example(number: int, aval: Any) -> Any:
        return jax.make_jaxpr(lambda: _parameter.bind(number=number, aval=aval))().eqns[0]

    def lift(aval: Any, equations: list[Any]) -> Any:
        if (number := numbers.get(next(places))) is None:
            return None
        made = example(number, jax.core.ShapedArray(aval.shape, aval.dtype, weak_type=aval.weak_type))
        equations.append(made.replace(outvars=[copy.copy(made.outvars[0])]))
        return equations[-1].outvars[0]

    return _rewritten(jaxpr, lift)


def _rewritten(item: Any, lift: Callable[[Any, list[Any]], Any]) -> Any:
    """Visits the constants in the order of `constants_of`."""
    equations: list[Any] = []

    def lifted(atoms: Sequence[Any]) -> list[Any]:
        return [(isinstance(x, Literal) and lift(x.aval, equations)) or x for x in atoms]

    if not constants_of(item):
        return item
    if isinstance(item, ClosedJaxpr):
        kept = {}
        for variable, constant in zip(item.jaxpr.constvars, item.consts):
            if lift(variable.aval, equations):
                equations[-1] = equations[-1].replace(outvars=[variable])
            else:
                kept[variable] = constant
        inner = _rewritten(item.jaxpr, lift)
        return ClosedJaxpr(inner.replace(constvars=[*kept], eqns=[*equations, *inner.eqns]), [*kept.values()])
    if isinstance(item, Jaxpr):
        for equation in item.eqns:
            operands, values = lifted(equation.invars), _rewritten(tuple(equation.params.values()), lift)
            equations.append(equation.replace(invars=operands, params=dict(zip(equation.params, values))))
        return item.replace(outvars=lifted(item.outvars), eqns=equations)
    items = [_rewritten(x, lift) if isinstance(x, ClosedJaxpr | Jaxpr | tuple) else x for x in item]
    return type(item)(*items) if hasattr(item, "_fields") else type(item)(items)


def admit(name: str, operands: Sequence[Value]) -> None:
    """For an equation on a secret.

    Masks, NaN and numbers beyond the range need the care that constants get.
    """
    for position, x in enumerate(operands):
        if x.is_parameter and x.dtype == hal.REAL:
            settings = x.context.settings
            least = 2.0**-settings.fraction_bits if name in _COMPARISONS else 0
            most = settings.largest_finite(2 * settings.fraction_bits)

            def is_ordinary(array: np.ndarray, least: float = least, most: float = most) -> bool:
                sizes = np.abs(array)
                if name == "div":
                    return bool(np.all((sizes >= 1 / most) & (sizes <= most)))
                return bool(np.all((sizes == 0) | ((sizes >= least) & (sizes <= most))))

            if name not in _AS_PRECISE or (name, position) == ("div", 0) or not x.fact(is_ordinary, False):
                raise NeedsConstant
