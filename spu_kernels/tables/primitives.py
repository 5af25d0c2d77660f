"""What tables need beyond JAX. These exist only in a secure run: see compiler/lowering/kernels/tables.py.

The values are pytrees of arrays whose first axis is the rows.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn, TypeVar

import jax
import numpy as np
from jax.interpreters import batching, mlir

from protocols.errors import UnsupportedError
from spu_kernels.compiler.jaxprs import has_draws
from spu_kernels.hlo.draws import require_independent_draws
from spu_kernels.versions import Primitive, enable_x64

_Tree = TypeVar("_Tree")


def _define(name: str, abstract: Callable[..., Sequence[Any]]) -> Any:
    primitive = Primitive(f"table_{name}")
    primitive.multiple_results = True
    primitive.def_abstract_eval(abstract)
    return primitive


def _with_rows(avals: Sequence[Any], rows: int) -> list[Any]:
    return [aval.update(shape=(rows, *aval.shape[1:])) for aval in avals]


_step = _define("step", lambda *_, jaxpr, **__: jaxpr.out_avals)
_order = _define("order", lambda *avals, keys, split: avals[keys:])
_choose = _define("choose", lambda _, *avals, count: _with_rows(avals, count))
_halves = _define("halves", lambda x: [x.update(dtype=np.dtype(np.uint32))] * 2)
_lasts = _define("lasts", lambda key, *_: [key.update(dtype=np.dtype(bool))])
_partition = _define("partition", lambda _, *avals: avals)
_spread = _define("spread", lambda ends, *avals, is_padded: _with_rows(avals, ends.size))
_totals = _define("totals", lambda _, *avals, count: _with_rows(avals, count))
_require = _define("require", lambda _, *avals, message: avals)


def _bind(primitive: Any, steering: Sequence[Any], values: Any, **parameters: Any) -> Any:
    leaves, tree = jax.tree.flatten(values)
    return jax.tree.unflatten(tree, primitive.bind(*steering, *leaves, **parameters))


def step(name: str, body: Callable[..., _Tree], *operands: Any, about: Hashable = None) -> _Tree:
    """`body(*operands)`, with secret floats and 64-bit integers, whatever the session has.

    `about` is for whatever goes over the program before it is compiled.
    """
    leaves = jax.tree.leaves(operands)
    with enable_x64(True):
        closed, shapes = jax.make_jaxpr(body, return_shape=True)(*operands)
        captured = {i: x for i, x in enumerate(closed.consts) if isinstance(x, jax.core.Tracer)}
        if captured:  # what a user's function closes over becomes an operand
            inner, leaves = closed, [*leaves, *captured.values()]

            def opened(*arrays: Any) -> Any:
                count = len(arrays) - len(captured)
                constants = dict(enumerate(inner.consts)) | dict(zip(captured, arrays[count:]))
                return jax.core.eval_jaxpr(inner.jaxpr, list(constants.values()), *arrays[:count])

            closed = jax.make_jaxpr(opened)(*leaves)
    results = _step.bind(*leaves, jaxpr=closed, name=name, about=about)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _batch_step(operands: Sequence[Any], axes: Sequence[Any], *, jaxpr: Any, name: str, about: Any) -> Any:
    def body(*arrays: Any) -> Any:
        return jax.core.eval_jaxpr(jaxpr.jaxpr, jaxpr.consts, *arrays)

    if has_draws(jaxpr.jaxpr):
        require_independent_draws()
    # Each operand gets the axis, and first, since what reads `about` takes a column's rows to lead.
    size = next(x.shape[axis] for x, axis in zip(operands, axes) if axis is not None)
    if about:
        operands, axes = (
            [batching.bdim_at_front(x, axis, size) for x, axis in zip(operands, axes)],
            [0] * len(axes),
        )
    results = step(name, jax.vmap(body, tuple(axes)), *operands, about=about)
    return results, [0] * len(results)


def _outside_a_run(*_: Any, name: str, **__: Any) -> NoReturn:
    raise UnsupportedError(f"`{name}` works only inside a function that `mpc.run` or `sk.secure` runs")


_step.def_impl(_outside_a_run)
mlir.register_lowering(_step, _outside_a_run)
batching.primitive_batchers[_step] = _batch_step
batching.primitive_batchers[_require] = lambda operands, axes, message: (
    required(operands[0].any(), message, list(operands[1:])),
    axes[1:],
)


def sorted_by(keys: Sequence[Any], values: _Tree, split: int | None = None) -> _Tree:
    """Stably. The first key matters most.

    With `split`, the rows before it must be sorted already, and so must the others. If they are not, what
    the merge opens depends on the keys.
    """
    return _bind(_order, keys, values, keys=len(keys), split=split)


def shuffled(values: _Tree) -> _Tree:
    return _bind(_order, [], values, keys=0, split=None)


def chosen(marks: Any, values: _Tree, count: int) -> _Tree:
    """`count` rows in a random order: the marked ones, as far as there is room, and some of the others."""
    return _bind(_choose, [marks], values, count=count)


def halves(x: Any) -> list[Any]:
    """The high and the low word of 64-bit unsigned integers."""
    return list(_halves.bind(x))


def lasts(keys: Sequence[Any]) -> Any:
    """Whether each row is the last that has its keys."""
    return _lasts.bind(*keys)[0]


def partitioned(marks: Any, values: _Tree) -> _Tree:
    """The marked rows in their order, and then the others."""
    return _bind(_partition, [marks], values)


def spread(ends: Any, values: _Tree, is_padded: bool = False) -> _Tree:
    """From a row for each run to all rows of that run. `ends` marks the last row of each.

    It takes fewer rounds with `is_padded`, which says that the values are zero past the last run.
    """
    return _bind(_spread, [ends], values, is_padded=is_padded)


def run_totals(ends: Any, values: _Tree, count: int) -> _Tree:
    """The sums of the first `count` runs. Past the last run they are anything at all."""
    return _bind(_totals, [ends], values, count=count)


def required(fault: Any, message: str, values: _Tree) -> _Tree:
    """The values, unless the fault is set. Every party learns whether it is."""
    return _bind(_require, [fault], values, message=message)
